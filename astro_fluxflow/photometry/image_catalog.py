"""One image's catalogue, stored with what is needed to merge it with those of other images."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import QTable, Table
from astropy.wcs import WCS
from numpy.lib import recfunctions
from scipy import ndimage

from ..arrays.types import Array, Image
from ..arrays.windows import holds, strips, whole
from ..io.atomic import atomic_path
from ..io.output.bands import Flag
from ..io.tables.positions import Targets
from ..io.wcs import pixel_arcsec, wcs_cards, wcs_from_header
from .frame import Frame

# The side of a cell of the maps of margin and depth, in survey pixels: about an arcsec.
_CELL = 4
# In cells: wide enough to see past the weightless core of a saturated star.
_DEPTH_FILTER = 5


def _sampled(image: Any) -> Array:
    """Take a pixel from each cell, a strip at a time."""
    return np.concatenate(
        [image[rows][-rows.start % _CELL :: _CELL, ::_CELL].copy() for rows in strips(image.shape)]
    )


def _margin_map(frame: Frame) -> Image:
    has_data = np.logical_or.reduce([_sampled(band.flags) & Flag.NO_DATA == 0 for band in frame.bands])
    cell = np.multiply(pixel_arcsec(frame.wcs), _CELL)
    return ndimage.distance_transform_edt(np.pad(has_data, 1), cell)[1:-1, 1:-1].astype(np.float32)


def _depth_map(frame: Frame) -> Image:
    """Map the S/N of a point source of unit flux in all bands together."""
    weight = sum(_sampled(band.invvar) * np.sum(band.psf.stamps[0] ** 2) for band in frame.bands)
    return np.sqrt(ndimage.maximum_filter(weight, _DEPTH_FILTER))


def _values_at(cells: Image, wcs: WCS, ra: Array, dec: Array) -> Image:
    """Read a map at sky positions. It is 0 off the map."""
    wcs.array_shape = cells.shape
    pixels = Targets(SkyCoord(ra, dec, unit="deg")).pixels(wcs)
    inside = holds(whole(cells.shape), pixels)
    values = np.zeros(len(pixels))
    values[inside] = ndimage.map_coordinates(cells, pixels[inside].T, order=1, mode="nearest")
    return values


def write_image_catalog(
    table: QTable, frame: Frame, path: Path, cards: Mapping[str, str], *, overwrite: bool
) -> Table:
    """Store the rows that have data, with their ``margin`` and ``depth``, and return them."""
    columns = {
        name: (str(column.info.unit or ""), column.info.description) for name, column in table.columns.items()
    }
    names = [band.name or (str(index) if frame.is_cube else "") for index, band in enumerate(frame.bands)]
    facts = {"bands": names, "is_cube": frame.is_cube, "unit": frame.unit, "meta": table.meta}
    height, width = frame.survey_shape
    corners = frame.wcs.pixel_to_world([-1, -1, width, width], [-1, height, -1, height]).icrs
    text = json.dumps({**facts, "columns": columns, "corners": corners.cartesian.xyz.value.T.tolist()})

    # The targets' names need not be ASCII, and their list still has them.
    rows = Table(table[[name for name in columns if name != "name"]])[np.isfinite(table["snr_observed"])]
    header = wcs_cards(frame.wcs, (1 / _CELL, 1 / _CELL))
    margins = _margin_map(frame)
    for name, cells in {"margin": margins, "depth": _depth_map(frame)}.items():
        rows[name] = _values_at(cells, wcs_from_header(header), rows["ra"].value, rows["dec"].value)
    header.update(cards, NEXTEND=2)
    hdus = [
        fits.PrimaryHDU(margins, header),
        fits.BinTableHDU(rows.as_array(), name="ROWS"),
        fits.ImageHDU(np.frombuffer(text.encode(), np.uint8), name="FACTS"),
    ]
    with atomic_path(path, overwrite=overwrite) as partial:
        fits.HDUList(hdus).writeto(partial)
    return rows


@dataclass(frozen=True, kw_only=True)
class ImageCatalog:
    """The stored catalogue of the image ``name``. Its rows stay at ``path`` until they are needed.

    ``columns`` has the unit and the description of each. ``unit`` is that of the image, and ``corners``
    are unit vectors.
    """

    name: str
    path: Path
    bands: list[str]
    is_cube: bool
    unit: str | None
    meta: dict[str, Any]
    columns: dict[str, tuple[str, str]]
    corners: list[list[float]]

    @classmethod
    def read(cls, path: Path, name: str) -> "ImageCatalog":
        """Open a file from `write_image_catalog`."""
        return cls(name=name, path=path, **json.loads(fits.getdata(path, "FACTS", memmap=False).tobytes()))

    def rows(self) -> Array:
        """Read the rows. ``margin`` is the distance to the end of the data, in arcsec."""
        rows = np.asarray(fits.getdata(self.path, "ROWS", memmap=False))
        return recfunctions.require_fields(rows, rows.dtype.newbyteorder("="))

    def margins(self, ra: Array, dec: Array) -> Image:
        """Return how far inside the data some positions are, in arcsec."""
        cells, header = fits.getdata(self.path, header=True, memmap=False)
        return _values_at(cells, wcs_from_header(header), ra, dec)

    def column_of(self, name: str, band: str) -> str | None:
        """Name the column that holds a quantity, such as ``flux``, in a band."""
        if band not in self.bands:
            return None
        return f"{name}_{band}" if self.is_cube else name
