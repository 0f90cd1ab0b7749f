"""Read the user's own sky positions from a table."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Table, vstack
from astropy.wcs import WCS

from ...arrays.types import Array, Image, Mask
from ...arrays.windows import holds, whole
from ...errors import InputError, UsageError, argument
from ...warning_filters import ignoring
from ..fits_files import blaming
from .formats import read_tables
from .sky_columns import (
    Choice,
    checked_choice,
    find_pair,
    plain,
    position_columns,
    sky_of,
    texts,
    with_parts_joined,
)

#: The `plain` names of a column of labels, best first. The last two are a first column without a name.
_LABELS = (
    *("name", "id", "object", "target", "objid", "sourceid", "lsid", "targetid", "mainid"),
    *("objectid", "objectname", "targetname", "objname", "designation", "number", "col1", "unnamed0"),
)


@dataclass(frozen=True)
class Targets:
    """ICRS positions, which are NaN for a blank row, with the label of each if the table has labels."""

    sky: SkyCoord
    names: Array = None

    def __getitem__(self, index: int) -> "Targets":
        """Select one position."""
        return Targets(self.sky[index : index + 1])

    @property
    def blank(self) -> Mask:
        """Say which rows have no position."""
        return np.isnan(self.sky.ra.deg + self.sky.dec.deg)

    def pixels(self, wcs: WCS) -> Image:
        """Return (y, x) on the grid of ``wcs``, which is NaN far away from it."""
        pixels = np.full((len(self.sky), 2), np.nan)
        # Distortion polynomials cannot be inverted far from their image.
        extent = wcs.pixel_to_world(0, 0).separation(wcs.pixel_to_world(*wcs.pixel_shape))
        near = self.sky.separation(wcs.pixel_to_world(*np.divide(wcs.pixel_shape, 2))) < extent
        if near.any():
            pixels[near] = np.transpose(wcs.world_to_pixel(self.sky[near])[::-1])
        return pixels

    def check_axes(self, wcs: WCS) -> None:
        """Refuse a list that misses an image, but would mostly lie on it if it were read otherwise."""
        image = whole(wcs.array_shape)
        if holds(image, self.pixels(wcs)).any():
            return
        ra = self.sky.ra.deg[~self.blank]
        dec = self.sky.dec.deg[~self.blank]
        readings = {
            "its RA were in hours; name that column ra_hours": (np.where(ra < 24, 15 * ra, np.nan), dec),
            "RA and Dec were exchanged; correct the columns": (dec, (ra + 180) % 360 - 180),
        }
        for condition, (longitude, latitude) in readings.items():
            other = Targets(SkyCoord(longitude, np.where(abs(latitude) <= 90, latitude, np.nan), unit="deg"))
            if holds(image, other.pixels(wcs)).sum() > len(ra) / 2:
                raise InputError(
                    f"the list of positions misses the image, but would lie on it if {condition}."
                )


def _icrs(sky: SkyCoord) -> SkyCoord:
    """Convert to one row of ICRS positions, with NaN for those that are masked."""
    sky = sky.reshape(-1)
    icrs = sky.unmasked.icrs
    return SkyCoord(np.where(sky.mask, np.nan, icrs.ra.deg), icrs.dec.deg, unit="deg")


def _labels(table: Table, positions: list[str]) -> Array:
    names = {plain(name): name for name in reversed(table.colnames) if name not in positions}
    for label in _LABELS:
        if label in names:
            return np.array(texts(table[names[label]]), str)
    return None


def _without_empty_rows(targets: Targets, table: Table) -> Targets:
    """Leave out a spreadsheet's empty rows. Without labels, one between positions may be a blank position."""
    empty = targets.blank
    for column in table.itercols():
        empty[empty] = [not text for text in texts(column[empty])]
    if targets.names is None:
        empty = np.logical_and.accumulate(empty[::-1])[::-1]
        return Targets(targets.sky[~empty])
    return Targets(targets.sky[~empty], targets.names[~empty])


def _coordinates(table: Table) -> list[SkyCoord]:
    return [column for column in table.itercols() if isinstance(column, SkyCoord)]


def _from_table(table: Table, choice: Choice) -> Targets:
    if _coordinates(table) and not choice:
        return Targets(_icrs(_coordinates(table)[0]), _labels(table, []))
    table = with_parts_joined(Table(table))
    sky = sky_of(table, choice)
    rows = table[len(table) - len(sky) :]
    return Targets(sky, _labels(rows, [column.name for column in position_columns(table, choice)]))


def _from_file(path: Path, choice: Choice) -> Targets:
    tables = read_tables(path, choice)
    if not tables:
        raise InputError("it holds no table; give a table of positions.")
    # Source Extractor, for one, writes a table for each chip, between tables of other things.
    tables = [each for each in tables if _coordinates(each) or find_pair(each.colnames, choice)] or tables[:1]
    if any(each.colnames != tables[0].colnames for each in tables):
        raise InputError(f"it holds {len(tables)} different tables of positions; save the one to use alone.")
    table = vstack(tables)
    targets = _from_table(table, choice)
    if not _coordinates(table) and all(column.dtype.kind == "U" for column in table.itercols()):
        return _without_empty_rows(targets, table[len(table) - len(targets.sky) :])
    return targets


def _as_table(source: Any) -> Table:
    try:
        return Table.from_pandas(source) if hasattr(source, "to_records") else Table(source)
    except (TypeError, ValueError) as error:
        raise InputError("give a SkyCoord, or a table with ra and dec columns.") from error


def read_positions(source: Any, columns: Any = None) -> Targets:
    """Take a `~astropy.coordinates.SkyCoord`, a table or a file, and the ``columns`` of RA and Dec if any.

    Plain numbers are degrees unless the column says otherwise; sexagesimal right ascension is hours.
    """
    choice = checked_choice(columns)
    if isinstance(source, SkyCoord):
        if choice:
            raise UsageError("a SkyCoord has no columns to choose; leave columns out.")
        return Targets(_icrs(source))
    # Astropy warns of what does not matter here: other columns' units, and seconds rounded up to 60.
    with ignoring():
        if isinstance(source, str | os.PathLike):
            with blaming(f"positions file {source}"):
                return _from_file(Path(source), choice)
        with blaming("positions"):
            return _from_table(_as_table(source), choice)


def read_position(center: Any) -> Targets:
    """Take one `~astropy.coordinates.SkyCoord`, or a right ascension and a declination."""
    message = f"{argument('center')} must be one position, such as 150.125 2.2 or 10:00:30 +02:12:00."
    try:
        if not isinstance(center, SkyCoord):
            ra, dec = center.split() if isinstance(center, str) else center
            center = {"ra": [str(ra)], "dec": [str(dec)]}
        target = read_positions(center)
    except (TypeError, ValueError) as error:
        raise UsageError(message) from error
    if len(target.sky) != 1 or target.blank.any():
        raise UsageError(message)
    return target
