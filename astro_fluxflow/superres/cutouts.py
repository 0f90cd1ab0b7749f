"""Cutouts of an image, with the PSF and the noise of their surroundings."""

import threading
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..arrays.out_of_core import View, loaded
from ..arrays.types import Array, Image
from ..arrays.windows import Window, corner, holds, overlap, shape_of, shifted, square, whole, widened
from ..cautions import collecting_cautions
from ..io.cutouts import side_pixels
from ..io.images.coadd import Coadd
from ..io.images.reader import OpenCoadd, with_data
from ..io.output.bands import Flag
from ..io.wcs import pixel_arcsec
from ..optics.psf import SURVEY_PIXEL
from ..psf.seeing import NoSeeingError, no_seeing
from .field import Field, fields_of
from .selection import Selection, select, wanted_band

# In survey pixels. The surroundings are a cell of a fixed lattice and a margin, so that no cutout
# depends on which others are asked for, and a brick is measured at most 16 times.
_CELL = 900
_MARGIN = 128


def _in_cutout(field: Field, box: Window) -> Field:
    """Give a field the coordinates of a cutout, and flag its edge, which cuts sources as any other."""
    inner = widened(shifted(box, -corner(field.window)), -round(float(np.median(field.fwhm)) / SURVEY_PIXEL))

    def flags(window: Window) -> Array:
        bits = field.flags[window]
        near = np.where(bits & Flag.NO_DATA, 0, Flag.EDGE)
        near[overlap(shifted(inner, -corner(window)), bits.shape)[0]] = 0
        return bits | near

    return replace(
        field, window=shifted(field.window, -corner(box)), flags=View(field.flags.shape, np.uint8, flags)
    )


def _measured(
    image: Coadd | OpenCoadd, psf: Any, fwhm: Any, *spans: tuple[int, int]
) -> tuple[Coadd, list[Field]]:
    """Read and measure the window between these first and last rows and columns."""
    with collecting_cautions() as cautions:
        surroundings = image.cutout((slice(*spans[0]), slice(*spans[1])))
        # A band without a PSF is refused only where a cutout needs it.
        fields = fields_of(surroundings, psf, fwhm, assume=True, wanted=wanted_band(image, surroundings))
    return surroundings.with_warnings(cautions), fields


class Cutouts:
    """Cuts squares of ``size`` out of an image, for so many ``threads``.

    ``psf`` and ``fwhm`` are as for `superresolve`.
    """

    def __init__(self, image: Coadd | OpenCoadd, size: Any, psf: Any, fwhm: Any, threads: int = 1) -> None:
        self._image = image
        self._size = size
        zoom = SURVEY_PIXEL / min(pixel_arcsec(image.wcs))
        self._cell = np.divide(image.shape, np.rint(np.divide(image.shape, _CELL * zoom)).clip(1))
        self._margin = side_pixels(size, image.wcs) // 2 + round(_MARGIN * zoom)
        self._measured = lru_cache(threads)(partial(_measured, image, psf, fwhm))
        self._locks: dict[object, threading.Lock] = {}

    def by_cell(self, positions: Image) -> list[list[int]]:
        """Index the (y, x) positions that are on the image, in groups that share their surroundings."""
        cells = defaultdict(list)
        for index in np.flatnonzero(holds(whole(self._image.shape), positions)).tolist():
            row, column = (positions[index] + 0.5) // self._cell
            cells[column, row].append(index)
        return [cells[cell] for cell in sorted(cells)]

    def _cut(self, position: Image, margin: int) -> Selection:
        cell = shifted(
            whole(tuple(self._cell.astype(int).tolist())), (position + 0.5) // self._cell * self._cell
        )
        window = overlap(widened(cell, margin), self._image.shape)[0]
        spans = tuple((span.start, span.stop) for span in window)
        with self._locks.setdefault(spans, threading.Lock()):
            coadd, fields = self._measured(*spans)
        position = (position - corner(window) + 0.5) * np.divide(coadd.shape, shape_of(window)) - 0.5
        box = square(position, side_pixels(self._size, coadd.wcs))
        cutout = coadd.cutout(box)
        wanted = wanted_band(self._image, cutout)
        needed = cutout.planes if wanted is None else [wanted]
        needed = with_data([(band, int(loaded(band.known).sum())) for band in needed], 1)
        kept = []
        own = []
        for band, field in zip(cutout.planes, fields, strict=True):
            is_needed = any(band is each for each in needed)
            if is_needed and field.psf.source == "assumed":
                raise no_seeing(band)
            if is_needed or wanted is not None:
                kept.append(band)
                own.append(_in_cutout(field, box))
        return select(replace(cutout, planes=tuple(kept)), own, wanted)

    def at(self, position: Image) -> Selection:
        """Return the square around a (y, x) position, and the field of each of its bands."""
        try:
            return self._cut(position, self._margin)
        except NoSeeingError:
            return self._cut(position, self._margin + int(1.5 * self._cell.max()))
