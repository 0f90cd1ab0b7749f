"""Simulate a file of training scenes and PSFs."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from loky import ProcessPoolExecutor
from tqdm import tqdm

from ..arrays.types import Image
from ..io.atomic import atomic_path
from ..optics.kernels import build_kernels
from ..optics.psf import ACS_F814W
from . import seeing
from .scene_file import BANDS, SCALES, SKY_SCALE, Scenes, write_scenes
from .sky import draw_sources, random_offsets, render, with_dropouts

#: The side of a scene, in survey pixels.
SCENE_SIZE = 80


def _scene(seed: int, dropouts: float, index: int) -> Image:
    rng = np.random.default_rng([seed, index])
    offsets = random_offsets(rng)
    sources = with_dropouts(rng, draw_sources(rng, SCENE_SIZE, enriched=True), dropouts)
    scene = render(sources, SCENE_SIZE, offsets)
    return scene.clip(max=np.finfo(np.float16).max).astype(np.float16)


def _psf(seed: int, limits: tuple[float, float] | None, index: int) -> tuple[Image, Image]:
    rng = np.random.default_rng([seed, index, 1])
    width = rng.uniform(*limits) if limits else seeing.random_width(rng)
    profile = seeing.random_profile(rng, width)
    stamps = [seeing.draw(profile), seeing.draw(seeing.misjudge(rng, profile, width))]
    stacks = []
    for scale in SCALES:
        true, assumed = (build_kernels(stamp, ACS_F814W, scale) for stamp in stamps)
        stacks.append([true.stack[0], *assumed.stack])
    return np.array(stacks), assumed.descriptors


def simulate_scenes(
    path: Path,
    *,
    count: int,
    psf_count: int,
    seed: int,
    fwhm_range: tuple[float, float] | None = None,
    dropouts: float = 0.0,
    workers: int = 1,
    overwrite: bool = False,
    progress: bool = False,
) -> None:
    """Write ``count`` scenes and ``psf_count`` PSFs to a new file, which does not depend on ``workers``."""
    command = f"astro-fluxflow simulate -o sky.npz --scenes {count} --psfs {psf_count} --seed {seed}"
    command += " --seeing {} {}".format(*fwhm_range) if fwhm_range else ""
    command += f" --dropouts {dropouts:g}" if dropouts else ""
    with atomic_path(path, overwrite=overwrite) as unfinished:
        pool = ProcessPoolExecutor(min(workers, count))

        def draw(one: Callable[[int], Any], total: int, unit: str) -> Iterator[Any]:
            made = (pool.map if workers > 1 else map)(one, range(total))
            return iter(tqdm(made, total=total, unit=unit, disable=None if progress else True))

        try:
            psfs = zip(*draw(partial(_psf, seed, fwhm_range), psf_count, "PSF"), strict=True)
            kernels, descriptors = map(np.array, psfs)
            shape = len(BANDS), SCENE_SIZE * SKY_SCALE, SCENE_SIZE * SKY_SCALE
            scenes = np.fromiter(
                draw(partial(_scene, seed, dropouts), count, "scene"), (np.float16, shape), count
            )
        finally:
            pool.shutdown(kill_workers=True)
        limits = np.array(fwhm_range or seeing.FWHM_RANGE)
        write_scenes(unfinished, Scenes(scenes, kernels, descriptors, limits, command))
