"""Small parts of an image, with the PSF and the noise of their surroundings."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError
from ..io.coadd import Coadd
from ..io.coordinates import pixel_arcsec
from ..io.reader import CoaddFile
from ..io.windows import Window, corner, holds, overlap, shape_of, shifted, square, whole, widened
from ..optics.arrays import Image
from ..optics.psf import SURVEY_PIXEL
from .field import Field
from .places import pixel_of, side_pixels
from .sharpening import fields_of

if TYPE_CHECKING:
    from ..io.positions import Targets

log = logging.getLogger(__name__)

# In survey pixels. The surroundings are a cell of a fixed lattice and a margin, so that no part
# depends on which others are asked for, and a brick is measured at most 16 times.
_CELL, _MARGIN = 900, 128


class Regions:
    """Cuts squares of ``size`` out of an image. ``psf`` and ``fwhm`` are as for `superresolve`."""

    def __init__(self, image: Coadd | CoaddFile, size: Any, psf: Any, fwhm: Any) -> None:
        self._image, self._size, self._seeing = image, size, (psf, fwhm)
        zoom = SURVEY_PIXEL / min(pixel_arcsec(image.wcs))
        self._cell = np.divide(image.shape, np.rint(np.divide(image.shape, _CELL * zoom)).clip(1))
        self._margin = side_pixels(size, image.wcs) // 2 + round(_MARGIN * zoom)
        self._last: tuple[Window, Coadd, list[Field]] | None = None

    def held(self, targets: "Targets") -> list[int]:
        """Index the targets that are on the image, in the order that is quickest to cut."""
        positions = targets.pixels(self._image.wcs)
        chosen = np.flatnonzero(holds(whole(self._image.shape), positions))
        return chosen[np.lexsort(((positions[chosen] + 0.5) // self._cell).T)].tolist()

    def _surroundings(self, position: Image) -> tuple[Window, Coadd, list[Field]]:
        cell = shifted(
            whole(tuple(self._cell.astype(int).tolist())), (position + 0.5) // self._cell * self._cell
        )
        window = overlap(widened(cell, self._margin), self._image.shape)[0]
        if self._last is None or self._last[0] != window:
            coadd = self._image.part(window)
            self._last = window, coadd, list(fields_of(coadd, *self._seeing))
        return self._last

    def around(self, target: "Targets") -> tuple[Coadd, Iterator[Field]]:
        """Return the square around one target, and the field of each of its bands."""
        position = pixel_of(target, self._image)
        window, coadd, fields = self._surroundings(position)
        position = (position - corner(window) + 0.5) * np.divide(coadd.shape, shape_of(window)) - 0.5
        part = coadd.part(place := square(position, side_pixels(self._size, coadd.wcs)))
        kept = [(band, field) for band, field in zip(part.planes, fields, strict=True) if band.known.any()]
        if not kept:
            raise InputError("it has no data at this position; choose a covered one.")
        for band in part.planes:
            if not band.known.any():
                log.warning("band %s has no data and is left out", band.name or "?")
        moved = (replace(field, window=shifted(field.window, -corner(place))) for _, field in kept)
        return replace(part, planes=tuple(band for band, _ in kept)), moved
