"""Read the user's own sky positions from a table."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.coordinates import Angle, SkyCoord
from astropy.io import ascii, registry
from astropy.table import Table
from astropy.wcs import WCS

from ..errors import InputError, UsageError
from ..optics.arrays import Array, Image
from ..warning_filters import ignoring
from .files import blaming

# Column names, in lower case and without punctuation.
_AFTER = r"(j?2000|icrs|mean)?(?P<unit>deg(ree)?s?|h(ou)?rs?|hms|h|dms)?"
_RA = re.compile(r"(target|obj|s)?(ra|alpha(win)?|rightascension)" + _AFTER)
_DEC = re.compile(r"(target|obj|s)?(dec?|decl|delta(win)?|declination)" + _AFTER)
_MINUTES = {axis + part for axis in ("ra", "de", "dec") for part in ("m", "min", "arcmin")}
_LABELS = ("name", "id", "object", "target", "objid", "sourceid", "lsid", "targetid", "mainid")


@dataclass(frozen=True)
class Targets:
    """ICRS positions, with the label of each if the table has labels."""

    sky: SkyCoord
    names: Array = None

    def __getitem__(self, index: int) -> "Targets":
        """Select one position."""
        return Targets(self.sky[index : index + 1])

    def pixels(self, wcs: WCS) -> Image:
        """Return (y, x) on the grid of ``wcs``, which is NaN far away from it."""
        pixels = np.full((len(self.sky), 2), np.nan)
        # Distortion polynomials cannot be inverted far from their image.
        extent = wcs.pixel_to_world(0, 0).separation(wcs.pixel_to_world(*wcs.pixel_shape))
        near = self.sky.separation(wcs.pixel_to_world(*np.divide(wcs.pixel_shape, 2))) < extent
        if near.any():
            pixels[near] = np.transpose(wcs.world_to_pixel(self.sky[near])[::-1])
        return pixels


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _is_heading(line: str) -> bool:
    names = [] if line.startswith("#") else [_plain(cell) for cell in re.split("[,;\t]", line)]
    return all(any(map(pattern.fullmatch, names)) for pattern in (_RA, _DEC))


def _parse_text(text: str) -> Table:
    lines = [line for line in text.splitlines() if line.strip(" \t,;")]
    # A spreadsheet may have a title above its column names. Comments there may hold units.
    first = next((index for index, line in enumerate(lines) if _is_heading(line)), 0)
    lines[:first] = [line for line in lines[:first] if line.startswith("#")]
    if all(line.endswith((",", ";")) for line in lines):
        lines = [line[:-1] for line in lines]
    body = next((index for index, line in enumerate(lines) if not line.startswith("#")), 0)
    if re.fullmatch(r"[-+\d.:hdms\s,;\N{MINUS SIGN}]+", lines[body]) and re.search(r"\d", lines[body]):
        # Rows start at once, so only the last comment can name the columns.
        named = body and re.search(r"\bra|alpha", lines[body - 1], re.IGNORECASE)
        bare = "col1" + (re.findall(r"[,;\t]", lines[body]) or [" "])[0] + "col2"
        lines = [lines[body - 1].lstrip("# ") if named else bare, *lines[body:]]
    # Every column stays text, so that a label such as 007 survives.
    options = {"converters": {"*": str}, "fast_reader": False}
    heading = next((line for line in lines if not line.startswith("#")), "")
    if delimiter := next((each for each in "\t;" if each in heading), None):
        options["delimiter"] = delimiter
    try:
        return ascii.read(lines, **options)
    except ascii.InconsistentTableError:  # Formats that declare their types, such as IPAC, keep them.
        return ascii.read(lines)


def _open(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            formats = registry.identify_format("read", Table, str(path), file, [], {})
        with ignoring():
            if formats and formats != ["ascii.csv"]:
                return Table.read(path, format=formats[0])
            # As in `Table.read`, an angle becomes a plain column, whose text is not rounded.
            return Table(_parse_text(path.read_text(encoding="utf-8-sig")))
    except UnicodeError as error:
        raise InputError("it is not UTF-8 text; save it as UTF-8 CSV.") from error
    except OSError as error:
        raise InputError(f"{error.strerror or 'it is damaged'}; check the file.") from error
    except Exception as error:  # Each of Astropy's readers raises its own kinds.
        raise InputError(
            "it is not a table; give one row a position under a line of column names."
        ) from error


def _angle(value: Any, unit: Any, sexagesimal: Any) -> float:
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    try:
        return float(text) * unit.to(units.deg)
    except ValueError:
        with ignoring():
            return float(Angle(text, sexagesimal).deg)


def _degrees(table: Table, name: str, *, is_ra: bool) -> Image:
    column, suffix = table[name], (_RA if is_ra else _DEC).fullmatch(_plain(name))
    stated = (suffix and suffix["unit"]) or ""
    unit = units.hourangle if is_ra and (stated.startswith("h") or column.unit == units.hour) else units.deg
    if column.unit is not None and column.unit.is_equivalent(units.deg):
        unit = column.unit
    sexagesimal = units.hourangle if is_ra and not stated.startswith("deg") else units.deg
    low, high = (-180, 360) if is_ra else (-90, 90)
    values = []
    for row, value in enumerate(column, 1):
        try:
            values.append(_angle(value, unit, sexagesimal))
        except (ValueError, units.UnitsError):
            values.append(np.nan)
        if not low <= values[-1] <= high:
            raise InputError(
                f"row {row} has {name} = {str(value)!r}; write degrees such as 150.125, or sexagesimal."
            )
    return np.array(values)


def _from_table(table: Table) -> Targets:
    plain = {_plain(name): name for name in reversed(table.colnames)}
    label = next((plain[name] for name in _LABELS if name in plain), None)
    names = None if label is None else np.ma.filled(table[label].astype(str), "").view(np.ndarray)
    for column in table.itercols():
        if isinstance(column, SkyCoord):
            return Targets(column.icrs, names)
    found = []
    for exact, pattern in (("ra", _RA), ("dec", _DEC)):
        matching = [name for name in table.colnames if pattern.fullmatch(_plain(name))]
        found += [plain[exact]] if exact in plain else matching[:1]
    if table.colnames == ["col1", "col2"]:
        found = table.colnames
    if len(found) < 2:
        raise InputError(f"its columns are {', '.join(table.colnames[:8])}; name the positions ra and dec.")
    ra, dec = _degrees(table, found[0], is_ra=True), _degrees(table, found[1], is_ra=False)
    if not _MINUTES.isdisjoint(plain) and any((each == np.rint(each)).all() for each in (ra, dec)):
        raise InputError("its sexagesimal parts are separate columns; join them, as in 10:00:24 +02:12:00.")
    return Targets(SkyCoord(ra, dec, unit="deg"), names)


def read_positions(source: Any) -> Targets:
    """Take a `~astropy.coordinates.SkyCoord`, a table, or a file that Astropy reads as one.

    Plain numbers are degrees unless the column says otherwise; sexagesimal right ascension is hours.
    """
    if isinstance(source, SkyCoord):
        return Targets(source.icrs.reshape(-1))
    if isinstance(source, str | os.PathLike):
        with blaming(f"positions file {source}"):
            return _from_table(_open(Path(source)))
    with blaming("positions"):
        try:
            table = Table(source)
        except (TypeError, ValueError) as error:
            raise InputError("give a SkyCoord, or a table with ra and dec columns.") from error
        return _from_table(table)


def read_position(center: Any) -> Targets:
    """Take one `~astropy.coordinates.SkyCoord`, or a right ascension and a declination."""
    if isinstance(center, SkyCoord) and center.size == 1:
        return read_positions(center)
    try:
        ra, dec = center.split() if isinstance(center, str) else center
        return _from_table(Table({"ra": [str(ra)], "dec": [str(dec)]}))
    except (TypeError, ValueError) as error:
        raise UsageError("center must be one position, such as 150.125 2.2 or 10:00:30 +02:12:00.") from error
