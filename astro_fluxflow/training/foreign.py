"""Read a checkpoint in the layout of FluxFlow's authors."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..flow.fluxflow import FluxFlow
from ..io.fits_files import blaming
from .batches import Origin
from .checkpoint import load_tensors
from .scene_batches import NOISE_RANGE
from .settings import Settings
from .trainers import FluxFlowTrainer
from .weights import Weights

# The seeing that the paper gives for its pairs, in arcsec. It gives no range of depths.
_SEEING = (1.0, 1.3)


def _recipe(path: Path) -> FluxFlow:
    with blaming(path):
        try:
            limits = json.loads(path.read_text(encoding="utf-8-sig"))
            observed, sharp = (
                [float(limits[key][end]) for end in ("min", "max")] for key in ("desi_sci", "hst_sci")
            )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                "it is not UTF-8 JSON with min and max under desi_sci and hst_sci; give normalize.json."
            ) from error
        return FluxFlow(observed_range=observed, sharp_range=sharp)


def _scale(state: dict[str, Any], given: int | None) -> int:
    """Take the scale from the run's settings, since the layers are the same at every scale."""
    try:
        recorded = state["config"]["data"]["scale_factor"]
    except (KeyError, TypeError):
        recorded = given
    if recorded is None:
        raise InputError("it does not record its scale; give --scale.")
    if recorded not in (2, 4):
        raise InputError(f"it was trained for scale {recorded}; give a checkpoint for 2 or 4.")
    if given not in (None, recorded):
        raise InputError(f"it was trained for scale {recorded}, not {given}; leave out --scale.")
    return int(recorded)


def read_foreign(checkpoint: Path, normalize: Path, scale: int | None) -> Weights:
    """Take the averaged weights, or else the raw ones, with the limits of their ``normalize.json``."""
    state = load_tensors(checkpoint)
    with blaming(checkpoint):
        scale = _scale(state, scale)
    tensors = state.get("ema_model") or state.get("model") or state
    # Parallel and compiled training put these before every name.
    tensors = {re.sub(r"^(module\.|_orig_mod\.)+", "", name): value for name, value in tensors.items()}
    try:
        settings = Settings.for_recipe("fluxflow", scale=scale, widths=(len(tensors["enc1.conv1.0.bias"]),))
        trainer = FluxFlowTrainer(settings, asdict(_recipe(normalize)))
        module = trainer.build_network()
        module.load_state_dict(tensors)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{checkpoint}: its layers are not FluxFlow's; leave out --normalize.") from error
    origin = Origin(
        description="the data of a converted checkpoint",
        name="",
        command="",
        fwhm_range=_SEEING,
        noise_range=NOISE_RANGE,
    )
    command = f"astro-fluxflow export CHECKPOINT --normalize normalize.json --scale {scale} -o model.onnx"
    return Weights(trainer, module, origin, (command,))
