"""The columns that catalogues and residual tables are made of."""

from importlib.metadata import version
from numbers import Real
from typing import Any

import numpy as np
from astropy import units
from astropy.table import QTable
from astropy.wcs import WCS

from ..arrays.types import Array, Image
from ..errors import InputError, argument
from ..io.images.calibration import NANOMAGGY, ZERO_POINT
from ..io.tables.writer import FORMAT_VERSION

#: The paper's mass-to-light ratio.
MASS_TO_LIGHT = 3.0
#: The columns without a suffix are of the first of these bands that is present.
MAIN_BANDS = "irzg"
#: The residual columns, and the stem of their ``MEAN`` and ``MED`` keys in the table's metadata.
SUMMARIES = {"delta_mag": "DMAG", "delta_mass": "DMAS", "delta_shear": "DGAM"}


def new_table(kind: str, **meta: Any) -> QTable:
    """Start a table that says what it is and what made it."""
    creator = f"astro-fluxflow {version('astro-fluxflow')}"
    return QTable(meta={"AFFTABLE": kind, "TABLEFMT": FORMAT_VERSION, "CREATOR": creator, **meta})


def add(table: QTable, name: str, values: Array, unit: Any, description: str) -> None:
    """Append a described column."""
    table[name] = values if unit is None else units.Quantity(values, unit)
    table[name].info.description = description


def flux_unit(name: str | None) -> Any:
    """Return an image's unit, if Astropy knows it."""
    unit = units.Unit(name or "", parse_strict="silent")
    return unit if name and not isinstance(unit, units.UnrecognizedUnit) else None


def magnitudes(flux: Image, unit: str | None = NANOMAGGY) -> Image:
    """Return AB magnitudes, which are NaN for a flux that is not positive or not calibrated."""
    return ZERO_POINT - 2.5 * np.log10(np.where((flux > 0) & (unit == NANOMAGGY), flux, np.nan))


def add_positions(table: QTable, wcs: WCS, position: Image, zoom: Array = 1) -> None:
    """Add ``id``, ``ra``, ``dec``, and ``x`` and ``y`` on a grid ``zoom`` (y, x) times finer than ``wcs``."""
    sky = wcs.pixel_to_world(*position.T[::-1]).icrs
    y, x = ((position + 0.5) * zoom - 0.5).T
    add(table, "id", np.arange(1, len(position) + 1, dtype=np.int32), None, "Row number, from 1")
    add(table, "ra", sky.ra.deg, units.deg, "Right ascension (ICRS)")
    add(table, "dec", sky.dec.deg, units.deg, "Declination (ICRS)")
    add(table, "x", x, units.pix, "Column in the measured file, from 0")
    add(table, "y", y, units.pix, "Row in the measured file, from 0")


def summary_of(table: QTable) -> dict[str, dict[str, float]]:
    """Return the mean and the median size of each residual that a table has."""
    stems = ((name, stem) for name, stem in SUMMARIES.items() if f"{stem}MEAN" in table.meta)
    return {
        name: {"mean": table.meta[f"{stem}MEAN"], "median": table.meta[f"{stem}MED"]} for name, stem in stems
    }


def checked_ratio(mass_to_light: float) -> float:
    """Refuse a mass-to-light ratio that is not a positive number."""
    if not isinstance(mass_to_light, Real) or not 0 < mass_to_light < np.inf:
        raise InputError(f"{argument('mass_to_light')} must be a positive number, not {mass_to_light!r}.")
    return float(mass_to_light)
