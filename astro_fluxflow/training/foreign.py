"""Read a checkpoint in the layout of FluxFlow's authors."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from ..errors import InputError
from ..flow.fluxflow import FluxFlow
from ..io.files import blaming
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


def read_foreign(checkpoint: Path, normalize: Path, scale: int) -> Weights:
    """Take the averaged weights, or else the raw ones, with the limits of their ``normalize.json``."""
    state = load_tensors(checkpoint)
    tensors = state.get("ema_model") or state.get("model") or state
    # Parallel and compiled training put these before every name.
    tensors = {re.sub(r"^(module\.|_orig_mod\.)+", "", name): value for name, value in tensors.items()}
    try:
        settings = Settings.for_recipe("fluxflow", scale=scale, widths=(len(tensors["enc1.conv1.0.bias"]),))
        trainer = FluxFlowTrainer(settings, asdict(_recipe(normalize)))
        (module := trainer.build_network()).load_state_dict(tensors)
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
