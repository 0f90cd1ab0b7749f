"""Choose the reader of a user's table by the file's extension or by how it starts."""

import io
import re
from pathlib import Path
from typing import Any

from astropy.io import ascii, fits, registry, votable
from astropy.table import Table
from astropy.utils.data import get_readable_fileobj

from ...errors import InputError
from .delimited import read_delimited
from .ds9 import read_regions
from .sky_columns import Choice

#: Astropy's text formats, and a pattern that shows each.
_TEXT_FORMATS = {
    "ecsv": r"\A# %ECSV",
    "sextractor": r"\A#\s+1 [A-Z][A-Z_0-9]+\b.*\n#\s+\d+ [A-Z]",
    "cds": r"(?i)^ *Byte-by-byte Description",
    "aastex": r"^[ \t]*\\startdata",
    "latex": r"^[ \t]*\\begin\{tabular\}",
    "html": r"(?i)\A\s*<(!doctype html|html|table)",
    "ipac": r"\A(\\.*\n| *\n)*\|.*\n([^|\n]|\|.*\b(double|real|float|char|d|r)\b)",
    "rdb": r"\A(#.*\n)*.*\n\d*[NS](\t\d*[NS])+$",
    "rst": r"\A=+( +=+)+ *$",
    "fixed_width_two_line": r"\A(#.*\n)*.*\n *-+( +-+)+ *$",
}
# These formats do not declare the types of their columns. Read as text, a name such as 007 survives.
_UNTYPED = ("aastex", "latex", "html", "rst", "fixed_width_two_line")
# What is a comment in the formats whose readers would also take a row named #1 for one.
_COMMENTS = {
    "ecsv": r"#(?=[\s#]|$)",
    "rdb": r"#\s|#[^\t]*$",
    "rst": r"#\s",
    "fixed_width_two_line": r"#\s",
}
_DS9 = r"\A# Region file format"


def _read_text(path: Path, text: str, choice: Choice) -> Table:
    if path.suffix.lower() == ".reg" or re.match(_DS9, text):
        return read_regions(text)
    kind = next((name for name, pattern in _TEXT_FORMATS.items() if re.search(pattern, text, re.M)), None)
    if kind is None:
        return read_delimited(text, choice)
    options: dict[str, Any] = {"converters": {"*": str}} if kind in _UNTYPED else {}
    if kind in _COMMENTS:
        options["comment"] = _COMMENTS[kind]
    return ascii.read(text.rstrip("\n").split("\n"), format=kind, guess=False, **options)


def _read(path: Path, choice: Choice) -> list[Table]:
    with path.open("rb") as packed, get_readable_fileobj(packed, encoding="binary") as file:
        kinds = registry.identify_format("read", Table, None, file, [], {})
        if "fits" in kinds:
            with fits.open(io.BytesIO(file.read())) as hdus:
                return [Table.read(hdu) for hdu in hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        if "votable" in kinds:
            return [each.to_table(use_names_over_ids=True) for each in votable.parse(file).iter_tables()]
        if kinds:
            return [Table.read(path, format=kinds[0])]
        return [_read_text(path, io.TextIOWrapper(io.BytesIO(file.read()), "utf-8-sig").read(), choice)]


def read_tables(path: Path, choice: Choice) -> list[Table]:
    """Return each table in a file, which may be compressed."""
    try:
        return _read(path, choice)
    except (InputError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError("it is not UTF-8 text; save it as UTF-8 CSV.") from error
    except OSError as error:
        raise InputError(f"{error.strerror or 'it is damaged'}; check the file.") from error
    except Exception as error:  # Each of Astropy's readers raises its own kinds.
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"it cannot be read as a table ({reason}); save it as CSV.") from error
