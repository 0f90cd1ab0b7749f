"""Write catalogues and tables of residuals."""

import io
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits, votable
from astropy.table import Column, QTable, Table
from astropy.utils.exceptions import AstropyWarning
from astropy.utils.masked import Masked

from ...errors import OutputError
from ...warning_filters import ignoring
from ..atomic import atomic_path
from ..fits_files import BLOCK
from ..output.headers import ascii_text

FORMAT_VERSION = 1
# Text that a spreadsheet would run, unless an apostrophe comes first. A signed number is harmless.
_FORMULA = re.compile(r"\s*(?![-+][\d.]+\Z)[-+=@]")
# So many rows of a catalogue stay in the processor's cache while their columns are interleaved.
_ROWS_AT_ONCE = 2048


@cache
def _is_standard(unit: units.UnitBase) -> bool:
    try:
        unit.to_string("fits")
    except ValueError:
        return False
    return True


def _with_known_units(table: Table) -> Table:
    """View a table, and recognise the units that Astropy's FITS reader did not, such as the nanomaggy."""
    table = Table(table, copy=False)
    for column in table.itercols():
        if isinstance(column.info.unit, units.UnrecognizedUnit):
            column.unit = units.Unit(column.unit.name, parse_strict="silent")
    return table


def _for_fits(table: Table) -> QTable:
    # Astropy warns as it reads a TUNIT that the FITS standard lacks, such as the nanomaggy. It keeps a
    # Quantity's unit in comments instead, and reads that back in silence.
    stored = QTable(table, copy=False)
    stored.meta = {key: ascii_text(v) if isinstance(v, str) else v for key, v in table.meta.items()}
    stored.meta["LONGSTRN"] = "OGIP 1.0"
    for name, column in table.columns.items():
        if not isinstance(column, Column):
            continue
        if column.dtype.kind == "U":
            stored[name] = np.array([ascii_text(value) for value in np.ma.filled(column, "").tolist()], str)
        elif column.unit is not None and column.dtype.kind == "f" and np.isnan(column).any():
            # Table.read masks NaN in other columns, but in a Quantity only if it was masked.
            masked = Masked(stored[name], np.isnan(np.ma.filled(column.data, np.nan)))
            stored.replace_column(name, masked, copy=False)
        stored[name].info.description = column.description
    return stored


def _fits_hdu(stored: QTable, table: Table) -> fits.BinTableHDU:
    """Encode rows from `_for_fits`, and describe the columns of their ``table``."""
    buffer = io.BytesIO()
    stored.write(buffer, format="fits")
    hdu = fits.HDUList.fromstring(buffer.getvalue())[1]
    hdu.name = table.meta.get("AFFTABLE", "catalog")
    for name, column in table.columns.items():
        if isinstance(column, Column):
            comment = column.description or ""
            if column.unit is not None and not _is_standard(column.unit):
                comment += f" [{column.unit}]"
            hdu.header[f"TCOMM{hdu.columns.names.index(name) + 1}"] = ascii_text(comment.strip())
    return hdu


def _needs_no_encoding(column: Any) -> bool:
    """Say whether FITS holds a column's values as they are, as it does all those of a catalogue."""
    return type(column) is Column and column.ndim == 1 and column.dtype.char in "Uhilqfd"


def _write_fits(table: Table, path: Path) -> None:
    stored = _for_fits(table)
    if not all(map(_needs_no_encoding, table.itercols())):
        _fits_hdu(stored, table).writeto(path)
        return
    # Astropy would copy the whole table five times, so it is given only the header to make.
    hdu = _fits_hdu(stored[:0], table)
    layout = hdu.columns.dtype.newbyteorder(">")
    hdu.header["NAXIS2"] = len(table)
    columns = [np.asarray(column) for column in stored.itercols()]
    with path.open("wb") as file:
        for header in (fits.PrimaryHDU().header, hdu.header):
            file.write(header.tostring().encode())
        for start in range(0, len(table), _ROWS_AT_ONCE):
            parts = [values[start : start + _ROWS_AT_ONCE] for values in columns]
            file.write(np.rec.fromarrays(parts, layout).tobytes())
        file.write(bytes(-file.tell() % BLOCK))


def _write_votable(table: Table, path: Path) -> None:
    table = table.copy()
    for name, column in list(table.columns.items()):
        if isinstance(column, SkyCoord):
            table[f"{name}.ra"] = column.icrs.ra
            table[f"{name}.dec"] = column.icrs.dec
            del table[name]
    document = votable.from_table(table)
    document.resources[0].infos.extend(
        votable.tree.Info(name=key, value=str(value)) for key, value in table.meta.items()
    )
    document.to_xml(str(path))


def spreadsheet_text(text: str) -> str:
    """Keep a spreadsheet from taking text for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _write_csv(table: Table, path: Path) -> None:
    table = table.copy()
    for name, column in list(table.columns.items()):
        if isinstance(column, Column) and column.dtype.kind in "SU":
            values = ["" if value is np.ma.masked else value for value in column]
            table[name] = np.array([spreadsheet_text(text) for text in values], str)
    table.write(path, format="ascii.csv", overwrite=True)


_WRITERS = {
    **dict.fromkeys((".fits", ".fit"), _write_fits),
    **dict.fromkeys((".vot", ".xml"), _write_votable),
    ".ecsv": lambda table, path: table.write(path, format="ascii.ecsv", overwrite=True),
    ".csv": _write_csv,
}


def check_table_name(path: Path) -> None:
    """Refuse a name whose extension is no table format."""
    if path.suffix.lower() not in _WRITERS:
        raise OutputError(f"{path}: unknown table format; end the name in .fits, .ecsv, .csv or .vot.")


def input_digests(table: Table) -> list[str]:
    """Return the SHA-256 of each file that a table was made from."""
    return [value for key, value in table.meta.items() if key.endswith("HASH")]


def write_table(table: Table, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a table from `measure` or `compare` as FITS, ECSV, CSV or VOTable, by its extension.

    The file appears completely or not at all. CSV keeps no units, descriptions or metadata, and
    puts an apostrophe before text that a spreadsheet would take for a formula.

    Raises
    ------
    OutputError
        If the file exists and ``overwrite`` is not set, or it cannot be written.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> aff.write_table(aff.measure(demo), "demo.ecsv")
    """
    path = Path(path)
    check_table_name(path)
    with (
        atomic_path(path, overwrite=overwrite, inputs=input_digests(table)) as partial,
        ignoring(AstropyWarning),  # The nanomaggy is in no standard.
    ):
        _WRITERS[path.suffix.lower()](_with_known_units(table), partial)
