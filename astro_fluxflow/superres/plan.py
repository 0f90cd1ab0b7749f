"""The checked settings of a run."""

import math
import os
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ..errors import InputError
from ..flow.faithful import Faithful
from ..flow.recipes import build_recipe
from ..flow.sampler import Recipe
from ..optics.arrays import Shape
from ..runtime.devices import DEVICES
from ..runtime.model import PRECISIONS, Model, load_model
from ..runtime.threads import allocated_cpus
from .tiling import DEFAULT_TILE_SIZE

# Each tile in flight takes a few hundred megabytes; further threads go inside the network.
_MOST_WORKERS = 8
_MOST_SAMPLES = 100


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


def _count(name: str, value: Any, least: int, most: int = 2**63 - 1) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be an integer from {least} to {most:.3g}, not {value!r}.")
    return int(value)


def make_plan(
    shape: Shape,
    *,
    scale: int | None,
    model: str | os.PathLike[str],
    steps: int | None,
    samples: int | None,
    correction: str | None,
    psf_sigma: float | None,
    snr: float | None,
    eta: float | None,
    seed: int,
    device: str,
    precision: str,
    threads: int | None,
    tile_size: int | None,
    progress: bool,
) -> Plan:
    """Check the options, and load the model with the threads that suit an image of ``shape``."""
    if scale not in (None, 2, 4):
        raise InputError(f"scale must be 2 or 4, not {scale!r}.")
    for name, value, allowed in (("device", device, DEVICES), ("precision", precision, PRECISIONS)):
        if value not in allowed:
            raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
    threads = allocated_cpus() if threads is None else _count("threads", threads, 1)
    tile_size = DEFAULT_TILE_SIZE if tile_size is None else _count("tile_size", tile_size, 16)
    workers = min(threads, _MOST_WORKERS, math.prod(-(-side // tile_size) for side in shape))
    network = load_model(model, scale and int(scale), device, threads // workers, precision)
    tuning = {"correction": correction, "psf_sigma": psf_sigma, "snr": snr, "eta": eta}
    recipe = build_recipe(network.card.recipe, network.card.parameters, **tuning)
    if samples and not isinstance(recipe, Faithful):
        raise InputError("only the default recipe's samples are calibrated; leave out --samples or --model.")
    return Plan(
        model=network,
        recipe=recipe,
        steps=recipe.steps if steps is None else _count("steps", steps, 1),
        samples=_count("samples", samples, 2, _MOST_SAMPLES) if samples else 0,
        seed=_count("seed", seed, 0),
        tile_size=tile_size,
        # On a GPU, one batch is prepared while another is computed.
        workers=min(workers, 2) if network.device == "cuda" else workers,
        progress=progress,
    )
