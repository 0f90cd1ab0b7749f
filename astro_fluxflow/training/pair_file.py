"""The FITS file of ground and space patches that ``pairs`` writes and ``train`` reads."""

import io
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from scipy import spatial

from ..arrays.types import Array, Shape
from ..errors import InputError
from ..io.atomic import atomic_path
from ..io.fits_files import blaming, open_fits
from ..io.output.headers import ascii_text
from ..io.output.writer import append_image
from ..optics.psf import SURVEY_PIXEL

#: Format 2 adds the other bands of a ground cube.
FORMAT_VERSION = 2
#: Each cube's type and content. Fluxes are nanomaggies a pixel of their own grid.
CUBES = {
    "GROUND": ("float32", "The ground image less its sky."),
    "GROUNDIV": ("float32", "Its measured inverse variance."),
    "PSF": ("float32", "Its PSF."),
    "SHARP": ("float32", "The space image less its sky."),
    "SHARPIV": ("float32", "Its inverse variance, or a multiple of it."),
    "LABELS": ("int32", "Its SEP segmentation, with 0 for sky."),
}
#: The cubes that have a plane for each row of ``OTHERS``, and the cubes that they are like.
OTHER_CUBES = {"OTHER": "GROUND", "OTHERIV": "GROUNDIV", "OTHERPSF": "PSF"}
_SOURCE_COLUMNS = ("x", "y", "a", "b", "theta", "npix", "flag")


@dataclass(frozen=True)
class Patch:
    """A plane of each of `CUBES`, a row of the ``PATCHES`` table, and SEP's catalogue of the labels.

    ``others`` holds the ground planes and the row of each other band.
    """

    planes: dict[str, Array]
    row: dict[str, Any]
    sources: Array
    others: Sequence[tuple[dict[str, Array], dict[str, Any]]] = ()


@dataclass(frozen=True)
class Pairs:
    """A pair set, with its cubes mapped from the file. ``others`` is `None` if all are of one band."""

    cubes: dict[str, Array]
    table: Any
    others: Any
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


@dataclass
class _Spool:
    """A cube whose planes wait in a temporary file until they have been counted."""

    file: IO[bytes]
    name: str
    count: int = 0
    shape: Shape = ()

    @property
    def _dtype(self) -> str:
        return CUBES[OTHER_CUBES.get(self.name, self.name)][0]

    def add(self, plane: Array) -> None:
        self.file.write(plane.astype(self._dtype).tobytes())
        self.count += 1
        self.shape = plane.shape

    def move_to(self, path: Path) -> None:
        """Append the cube, unless it is empty, to a FITS file."""
        if self.count:
            note = (
                f"As {OTHER_CUBES[self.name]}, for other bands."
                if self.name in OTHER_CUBES
                else CUBES[self.name][1]
            )
            size = self.file.tell() // self.count
            self.file.seek(0)
            planes = (np.frombuffer(self.file.read(size), self._dtype) for _ in range(self.count))
            cards = fits.Header([("COMMENT", note)])
            append_image(path, self.name, (self.count, *self.shape), self._dtype, cards, planes)
        self.file.close()


def write_pairs(
    path: Path, patches: Iterable[Patch], *, scale: int, test_fraction: float, command: str, overwrite: bool
) -> Table:
    """Store patches as they come, holding only their tables in memory, and return the ``PATCHES`` table."""
    with atomic_path(path, overwrite=overwrite) as partial, ExitStack() as stack:
        spools = {
            name: _Spool(stack.enter_context(tempfile.TemporaryFile(dir=path.parent)), name)
            for name in (*CUBES, *OTHER_CUBES)
        }
        rows = []
        others = []
        sources = []
        for index, patch in enumerate(patches):
            for name in CUBES:
                spools[name].add(patch.planes[name])
            for planes, row in patch.others:
                others.append({"patch": index, **row})
                for name, like in OTHER_CUBES.items():
                    spools[name].add(planes[like])
            rows.append(patch.row)
            found = patch.sources
            labels = {"patch": np.full(len(found), index), "label": np.arange(1, len(found) + 1)}
            sources.append(labels | {name: found[name].copy() for name in _SOURCE_COLUMNS})
        if not rows:
            raise InputError("no patch has data in both images; check that they overlap, or lower --size.")
        table = Table(rows)
        table["split"] = split_by_sky(table, spools["GROUND"].shape[0], test_fraction)

        primary = fits.PrimaryHDU()
        primary.header["PAIRFMT"] = FORMAT_VERSION, "astro-fluxflow pair set format version"
        primary.header.update(SRSCALE=scale, LONGSTRN="OGIP 1.0", COMMAND=ascii_text(command))
        catalogue = Table({name: np.concatenate([each[name] for each in sources]) for name in sources[0]})
        tables = {"PATCHES": table, "SOURCES": catalogue} | ({"OTHERS": Table(others)} if others else {})
        buffer = io.BytesIO()
        fits.HDUList(
            [primary, *(fits.BinTableHDU(each, name=name) for name, each in tables.items())]
        ).writeto(buffer)
        partial.write_bytes(buffer.getvalue())
        for spool in spools.values():
            spool.move_to(partial)
    return table


def read_pairs(path: Path) -> Pairs:
    """Open a pair set."""
    with blaming(path), open_fits(path) as hdus:
        if "PAIRFMT" not in hdus[0].header:
            raise InputError("not training data; make it with `simulate` or `pairs`.")
    with blaming(path), fits.open(path) as hdus:
        header = hdus[0].header
        if header["PAIRFMT"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"its format is {header['PAIRFMT']}, not {FORMAT_VERSION}; upgrade astro-fluxflow."
            )
        names = (*CUBES, *OTHER_CUBES) if "OTHERS" in hdus else tuple(CUBES)
        if not all(name in hdus for name in (*names, "PATCHES")):
            raise InputError("it is incomplete; make it again with `astro-fluxflow pairs`.")
        return Pairs(
            cubes={name: hdus[name].data for name in names},
            table=Table.read(hdus["PATCHES"]),
            others=Table.read(hdus["OTHERS"]) if "OTHERS" in hdus else None,
            scale=header["SRSCALE"],
            command=header["COMMAND"],
        )
