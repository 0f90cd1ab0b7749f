"""Which columns of a table hold its sky positions, and in what unit and frame."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from astropy import units
from astropy.coordinates import Angle, SkyCoord
from astropy.table import Column, Table

from ...arrays.types import Image
from ...errors import InputError, UsageError, argument

#: The user's choice of the RA and Dec columns, by name or by number from 1.
Choice = tuple[str, str] | None

# These patterns match `plain` text.
_UNITS = {
    "deg": "deg(?:ree)?s?",
    "rad": "rad(?:ian)?s?",
    "hms": "hms|hhmmss+",
    "dms": "dms|ddmmss+",
    "hourangle": "hourangle|h(?:ou)?rs?|h",
}
_UNIT = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _UNITS.items())
_QUALIFIERS = f"(?:[bj]?(?:1950|2000)0?|icrs|fk5|mean|obj|targ|decimal|in|{_UNIT})*"
# HSC puts the band first, and Rubin "coord".
_PREFIX = "(?P<prefix>target|obj|s|coords?|sky(?:coord|centroid)?|[ugrizy]|)"
_RA = re.compile(f"{_PREFIX}(?:ra|rightascension|alpha(?:win)?|xw(?:inw)?orld){_QUALIFIERS}")
_DEC = re.compile(f"{_PREFIX}(?:de|decl?|declination|delta(?:win)?|yw(?:inw)?orld){_QUALIFIERS}")
_MINUTES = re.compile("(ra|dec?)(m|min|arcmin)")
_BLANK = re.compile("|nan?|null|none|nodata")

# The parts of a position in a journal's table, and how many of each make an hour or a degree.
_RA_PARTS = {"RAh": 1, "RAm": 60, "RAdm": 600, "RAs": 3600, "RAds": 36000}
_DEC_PARTS = {"DEd": 1, "DEm": 60, "DEdm": 600, "DEs": 3600, "DEds": 36000}
_DEC_SIGN = "DE-"
# Minus signs as they are typeset, and a decimal comma. No angle has a thousands separator.
_SPELLING = str.maketrans("\N{MINUS SIGN}\N{EN DASH},", "--.", "${}")


def plain(text: str) -> str:
    """Spell a name in lower case and without punctuation."""
    return re.sub(r"[\W_]", "", text).lower()


def checked_choice(columns: Any) -> Choice:
    """Take two columns, as a pair or as ``RA,DEC``."""
    if columns is None:
        return None
    parts = columns.split(",") if isinstance(columns, str) else np.ravel(columns)
    names = [str(part).strip() for part in parts]
    if len(names) != 2 or names[0] == names[1] or not all(names):
        raise UsageError(
            f"{argument('columns')} must be two names or numbers, as RA,DEC or 2,3, not {columns!r}."
        )
    return names[0], names[1]


def _chosen_pair(names: Sequence[str], choice: tuple[str, str]) -> tuple[int, int] | None:
    for spell in (str, plain):
        spelt = [spell(name) for name in names]
        if all(spell(each) in spelt for each in choice):
            return spelt.index(spell(choice[0])), spelt.index(spell(choice[1]))
    if all(each.isdecimal() and 1 <= int(each) <= len(names) for each in choice):
        return int(choice[0]) - 1, int(choice[1]) - 1
    return None


def _candidates(names: Sequence[str], axis: re.Pattern[str]) -> dict[tuple[bool, bool, str], int]:
    """Index the column that best gives an axis for each frame and prefix, under keys that sort best first."""
    found: dict[tuple[bool, bool, str], int] = {}
    for index, name in enumerate(map(plain, names)):
        match = axis.fullmatch(name)
        if match:
            key = "1950" in name, "world" in name, match["prefix"]
            if key not in found or name in ("ra", "dec"):
                found[key] = index
    return found


def find_pair(names: Sequence[str], choice: Choice) -> tuple[int, int] | None:
    """Index the RA and Dec columns, if ``names`` has both."""
    if choice:
        return _chosen_pair(names, choice)
    ra = _candidates(names, _RA)
    dec = _candidates(names, _DEC)
    shared = ra.keys() & dec.keys()
    if not shared:
        return None
    best = min(shared, key=lambda key: (key[:2], key[2] != "", len(key[2]) == 1, ra[key]))
    return ra[best], dec[best]


def required_pair(names: Sequence[str], choice: Choice) -> tuple[int, int]:
    """Index the RA and Dec columns. Two columns without names are taken in that order."""
    pair = (0, 1) if not choice and list(names) == ["col1", "col2"] else find_pair(names, choice)
    if pair is None:
        wanted = " and ".join(choice) if choice else "ra and dec"
        listed = ", ".join(names[:12]) + ", ..." * (len(names) > 12)
        raise InputError(
            f"its columns are {listed}, without {wanted}; choose two with {argument('columns', 'RA,DEC')}."
        )
    ra, dec = (names[index] for index in pair)
    if _DEC.fullmatch(plain(ra)) or _RA.fullmatch(plain(dec)):
        raise InputError(f"{ra},{dec} swaps the axes; give {argument('columns')} the right ascension first.")
    return pair


def position_columns(table: Table, choice: Choice) -> tuple[Column, Column]:
    """Return the RA and Dec columns, or refuse a table that leaves them in doubt."""
    ra, dec = (table.columns[index] for index in required_pair(table.colnames, choice))
    for column in (ra, dec):
        if column.ndim != 1:
            raise InputError(f"{column.name} holds several values a row; give one position a row.")
        stem = column.name.lower().rstrip("_")
        twins = [name for name in table.colnames if name != column.name and name.lower().rstrip("_") == stem]
        if not choice and any(texts(table[name]) != texts(column) for name in twins):
            raise InputError(
                f"several columns are named {stem}; choose by number with {argument('columns', 'RA,DEC')}."
            )
    return ra, dec


def texts(column: Column) -> list[str]:
    """Return a column's values as text, which is empty where they are masked."""
    # A list of strings is several times as quick to go through as their column.
    values = np.ma.filled(column, "").tolist() if column.dtype.kind == "U" else column
    return ["" if value is np.ma.masked else str(value).strip() for value in values]


