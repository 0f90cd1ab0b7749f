"""What a network's layers take in and give out on sample sky, from which an integer network is scaled."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...arrays.types import Array
from ...flow import faithful
from ...runtime import integer
from ..batches import Batch, Batches
from ..network import Block, Conv, UNet

# With their bands, these scenes make over a thousand images, which the rarest extremes need.
_SCENES = 512
_BATCH_SIZE = 4
# The pixels of a batch that go into a layer's moments.
_PICKS = 1024
# In units of the noise: an envelope that blank sky does not reach.
_SOURCE_LEVEL = 2.0
# In units of the noise. The codes need not hold what is brighter, since floats take over well before.
_BRIGHTEST = 2 * integer.BRIGHT


@dataclass(frozen=True)
class Activations:
    """What each layer met as the network found the posterior mean.

    ``inputs`` and ``outputs`` hold extremes: each channel's least and greatest value, for each image.
    ``last_change`` has those of what the last block adds to the answer. ``means`` and ``covariances`` are of
    the values that a convolution's kernel covers, in the order of its weights.
    """

    inputs: dict[nn.Module, Array]
    outputs: dict[nn.Module, Array]
    last_change: Array
    means: dict[nn.Module, Array]
    covariances: dict[nn.Module, Array]


def _importance(batch: Batch, features: Tensor) -> dict[int, Tensor]:
    """Weigh the pixels of each band and of each scene. They are keyed by how many there are.

    Blank sky counts least, and pixels that are too bright in any band count nothing.
    """

    def in_any_band(level: float) -> Tensor:
        return batch.scene_bands @ faithful.brighter_than(features, level).flatten(1).float() > 0

    scenes = (1 + 15 * in_any_band(_SOURCE_LEVEL).float()) * ~in_any_band(_BRIGHTEST)
    bands = batch.scene_bands.T @ scenes
    return {len(each): each.view(-1, 1, *features.shape[2:]) for each in (scenes, bands)}


def _extremes(maps: Tensor, importance: Tensor) -> Array:
    ignored = functional.adaptive_max_pool2d(-importance, maps.shape[2:]) == 0
    maps = torch.where(ignored, maps.mean((2, 3), keepdim=True), maps)
    return torch.stack([maps.amin((2, 3)), maps.amax((2, 3))], 1).double().numpy()


def _products(layer: Conv, maps: Tensor, importance: Tensor) -> Array:
    """Sum the products of each pair of a kernel's inputs, after which stands a one."""
    patches = maps.unfold(2, layer.size, layer.stride).unfold(3, layer.size, layer.stride)
    patches = patches.permute(0, 2, 3, 4, 5, 1)
    chances = functional.adaptive_avg_pool2d(importance[:, 0], (patches.shape[1], patches.shape[2])) + 1e-6
    picks = torch.multinomial(chances.flatten(), _PICKS, replacement=True)
    rows = functional.pad(patches[torch.unravel_index(picks, chances.shape)].flatten(1), (0, 1), value=1)
    return (rows.T @ rows).double().numpy()


@torch.no_grad()
def watch(network: UNet, batches: Batches) -> Activations:
    """Run a network on some of its training data."""
    inputs = defaultdict(list)
    outputs = defaultdict(list)
    products: dict[nn.Module, Array] = defaultdict(float)
    last_change = []
    importances: dict[int, Tensor] = {}

    def note(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        importance = importances[len(output)]
        inputs[layer].append(_extremes(arguments[0], importance))
        outputs[layer].append(_extremes(output, importance))
        if isinstance(layer, Conv):
            products[layer] += _products(layer, arguments[0], importance)
        if layer is network.decode_top[1].second:
            last_change.append(_extremes(functional.conv2d(output, network.head.kernel()), importance))

    def run(batch: Batch, features: Tensor) -> Tensor:
        importances.update(_importance(batch, features))
        return network.train()(features.contiguous(memory_format=torch.channels_last), batch.scene_bands)

    layers: list[nn.Module] = [each for each in network.modules() if isinstance(each, Conv | Block)]
    layers += [network.colour] if network.joint else []
    hooks = [each.register_forward_hook(note) for each in layers]
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    for _ in range(0, min(_SCENES, _BATCH_SIZE * len(batches)), _BATCH_SIZE):
        batch = batches(rng, _BATCH_SIZE, joint=network.joint)
        faithful.predict(partial(run, batch), batch.observation, None, 0.0)
    for hook in hooks:
        hook.remove()

    moments = {layer: sums / sums[-1, -1] for layer, sums in products.items()}
    return Activations(
        inputs={layer: np.concatenate(each) for layer, each in inputs.items()},
        outputs={layer: np.concatenate(each) for layer, each in outputs.items()},
        last_change=np.concatenate(last_change),
        means={layer: each[-1, :-1] for layer, each in moments.items()},
        covariances={
            layer: (each - np.outer(each[-1], each[-1]))[:-1, :-1] for layer, each in moments.items()
        },
    )
