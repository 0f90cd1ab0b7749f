"""Convert trained weights to one self-describing ONNX file."""

import base64
import logging
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx
import torch

from ..errors import FluxFlowError, InputError
from ..flow import faithful
from ..io.atomic import atomic_path
from ..optics.psf import ACS_F814W
from ..runtime import integer
from ..runtime.card import ModelCard
from ..runtime.model import Model, load_model
from ..warning_filters import ignoring
from .batches import Batches
from .integer.activations import watch
from .integer.graph import IntegerGraph
from .loop import open_batches
from .network import UNet
from .unet_graph import UNetGraph
from .weights import Weights

log = logging.getLogger(__name__)

_OPSET = 20
# ONNX Runtime approximates the sigmoid, which alone moves a joint network's answer by 1e-4.
_TOLERANCE = 1e-3
# For the median pixel, which the packaged networks round by about 1%.
_INTEGER_TOLERANCE = 0.05
_CHECKED_SCENES = 8


def _card(weights: Weights) -> ModelCard:
    trainer, origin = weights.trainer, weights.origin
    _, stride, reach = trainer.geometry()
    return ModelCard(
        recipe=trainer.recipe.name,
        parameters=asdict(trainer.recipe),
        scale=trainer.settings.scale,
        normalisation=trainer.recipe.normalisation,
        widths=trainer.settings.widths,
        stride=stride,
        reach=reach,
        target_psf=ACS_F814W,
        fwhm_range=origin.fwhm_range,
        noise_range=origin.noise_range,
        training_data=origin.description,
        commands=weights.commands,
    )


def _traced(module: torch.nn.Module, channels: int, stride: int, least: int) -> onnx.ModelProto:
    """Trace a network for images whose sides are at least ``least`` strides."""
    sides = {axis: stride * torch.export.Dim(name, min=least) for axis, name in ((2, "h"), (3, "w"))}
    # The exporter reports on torch's own deprecations and on optional packages.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with ignoring():
        program = torch.onnx.export(
            module,
            (torch.zeros(2, channels, (least + 2) * stride, (least + 6) * stride),),
            input_names=["features"],
            output_names=["answer"],
            dynamic_shapes=({0: torch.export.Dim("batch"), **sides},),
            opset_version=_OPSET,
            # The weights keep their names, for fine-tuning. ONNX Runtime optimises as it loads.
            optimize=False,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    # These notes hold source paths from the exporting machine.
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    return proto


def _difference(model: Model, module: torch.nn.Module, shape: tuple[int, ...]) -> float:
    probe = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = module(torch.from_numpy(probe)).numpy()
    return float(abs(model(probe) - expected).max() / abs(expected).max())


def _integer_metadata(weights: Weights, batches: Batches) -> dict[str, str]:
    """Scale an integer network to the sky in some training data."""
    settings = weights.trainer.settings
    if settings.recipe != "default" or not isinstance(weights.module, UNet):
        raise InputError("only the default recipe has an integer network; leave out --int8.")
    proto = IntegerGraph(weights.module, settings.scale, watch(weights.module, batches)).model()
    return {integer.METADATA: base64.b64encode(proto.SerializeToString()).decode()}


def _check_integers(model: Model, batches: Batches, *, joint: bool) -> None:
    """Compare a model's two networks on some scenes, if this processor can run both."""
    try:
        rounded = model.in_integers(1)
    except InputError as error:
        log.warning("the integer network is not checked, since %s", error)
        return
    rim = model.card.reach
    for seed in range(_CHECKED_SCENES):
        batch = batches(np.random.default_rng([1, seed]), 1, joint=joint)
        features = faithful.network_input(batch.observation, 0.0, None)[0].numpy()
        features = np.pad(features, [(0, 0), (0, 0), (rim, rim), (rim, rim)], "wrap")
        difference = np.median(abs(rounded(features) - model(features))[..., rim:-rim, rim:-rim])
        if not difference < _INTEGER_TOLERANCE:
            raise FluxFlowError(f"the integer network is off by {difference:.0%}; give --int8 more scenes.")


def export(weights: Weights, output: Path, *, int8: Path | None = None, overwrite: bool = False) -> float:
    """Write a model, and return its relative difference from torch.

    With training data in ``int8``, the model also holds an integer network.
    """
    card = _card(weights)
    if int8 is not None:
        *earlier, last = card.commands
        card = replace(card, commands=(*earlier, f"{last} --int8 {weights.origin.name}"))
    channels = weights.trainer.recipe.channels(card.scale)[0]
    stride = card.stride * weights.trainer.geometry()[0]
    least = 2 * -(-card.reach // card.stride) + 1
    with atomic_path(output, overwrite=overwrite) as partial:
        batches = None if int8 is None else open_batches(int8, weights.trainer.settings, torch.device("cpu"))
        integers = {} if batches is None else _integer_metadata(weights, batches)
        module = weights.module.eval().requires_grad_(False)
        proto = (
            UNetGraph(module).model()
            if isinstance(module, UNet)
            else _traced(module, channels, stride, least)
        )
        onnx.helper.set_model_props(proto, card.to_metadata() | integers)
        partial.write_bytes(proto.SerializeToString())
        model = load_model(partial, None, "cpu", 1, "float32")
        sides = (least + 3) * stride, least * stride
        # A joint network has one branch for a single band, and another for several.
        difference = max(_difference(model, module, (count, channels, *sides)) for count in (1, 3))
        if not difference < _TOLERANCE:
            raise FluxFlowError(f"ONNX Runtime differs from torch by {difference:.1e}; check the weights.")
        if batches is not None:
            _check_integers(model, batches, joint=weights.trainer.recipe.joint)
    return difference
