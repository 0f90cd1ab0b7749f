"""Group a batch's files by the sky that they show, and name each group."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays.types import Image
from ..cautions import silencing_cautions
from ..errors import FluxFlowError
from ..io.filenames import FITS_ENDING
from ..io.images.joining import check_same_grid
from ..io.images.labels import wavelength_rank
from ..io.images.reader import open_coadd

# In radians, about an arcsecond: only files this close need their grids compared.
_NEAR = 5e-6


@dataclass(frozen=True)
class _File:
    """A file's bands and grid. One that cannot be opened has neither."""

    path: Path
    bands: tuple[str, ...] = ()
    wcs: Any = None
    shape: tuple[int, ...] = ()

    def direction(self) -> Image:
        """Return the unit vector of the first pixel."""
        return self.wcs.pixel_to_world(0, 0).icrs.cartesian.xyz.value


@dataclass(frozen=True)
class Group:
    """The ``files`` of one cube, and the ``name`` that a file of that cube would have."""

    files: tuple[Path, ...]
    name: Path


def _opened(path: Path, reading: Mapping[str, Any]) -> _File:
    try:
        with silencing_cautions(True), open_coadd(path, **reading) as file:
            return _File(path, file.bands, file.wcs, file.shape)
    except FluxFlowError:  # Its job will say why.
        return _File(path)


def _on_one_grid(file: _File, other: _File) -> bool:
    try:
        check_same_grid(file.wcs, file.shape, other.wcs, other.shape)
    except FluxFlowError:
        return False
    return True


def _by_grid(files: Sequence[_File]) -> list[list[_File]]:
    groups: list[list[_File]] = []
    directions = np.zeros((len(files), 3))
    for file in files:
        if file.wcs is None:
            groups.append([file])
            continue
        direction = file.direction()
        near = np.flatnonzero(abs(directions[: len(groups)] - direction).max(axis=1) < _NEAR)
        same = [groups[index] for index in near if _on_one_grid(file, groups[index][0])]
        if same:
            same[0].append(file)
        else:
            directions[len(groups)] = direction
            groups.append([file])
    return groups


def _group(files: Sequence[_File]) -> Group:
    """Name the files by what their names share, with the bands in place of the rest."""
    paths = tuple(file.path for file in files)
    if len(paths) == 1:
        return Group(paths, paths[0])
    stems = [FITS_ENDING.sub("", path.name, 1) for path in paths]
    start = os.path.commonprefix(stems)  # noqa: RUF071
    end = os.path.commonprefix([stem.removeprefix(start)[::-1] for stem in stems])[::-1]  # noqa: RUF071
    bands = "".join(re.sub(r"\W", "", band) for file in files for band in file.bands)
    return Group(paths, paths[0].with_name(f"{start}{bands}{end}.fits"))


def group_by_sky(paths: Sequence[Path], reading: Mapping[str, Any], *, listed: bool) -> list[Group]:
    """Group the files that share a grid. ``reading`` holds options of `read_coadd`.

    Files that the user ``listed`` keep their order, and are one group unless a band repeats, so that
    a file of other sky is refused. Those that a search found are put in order of wavelength.
    """
    files = [_opened(path, reading) for path in paths]
    bands = [band for file in files for band in file.bands]
    if listed and len(set(bands)) == len(bands):
        return [_group(files)]
    groups = _by_grid(files)
    if not listed:
        for group in groups:
            group.sort(key=lambda file: [wavelength_rank(band) for band in file.bands])
    return list(map(_group, groups))
