"""The FITS cube of simulated scenes that ``simulate`` writes and ``train`` reads."""

from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from astropy.io import fits
from tqdm import tqdm

from ..errors import InputError
from ..io.atomic import atomic_path
from ..optics.arrays import Image
from .sky import draw_sources, render
from .sources import PIXEL, SKY_SCALE

FORMAT_VERSION = 1
#: The side of a scene, in survey pixels.
SCENE_SIZE = 80


def _scene(seed: int, index: int) -> Image:
    return render(draw_sources(np.random.default_rng([seed, index]), SCENE_SIZE, enriched=True), SCENE_SIZE)


def write_scenes(
    path: Path, *, count: int, seed: int, workers: int = 1, overwrite: bool = False, progress: bool = False
) -> None:
    """Simulate ``count`` training scenes into a new file, which does not depend on ``workers``."""
    side = SCENE_SIZE * SKY_SCALE
    header = fits.PrimaryHDU(np.zeros((1, side, side), np.float32)).header
    header["NAXIS3"] = count
    header["SKYFMT"] = FORMAT_VERSION, "astro-fluxflow scene format version"
    header["SEED"] = seed, "seed of the simulation"
    header["BUNIT"] = "nanomaggy"
    header["PIXSCALE"] = PIXEL, "[arcsec]"
    header["COMMENT"] = "Simulated, noise-free, periodic scenes at the target PSF."
    with atomic_path(path, overwrite=overwrite) as partial, fits.StreamingHDU(str(partial), header) as stream:
        pool = ProcessPoolExecutor(min(workers, count), get_context("spawn"))
        try:
            scenes = (pool.map if workers > 1 else map)(_scene, repeat(seed), range(count))
            for scene in tqdm(scenes, total=count, unit="scene", disable=None if progress else True):
                stream.write(scene)
        finally:
            pool.shutdown(cancel_futures=True)


def read_scenes(path: Path) -> tuple[Image, str]:
    """Return a file's scenes and the command that made them."""
    try:
        scenes, header = fits.getdata(path, header=True)
    except (OSError, TypeError, IndexError) as error:
        raise InputError(
            f"{path}: not a readable FITS cube; make one with `astro-fluxflow simulate`."
        ) from error
    if header.get("SKYFMT") != FORMAT_VERSION:
        raise InputError(
            f"{path}: not training data of format {FORMAT_VERSION}; make it with `simulate` or `pairs`."
        )
    return scenes, f"astro-fluxflow simulate -o sky.fits --scenes {len(scenes)} --seed {header['SEED']}"
