"""The FITS file of ground and space patches that ``pairs`` writes and ``train`` reads."""

import io
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from scipy import spatial

from ..arrays.types import Array
from ..errors import InputError
from ..io.atomic import atomic_path
from ..io.fits_files import blaming, open_fits
from ..io.output.headers import ascii_text
from ..io.output.writer import append_image
from ..optics.psf import SURVEY_PIXEL

FORMAT_VERSION = 1
#: Each cube's type and content. Fluxes are nanomaggies a pixel of their own grid.
CUBES = {
    "GROUND": ("float32", "The ground image less its sky."),
    "GROUNDIV": ("float32", "Its measured inverse variance."),
    "PSF": ("float32", "Its PSF."),
    "SHARP": ("float32", "The space image less its sky."),
    "SHARPIV": ("float32", "Its inverse variance, or a multiple of it."),
    "LABELS": ("int32", "Its SEP segmentation, with 0 for sky."),
}
_SOURCE_COLUMNS = ("x", "y", "a", "b", "theta", "npix", "flag")


@dataclass(frozen=True)
class Patch:
    """A plane of each of `CUBES`, a row of the ``PATCHES`` table, and SEP's catalogue of the labels."""

    planes: dict[str, Array]
    row: dict[str, Any]
    sources: Array


@dataclass(frozen=True)
class Pairs:
    """A pair set, with its cubes mapped from the file."""

    cubes: dict[str, Array]
    table: Any
    scale: int
    command: str


def split_by_sky(table: Table, size: int, test_fraction: float) -> Array:
    """Keep the northernmost patches for testing, and from training any that could touch them."""
    count = min(int(np.ceil(test_fraction * len(table))), len(table) - 1)
    split = np.full(len(table), "train", "U7")
    split[np.argsort(table["dec"])[len(table) - count :]] = "test"
    vectors = SkyCoord(table["ra"], table["dec"], unit="deg").cartesian.xyz.value.T
    test = np.flatnonzero(split == "test")
    diagonal = np.radians(1.5 * size * SURVEY_PIXEL / 3600)
    near = spatial.KDTree(vectors).query_ball_point(vectors[test], diagonal)
    for index, others in zip(test, map(np.array, near), strict=True):
        # The patches of one field lie side by side, but two fields may share sky.
        split[others[(table["field"][others] != table["field"][index]) & (split[others] == "train")]] = (
            "overlap"
        )
    if "train" not in split:
        raise InputError("no patch is left to train on; lower --test-fraction or give more sky.")
    return split


def write_pairs(
    path: Path, patches: Iterable[Patch], *, scale: int, test_fraction: float, command: str, overwrite: bool
) -> Table:
    """Store patches as they come, holding only their tables in memory, and return the ``PATCHES`` table."""
    with atomic_path(path, overwrite=overwrite) as partial, ExitStack() as stack:
        spools = {name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in CUBES}
        rows = []
        sources = []
        shapes = {}
        for index, patch in enumerate(patches):
            for name, (dtype, _) in CUBES.items():
                shapes[name] = patch.planes[name].shape
                spools[name].write(patch.planes[name].astype(dtype).tobytes())
            rows.append(patch.row)
            found = patch.sources
            labels = {"patch": np.full(len(found), index), "label": np.arange(1, len(found) + 1)}
            sources.append(labels | {name: found[name].copy() for name in _SOURCE_COLUMNS})
        if not rows:
            raise InputError("no patch has data in both images; check that they overlap, or lower --size.")
        table = Table(rows)
        table["split"] = split_by_sky(table, shapes["GROUND"][0], test_fraction)

        primary = fits.PrimaryHDU()
        primary.header["PAIRFMT"] = FORMAT_VERSION, "astro-fluxflow pair set format version"
        primary.header.update(SRSCALE=scale, LONGSTRN="OGIP 1.0", COMMAND=ascii_text(command))
        catalogue = Table({name: np.concatenate([each[name] for each in sources]) for name in sources[0]})
        tables = (
            fits.BinTableHDU(each, name=name) for name, each in (("PATCHES", table), ("SOURCES", catalogue))
        )
        buffer = io.BytesIO()
        fits.HDUList([primary, *tables]).writeto(buffer)
        partial.write_bytes(buffer.getvalue())
        for name, (dtype, note) in CUBES.items():
            spool = spools[name]
            size = np.dtype(dtype).itemsize * int(np.prod(shapes[name]))
            spool.seek(0)
            planes = (np.frombuffer(spool.read(size), dtype) for _ in rows)
            append_image(
                partial, name, (len(rows), *shapes[name]), dtype, fits.Header([("COMMENT", note)]), planes
            )
            spool.close()
    return table


def read_pairs(path: Path) -> Pairs:
    """Open a pair set."""
    with blaming(path), open_fits(path) as hdus:
        if "PAIRFMT" not in hdus[0].header:
            raise InputError("not training data; make it with `simulate` or `pairs`.")
    with blaming(path), fits.open(path) as hdus:
        header = hdus[0].header
        if header["PAIRFMT"] != FORMAT_VERSION:
            raise InputError(
                f"its format is {header['PAIRFMT']}, not {FORMAT_VERSION}; upgrade astro-fluxflow."
            )
        if not all(name in hdus for name in (*CUBES, "PATCHES")):
            raise InputError("it is incomplete; make it again with `astro-fluxflow pairs`.")
        cubes = {name: hdus[name].data for name in CUBES}
        return Pairs(cubes, Table.read(hdus["PATCHES"]), header["SRSCALE"], header["COMMAND"])
