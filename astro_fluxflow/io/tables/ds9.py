"""Read positions from DS9 regions, and write a catalogue as regions."""

import os
from pathlib import Path

import numpy as np
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astropy.utils.exceptions import AstropyUserWarning

from ...errors import InputError
from ...warning_filters import raising, restoring_filters
from ..atomic import atomic_path
from .writer import input_digests

# In sigmas of a source's best Gaussian, and in arcsec for a source without a shape.
_EXTENT = 3
_PLAIN_RADIUS = 1.0
# The parser only warns of a region that it leaves out: it says so, or quotes the region.
_SKIPPED = r"(?s)(?!Found duplicate metadata).*(skipping|: \W*(circle|ellipse|box|annulus|point|text))"


def read_regions(text: str) -> Table:
    """Return the centre of each region, and its text as ``name`` if any has one."""
    from regions import Regions, SkyRegion

    remedy = "save only circles, ellipses, boxes or points, in ICRS or FK5 coordinates"
    try:
        with raising(_SKIPPED):
            shapes = Regions.parse(text, format="ds9")
    except (AstropyUserWarning, TypeError, ValueError) as error:
        raise InputError(f"not every region can be read; {remedy}.") from error
    for number, shape in enumerate(shapes, 1):
        if not isinstance(shape, SkyRegion) or not hasattr(shape, "center"):
            raise InputError(f"region {number} has no centre on the sky; {remedy}.")
    centres = [shape.center.icrs for shape in shapes]
    table = Table({"ra": [each.ra.deg for each in centres], "dec": [each.dec.deg for each in centres]})
    names = [getattr(shape, "text", shape.meta.get("text", "")) for shape in shapes]
    if any(names):
        table["name"] = [str(name) for name in names]
    return table


@restoring_filters()
def write_regions(catalog: Table, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a table from `measure` as a DS9 region file, in ICRS coordinates.

    Each source is an ellipse of three times its ``size``, labelled with its ``id``. It is yellow if
    it has a flag, and otherwise green. A row without a position is left out.

    Raises
    ------
    OutputError
        If the file exists and ``overwrite`` is not set, or it cannot be written.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> aff.write_regions(aff.measure(demo), "demo.reg")
    """
    from regions import EllipseSkyRegion, Regions

    catalog = catalog[np.isfinite(np.ma.filled(Table(catalog)["ra"].data, np.nan))]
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