def is_blank(text: str) -> bool:
    """Say whether a cell is empty, or spells a missing value."""
    return bool(_BLANK.fullmatch(plain(text)))


def is_subheading(ra: str, dec: str) -> bool:
    """Say whether the cells under the two names are units, an equinox or a rule, and so no position."""
    if "---" in ra and "---" in dec:
        return True
    words = [plain(ra), plain(dec)]
    return any(words) and all(re.fullmatch(_QUALIFIERS, word) and not word.isdecimal() for word in words)


def _stated_unit(column: Column, subheading: str) -> Any:
    """Return the key of `_UNITS` or the Astropy unit that a column states, or else `None`."""
    if column.unit is not None and column.unit.is_equivalent(units.deg):
        return column.unit
    own = plain(str(column.unit or ""))
    if own and not re.fullmatch(_QUALIFIERS, own):
        raise InputError(f"{column.name} is in {column.unit}, which is no angle; give it in degrees.")
    name = plain(column.name)
    last_word = plain(re.split(r"[\s_(\[]", column.name)[-1])
    matches = [re.fullmatch(_QUALIFIERS, text) for text in (own, plain(subheading))]
    matches.append(_RA.fullmatch(name) or _DEC.fullmatch(name) or re.fullmatch(_UNIT, last_word))
    return next((unit for match in matches if match for unit in _UNITS if match[unit]), None)


def _angle(text: str, unit: Any, *, is_ra: bool) -> float:
    """Convert one cell to degrees, or raise a `ValueError`."""
    # A spreadsheet's apostrophe marks a cell as text.
    text = " ".join(text.translate(_SPELLING).lstrip("'").split())
    try:
        number = float(text)
    except ValueError:
        sexagesimal = units.hourangle if is_ra and unit not in ("deg", "dms") else units.deg
        if text.startswith(("+", "-")) if is_ra else "h" in text:
            raise ValueError("it belongs to the other axis") from None
        return float(Angle(text, sexagesimal).deg)
    if unit in ("hms", "dms"):
        raise ValueError("the column is sexagesimal")
    return number * units.Unit(unit or "deg").to(units.deg)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _numbers(column: Column) -> Image:
    """Return the cells that are plain numbers, with NaN for the others."""
    if column.dtype.kind in "fiu":
        return np.ma.filled(column.data.astype(float), np.nan)
    return np.array([_number(text) for text in texts(column)])


