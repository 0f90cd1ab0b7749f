"""Give back the exact zeros that fpack's default dithering turns into faint noise."""

from typing import Any

import numpy as np
from astropy.io import fits
from scipy import ndimage

from ..optics.arrays import Array, Shape
from .windows import Window

_SUBTRACTIVE_DITHER_1 = 1


def zero_areas(zero: Array) -> Array:
    """Keep the pixels of a mask that form blocks or long lines, as noise does not."""
    return np.logical_or.reduce([ndimage.grey_opening(zero, size) for size in ((3, 3), (1, 11), (11, 1))])


def with_zeros(hdu: Any, index: Shape, window: Window, values: Array) -> Array:
    """Zero the areas of a window of plane ``index`` that lie within half a quantisation step of zero."""
    if not isinstance(hdu, fits.CompImageHDU) or hdu.quantize_method != _SUBTRACTIVE_DITHER_1:
        return values
    if (table := hdu.compressed_data) is None or "ZSCALE" not in table.names:
        return values
    tile = np.array(hdu.tile_shape)
    steps = np.asarray(table["ZSCALE"], np.float32).reshape(-(-np.array(hdu.shape) // tile))
    rows, columns = (
        np.arange(span.start, span.stop) // side for span, side in zip(window, tile[-2:], strict=True)
    )
    limit = 0.501 * steps[tuple(np.array(index, int) // tile[:-2])][rows][:, columns]
    return np.where(zero_areas(abs(values) <= limit), 0, values)
