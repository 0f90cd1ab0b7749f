"""Write catalogues and tables of residuals."""

import io
import os
from pathlib import Path

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits, votable
from astropy.table import Column, Table
from astropy.utils.exceptions import AstropyWarning

from ..errors import OutputError
from ..warning_filters import ignoring
from .atomic import atomic_path
from .headers import ascii_text

FORMAT_VERSION = 1


def _write_fits(table: Table, path: Path) -> None:
    table = table.copy()
    table.meta = {key: ascii_text(v) if isinstance(v, str) else v for key, v in table.meta.items()}
    table.meta["LONGSTRN"] = "OGIP 1.0"
    columns = [column for column in table.itercols() if isinstance(column, Column)]
    for column in columns:
        if column.dtype.kind == "U":
            text = [ascii_text(value) for value in np.ma.filled(column, "")]
            table[column.name] = Column(text, dtype="U", description=column.description)
    table.write(buffer := io.BytesIO(), format="fits")
    hdu = fits.HDUList.fromstring(buffer.getvalue())[1]
    hdu.name = table.meta.get("AFFTABLE", "catalog")
    for column in columns:
        index = hdu.columns.names.index(column.name) + 1
        # Astropy leaves out units that the FITS standard lacks, though it and the survey read nanomaggies.
        if column.unit is not None and f"TUNIT{index}" not in hdu.header:
            hdu.columns[column.name].unit = column.unit.to_string()
        hdu.header[f"TCOMM{index}"] = ascii_text(column.description or "")
    hdu.writeto(path)


def _write_votable(table: Table, path: Path) -> None:
    table = table.copy()
    for name, column in list(table.columns.items()):
        if isinstance(column, SkyCoord):
            table[f"{name}.ra"], table[f"{name}.dec"] = column.icrs.ra, column.icrs.dec
            del table[name]
    document = votable.from_table(table)
    document.resources[0].infos.extend(
        votable.tree.Info(name=key, value=str(value)) for key, value in table.meta.items()
    )
    document.to_xml(str(path))


_WRITERS = {
    **dict.fromkeys((".fits", ".fit"), _write_fits),
    **dict.fromkeys((".vot", ".xml"), _write_votable),
    ".ecsv": lambda table, path: table.write(path, format="ascii.ecsv", overwrite=True),
    ".csv": lambda table, path: table.write(path, format="ascii.csv", overwrite=True),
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

    The file appears completely or not at all. CSV keeps no units, descriptions or metadata.

    Raises
    ------
    OutputError
        If the file exists and ``overwrite`` is not set, or it cannot be written.
    """
    check_table_name(path := Path(path))
    with (
        atomic_path(path, overwrite=overwrite, inputs=input_digests(table)) as partial,
        ignoring(AstropyWarning),  # The nanomaggy is in no standard.
    ):
        _WRITERS[path.suffix.lower()](Table(table), partial)
