"""The model and the tiles that a run uses."""

import math
from dataclasses import dataclass

from ..errors import InputError
from ..flow.faithful import Faithful
from ..flow.recipes import build_recipe
from ..flow.sampler import Recipe
from ..optics.arrays import Shape
from ..runtime.model import Model, load_model
from ..runtime.threads import allocated_cpus
from .options import Method, Resources
from .tiling import DEFAULT_TILE_SIZE

# Each tile in flight takes a few hundred megabytes; further threads go inside the network.
_MOST_WORKERS = 8


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A model with the options of `superresolve`. ``workers`` tiles are computed at once."""

    model: Model
    recipe: Recipe
    steps: int
    samples: int
    seed: int
    tile_size: int
    workers: int
    progress: bool


def make_plan(shape: Shape, method: Method, resources: Resources) -> Plan:
    """Load the model, with the threads that suit an image of ``shape``."""
    threads = int(resources.threads or allocated_cpus())
    tile_size = int(resources.tile_size or DEFAULT_TILE_SIZE)
    tile_count = math.prod(math.ceil(side / tile_size) for side in shape)
    workers = min(threads, _MOST_WORKERS, tile_count)
    scale = method.scale and int(method.scale)
    model = load_model(method.model, scale, resources.device, threads // workers, method.precision)
    recipe = build_recipe(
        model.card.recipe,
        model.card.parameters,
        correction=method.correction,
        psf_sigma=method.psf_sigma,
        snr=method.snr,
        eta=method.eta,
    )
    if method.samples and not isinstance(recipe, Faithful):
        raise InputError("only the default recipe's samples are calibrated; leave out --samples or --model.")
    return Plan(
        model=model,
        recipe=recipe,
        steps=int(method.steps or recipe.steps),
        samples=int(method.samples or 0),
        seed=int(method.seed),
        tile_size=tile_size,
        # On a GPU, one batch is prepared while another is computed.
        workers=min(workers, 2) if model.device == "cuda" else workers,
        progress=resources.progress,
    )
