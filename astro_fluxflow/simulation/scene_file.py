"""The NumPy archive of simulated scenes and PSFs that ``simulate`` writes and ``train`` reads."""

import zipfile
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from ..arrays.types import Image
from ..errors import InputError

FORMAT_VERSION = 2
#: The bands of simulated sky.
BANDS = "griz"
#: The survey's usual noise in each of them, over that in i.
RELATIVE_NOISE = (0.5, 0.65, 1.0, 1.8)
#: Simulated sky is this many times finer than the survey grid.
SKY_SCALE = 4
#: The scales that `Scenes.kernels` serve.
SCALES = (2, 4)


@dataclass(frozen=True)
class Scenes:
    """Noise-free, periodic ``scenes`` in nanomaggies, and the PSFs to observe them through.

    ``scenes`` has the axes (scene, band, y, x). For each PSF and each of `SCALES`, ``kernels`` holds
    the true blur and then the `Kernels.stack` of an imperfect estimate, which has the ``descriptors``.
    ``command`` makes the file.
    """

    scenes: Image
    kernels: Image
    descriptors: Image
    fwhm_range: Image
    command: str


def write_scenes(path: Path, scenes: Scenes) -> None:
    """Store scenes under exactly this name."""
    with path.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **vars(scenes))


def read_scenes(path: Path) -> Scenes:
    """Read what `write_scenes` stored."""
    try:
        with np.load(path) as archive:
            version = int(archive["format_version"])
            if version <= FORMAT_VERSION:
                stored = Scenes(*(archive[each.name][()] for each in fields(Scenes)))
                # Format 1 has one band, and no axis for it.
                return replace(stored, scenes=stored.scenes[:, None]) if version == 1 else stored
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not training data; make it with `simulate` or `pairs`.") from error
    raise InputError(f"{path}: its format is {version}, not {FORMAT_VERSION}; upgrade astro-fluxflow.")
