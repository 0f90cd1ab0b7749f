"""The model, the tiles and the disk space that a run uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays.out_of_core import disk_bytes
from ..arrays.types import Shape
from ..errors import InputError, argument
from ..flow.recipes import build_recipe
from ..flow.sampler import Recipe
from ..io.images.coadd import Coadd
from ..io.output.writer import file_bytes
from ..runtime.model import Model, load_model
from ..runtime.threads import allocated_cpus
from .field import MAPS, Field
from .options import Method, Resources
from .precision import model_for_image

# Each tile in flight takes a few hundred megabytes; further threads go inside the network.
_MOST_WORKERS = 8
# In survey pixels. On a CPU, larger tiles are no faster. A GPU needs them to hide the cost of each call.
_TILE_SIZES = {"cpu": 504, "cuda": 1208}
# For the sweeps that need no network. With their halos, these are sizes that suit the FFT.
_CORRECTION_TILE_SIZES = {"cpu": 524, "cuda": 1220}
# What the network sees beyond a tile, on both sides together.
_RIMS = 72
# Its memory is that of so many more bands than it has, times its area.
_TRUNK_BANDS = 3
# For each scale, what keeps a tile of any number of bands to about 0.4 GB on a CPU.
_JOINT_AREAS = {2: 2.5, 4: 1.8}
# The integer network fits so many times the area into that memory.
_INTEGER_AREA = 2.4
# With more bands, their features, which are floats in any case, take more and more of it.
_ROOMY_BANDS = 4


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A model with the options of `superresolve`.

    ``together`` says that the bands inform each other, and ``workers`` tiles are computed at once.
    ``sampling_model`` draws the samples, which a ``model`` in integers cannot.
    """

    model: Model
    sampling_model: Model
    recipe: Recipe
    steps: int
    samples: int
    std: bool
    together: bool
    seed: int
    tile_size: int
    correction_tile_size: int
    workers: int
    progress: bool


def _usual_tile_size(device: str, shape: Shape, band_count: int, scale: int | None, room: float = 1) -> int:
    """Shrink the tiles for many bands, whose features are all in memory at once."""
    area = (1 + (room - 1) * min(_ROOMY_BANDS / band_count, 1)) * (_TILE_SIZES[device] + _RIMS) ** 2
    if band_count == 1:
        return round(math.sqrt(area)) - _RIMS
    area *= _JOINT_AREAS[scale or 2] / (band_count + _TRUNK_BANDS)
    # A lone tile has one worker, so it may take the memory of two.
    usual, lone = (max(round(math.sqrt(count * area)) - _RIMS, _RIMS) for count in (1, 2))
    return lone if max(shape) <= lone - _RIMS else usual


def make_plan(
    shape: Shape, band_count: int, method: Method, resources: Resources, fields: Sequence[Field] = ()
) -> Plan:
    """Load the model that suits so many bands of ``shape``, and their ``fields`` once they are measured."""
    threads = int(resources.threads or allocated_cpus())
    scale = method.scale and int(method.scale)
    cpu_tile_size = resources.tile_size or _usual_tile_size("cpu", shape, band_count, scale)
    tile_count = math.prod(math.ceil(side / cpu_tile_size) for side in shape)
    workers = min(threads, _MOST_WORKERS, tile_count)
    floats = "float16" if method.precision == "float16" else "float32"
    device = "cpu" if (method.precision, resources.device) == ("int8", "auto") else resources.device
    model = load_model(method.model, scale, device, threads // workers, floats)
    recipe = build_recipe(
        model.card.recipe,
        model.card.parameters,
        correction=method.correction,
        psf_sigma=method.psf_sigma,
        snr=method.snr,
        eta=method.eta,
    )
    if (method.samples or method.std) and not recipe.gives_samples:
        raise InputError(
            "only the default recipe's errors and samples are calibrated; "
            f"leave out {argument('samples' if method.samples else 'std')} or {argument('model')}."
        )
    if method.std and not (method.samples or recipe.joint):
        raise InputError(
            "this model gives its errors only from samples; "
            f"give {argument('samples')} in place of {argument('std')}."
        )
    together = recipe.joint and not method.separate
    steps = int(method.steps or recipe.steps)
    image_model = model_for_image(model, method.precision, steps, shape, fields, threads // workers)
    room = 1 if image_model.integers is None or method.samples else _INTEGER_AREA
    return Plan(
        model=image_model,
        sampling_model=model,
        recipe=recipe,
        steps=steps,
        samples=int(method.samples or 0),
        std=bool(method.std or method.samples),
        together=together,
        seed=int(method.seed),
        tile_size=int(
            resources.tile_size
            or _usual_tile_size(model.device, shape, band_count if together else 1, scale, room)
        ),
        correction_tile_size=int(resources.tile_size or _CORRECTION_TILE_SIZES[model.device]),
        # CuPy plans its transforms again in every new thread.
        workers=1 if model.device == "cuda" else workers,
        progress=resources.progress,
    )


def disk_needed(coadd: Coadd, scale: int, steps: int, extras: int = 0, *, writing: bool) -> int:
    """Estimate the most bytes that scratch files, and if ``writing`` the output, hold at one time.

    ``extras`` counts the samples and the error map.
    """
    count = len(coadd.planes)
    pixels = math.prod(coadd.shape)
    fine = 4 * pixels * scale**2
    # The image and its extras; each band's residual, weights and flags.
    result = [count * fine, extras * count * fine, *count * [4 * pixels, 4 * pixels, pixels]]
    # The flow keeps its state, its end point and the next of each.
    in_flight = (1 if steps == 1 and not extras else 4) * [fine]
    maps = [pixels * np.dtype(each).itemsize for each in ("f4", "f4", "f4", *MAPS.values())]
    # The input is already stored, but has taken its share of the memory.
    stored = [pixels * image.dtype.itemsize for band in coadd.planes for image in band.arrays().values()]
    at_end, in_sweeps = (
        disk_bytes(stored + result + more) - disk_bytes(stored) for more in ([], count * (in_flight + maps))
    )
    # Tiles without data are never written, and take no space.
    used = min(2 * max(band.coverage for band in coadd.planes) + 0.1, 1) if in_sweeps else 0
    return int(max(used * in_sweeps, used * at_end + writing * file_bytes(coadd, scale, extras)))
