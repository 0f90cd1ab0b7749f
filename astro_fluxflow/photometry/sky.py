"""The sky level under the sources, and the smooth noise level."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..io.product import ProductBand
from ..optics.arrays import Array, Image
from ..optics.coverage import grow
from ..optics.mesh import Mesh, cell_counts, cell_quantiles
from ..optics.pyramid import bin_pixels

_BLOCK = 4
# In units of the noise of one pixel: smoothed light above this belongs to a source.
_LIT = 0.3
# In pixels: the sigma of the average that gives the sky.
_SKY_SCALE = 80


@dataclass(frozen=True)
class Sky:
    """The sky's level and the noise of a survey pixel."""

    level: Mesh
    sigma: Mesh


def measure_sky(band: ProductBand) -> Sky:
    """Average the pixels that hold no source, so that no galaxy's outskirts count as sky.

    A field that its sources fill has no sky to measure. It is taken as already subtracted,
    unless its darkest part is far from zero.
    """
    shape, known = band.observed.shape, band.invvar > 0
    cells = cell_counts(shape)
    sigma = cell_quantiles(np.where(known, band.invvar, np.nan), cells, 0.5) ** -0.5
    padding = [(0, -length % _BLOCK) for length in shape]
    total, count = (
        bin_pixels(np.pad(each, padding), _BLOCK) for each in (band.observed * known, known * np.uint8(1))
    )
    covered = count > 0
    weight = count.astype(np.float32)
    smooth = ndimage.gaussian_filter(total, 1) / ndimage.gaussian_filter(weight, 1).clip(1e-3)
    medians = cell_quantiles(np.where(covered, smooth, np.nan), cells, 0.5)
    level = ndimage.uniform_filter(ndimage.minimum_filter(medians, 3), 3)
    threshold = _LIT * Mesh(sigma, total.shape).full()
    edges = [
        np.linspace(0, length, n, endpoint=False).astype(int)
        for length, n in zip(total.shape, cells, strict=True)
    ]

    def spread(values: Array) -> Image:
        sums = np.add.reduceat(np.add.reduceat(values, edges[0], 0), edges[1], 1, float)
        return ndimage.gaussian_filter(sums, _SKY_SCALE * np.divide(cells, shape), mode="nearest")

    for _ in range(2):
        excess = smooth - Mesh(level, total.shape).full()
        blank = covered & ~grow(excess > threshold, 2) & ~grow(excess < -3 * threshold, 2)
        if np.count_nonzero(blank) < 0.4 * np.count_nonzero(covered) and abs(level).min() < 2 * sigma.min():
            level = np.zeros(cells)
            break
        # The previous level, or the whole field's, stands in where no blank sky is near.
        overall = total[blank].sum(dtype=float) / weight[blank].sum() if blank.any() else level
        level = (spread(total * blank) + 30 * overall) / (spread(weight * blank) + 30)
    return Sky(Mesh(level, shape), Mesh(sigma, shape))