def _degrees(column: Column, subheading: str, *, is_ra: bool) -> Image:
    """Return a column in degrees, with NaN for a blank."""
    unit = _stated_unit(column, subheading)
    low, high = (-180, 360) if is_ra else (-90, 90)
    values = np.full(len(column), np.nan)
    if unit not in ("hms", "dms"):
        values = _numbers(column) * units.Unit(unit or "deg").to(units.deg)
    others = np.flatnonzero(np.isnan(values))
    for row, text in zip(others.tolist(), texts(column[others]), strict=True):
        try:
            values[row] = np.nan if is_blank(text) else _angle(text, unit, is_ra=is_ra)
        except (ValueError, units.UnitsError):
            values[row] = np.inf
    for row in np.flatnonzero((values < low) | (values > high)).tolist():
        wanted = "a right ascension" if is_ra else "a declination"
        raise InputError(
            f"row {row + 1} has {column.name} = {str(column[row])!r}, which is not {wanted} in "
            f"{unit or 'degrees or sexagesimal'}; correct it, or leave it blank."
        )
    return values


def _frame(ra: Column, subheading: str, equinox: Any) -> str:
    if plain(ra.name) in ("l", "glon"):
        return "galactic"
    for words in (ra.name, subheading, ra.description, equinox):
        stated = re.search("1950|2000|icrs", plain(str(words)))
        if stated:
            return "fk4" if stated[0] == "1950" else "icrs"
    return "icrs"


def _equinox(table: Table) -> Any:
    """Return the equinox that an observing list gives in a column, or else that of the table's cards."""
    column = next((table[name] for name in table.colnames if plain(name) == "equinox"), None)
    if column is None:
        return table.meta.get("EQUINOX")
    is_old = {"1950" in text for text in texts(column) if text}
    if len(is_old) > 1:
        raise InputError(f"its {column.name} column mixes B1950 with others; convert all rows to J2000.")
    return 1950 if any(is_old) else None


def _sum_of_parts(table: Table, parts: dict[str, int]) -> Image:
    """Add up sexagesimal parts. Only the first is needed: some rows have no seconds."""
    present = [name for name in parts if name in table.columns]
    try:
        values = np.array(
            [[float(text or "nan") / parts[name] for text in texts(table[name])] for name in present]
        )
    except ValueError as error:
        raise InputError(f"{', '.join(present)} must be numbers; correct them.") from error
    return values[0] + np.nansum(values[1:], axis=0)


def with_parts_joined(table: Table) -> Table:
    """Replace the sexagesimal parts of a journal's table by two columns in degrees."""
    if not {"RAh", "RAm", _DEC_SIGN, "DEd"} <= set(table.colnames):
        return table
    parts = {*_RA_PARTS, *_DEC_PARTS, _DEC_SIGN}
    joined = Table({name: table[name] for name in table.colnames if name not in parts}, meta=table.meta)
    sign = np.where([text.translate(_SPELLING) == "-" for text in texts(table[_DEC_SIGN])], -1, 1)
    ra = Column(15 * _sum_of_parts(table, _RA_PARTS), description=table["RAh"].description)
    joined.add_columns([ra, sign * _sum_of_parts(table, _DEC_PARTS)], names=["RA in deg", "DE in deg"])
    return joined


def sky_of(table: Table, choice: Choice) -> SkyCoord:
    """Return the ICRS position of each row under any subheadings. It is NaN if either cell is blank."""
    ra, dec = position_columns(table, choice)
    start = next(
        (row for row in range(len(table)) if not is_subheading(str(ra[row]), str(dec[row]))), len(table)
    )
    under_ra = " ".join(texts(ra[:start]))
    longitude = _degrees(ra[start:], under_ra, is_ra=True)
    latitude = _degrees(dec[start:], " ".join(texts(dec[:start])), is_ra=False)
    blank = np.isnan(longitude + latitude)
    whole = any((values[~blank] % 1 == 0).all() for values in (longitude, latitude)) and not blank.all()
    if whole and any(_MINUTES.fullmatch(plain(name)) for name in table.colnames):
        raise InputError("its sexagesimal parts are separate columns; join them, as in 10:00:24 +02:12:00.")
    longitude[blank] = np.nan
    latitude[blank] = np.nan
    frame = _frame(ra, under_ra, _equinox(table[start:]))
    return SkyCoord(longitude, latitude, unit="deg", frame=frame).icrs
