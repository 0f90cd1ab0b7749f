"""Write a catalogue as DS9 regions."""

import os
from pathlib import Path

import numpy as np
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import Table

from ..warning_filters import restoring_filters
from .atomic import atomic_path
from .tables import input_digests

# In sigmas of a source's best Gaussian, and in arcsec for a source without a shape.
_EXTENT, _PLAIN_RADIUS = 3, 1.0


@restoring_filters()
def write_regions(catalog: Table, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a table from `measure` as a DS9 region file, in ICRS coordinates.

    Each source is an ellipse of three times its ``size``, labelled with its ``id``. It is yellow if
    it has a flag, and otherwise green.

    Raises
    ------
    OutputError
        If the file exists and ``overwrite`` is not set, or it cannot be written.
    """
    from regions import EllipseSkyRegion, Regions

    ra, dec, e1, e2, size = (
        np.ma.filled(np.ma.array(Table(catalog)[name]), np.nan) for name in ("ra", "dec", "e1", "e2", "size")
    )
    distortion = np.nan_to_num(e1 + 1j * e2)
    stretch = ((1 + abs(distortion)) / (1 - abs(distortion))) ** 0.25
    diameter = 2 * np.where(size > 0, _EXTENT * size, _PLAIN_RADIUS) * units.arcsec
    # Like e1 and e2, a sky region's angle runs from west through north.
    angle = np.angle(distortion, deg=True) / 2 * units.deg
    rows = zip(
        SkyCoord(ra, dec, unit="deg"), diameter * stretch, diameter / stretch, angle, catalog, strict=True
    )
    shapes = [
        EllipseSkyRegion(
            *shape, meta={"text": str(row["id"])}, visual={"edgecolor": "yellow" if row["flags"] else "green"}
        )
        for *shape, row in rows
    ]
    with atomic_path(Path(path), overwrite=overwrite, inputs=input_digests(catalog)) as partial:
        partial.write_text(Regions(shapes).serialize("ds9") if shapes else "# Region file format: DS9\n")
