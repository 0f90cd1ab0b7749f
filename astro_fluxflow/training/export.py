"""Convert a checkpoint to one self-describing ONNX file."""

import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

from ..errors import FluxFlowError
from ..flow import faithful
from ..io.atomic import atomic_path, check_destination
from ..optics.psf import ACS_F814W
from ..runtime.card import ModelCard
from ..runtime.model import load_model
from . import network
from .batches import NOISE_RANGE
from .checkpoint import Settings, load_checkpoint
from .seeing import FWHM_RANGE

_OPSET = 20
_TOLERANCE = 1e-4


def _card(settings: Settings, steps: int, simulate: str) -> ModelCard:
    train = (
        f"astro-fluxflow train --data sky.fits -o run.pt --scale {settings.scale} --steps {steps} "
        f"--batch-size {settings.batch_size} --psf-count {settings.psf_count} --seed {settings.seed}"
    )
    return ModelCard(
        recipe=faithful.NAME,
        scale=settings.scale,
        normalisation="asinh of the flux a survey pixel over the local noise",
        stride=network.STRIDE,
        reach=network.REACH,
        target_psf=ACS_F814W,
        fwhm_range=FWHM_RANGE,
        noise_range=NOISE_RANGE,
        training_data="simulated sky",
        commands=(simulate, train, "astro-fluxflow export run.pt -o model.onnx"),
    )


def _to_graph(module: torch.nn.Module, channels: int) -> onnx.ModelProto:
    sides = {axis: network.STRIDE * torch.export.Dim(name, min=2) for axis, name in ((2, "h"), (3, "w"))}
    # The exporter reports on torch's own deprecations and on optional packages.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (torch.zeros(2, channels, 32, 48),),
            input_names=["features"],
            output_names=["answer"],
            dynamic_shapes=({0: torch.export.Dim("batch"), **sides},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    # These notes hold source paths from the exporting machine.
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    return proto


def export(checkpoint: Path, output: Path, *, overwrite: bool = False) -> float:
    """Write a checkpoint's averaged weights as a model; return its relative difference from torch."""
    check_destination(output, overwrite=overwrite)
    state = load_checkpoint(checkpoint)
    settings = Settings(**state["settings"])
    module = settings.build_network().eval().requires_grad_(False)
    module.load_state_dict(state["average"])
    channels = faithful.input_channels(settings.scale)
    proto = _to_graph(module, channels)
    onnx.helper.set_model_props(proto, _card(settings, state["step"], state["data"]).to_metadata())

    with atomic_path(output, overwrite=overwrite) as partial:
        partial.write_bytes(proto.SerializeToString())
        probe = np.random.default_rng(0).standard_normal((1, channels, 52, 40), np.float32)
        expected = module(torch.from_numpy(probe)).numpy()
        difference = float(
            abs(load_model(partial, None, "cpu", 1)(probe) - expected).max() / abs(expected).max()
        )
        if not difference < _TOLERANCE:
            raise FluxFlowError(
                f"{checkpoint}: ONNX Runtime differs from torch by {difference:.1e}; retrain."
            )
    return difference
