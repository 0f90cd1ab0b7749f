"""Measure the sky level of an image, and subtract it."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..arrays.masks import grow
from ..arrays.mesh import Mesh, cell_counts, cell_quantiles
from ..arrays.pyramid import bin_pixels
from ..arrays.types import Image, Mask
from ..arrays.windows import Window
from . import coverage
from .noise import Noise, measure_noise


def measure_sky(data: Image, known: Mask, noise: Noise) -> Mesh:
    """Map a floor under the image, which follows the sky but not the galaxies on it.

    The floor is taken off before sharpening and put back after, so its errors lose no flux.
    """
    block = min(4, *data.shape)
    whole = tuple(slice(length - length % block) for length in data.shape)
    total, count = (
        bin_pixels(each[whole], block) for each in (np.where(known, data, 0), known.astype(np.uint8))
    )
    means = np.where(count >= max(count.max() / 2, 1), total / np.maximum(count, 1), np.nan)
    # In blank sky, the outer tenths of the means lie 1.28 of their errors from the level. Sources
    # stretch one tail, and dark artefacts the other.
    low, middle, high = np.nan_to_num(cell_quantiles(means, cell_counts(data.shape), [0.1, 0.5, 0.9]))
    spread = 1.28 * noise.sigma.values / block
    level = np.where(middle - low > high - middle + spread / 2, high - spread, low + spread)
    return Mesh(ndimage.uniform_filter(ndimage.minimum_filter(level, 3), 3), data.shape)


@dataclass(frozen=True, kw_only=True)
class SkySubtracted:
    """What is known of a `Field` before its PSF: the image less its ``sky``, and its noise and faults.

    ``blank`` pixels were never observed.
    ``cores`` and ``halos`` say where unknown pixels hide a bright source, or its outskirts.
    ``shared_cores`` adds those of the other bands, since a star sharpened in only some would change colour.
    """

    window: Window
    data: Image
    sky: Mesh
    noise: Noise
    known: Mask
    blank: Mask
    saturated: Mask
    cores: Mask
    shared_cores: Mask
    halos: Mask

    @property
    def usable(self) -> Mask:
        """The pixels that can show the PSF."""
        return self.known & ~grow(self.saturated, 2)


def subtract_sky(
    window: Window, data: Image, known: Mask, saturated: Mask, invvar: Image | None, other_cores: Mask | None
) -> SkySubtracted:
    """Measure the noise and the sky of a window, and fill its saturated cores. Its images are used up."""
    blank = ~known & (data == 0)
    noise = measure_noise(data, known, invvar)
    floor = measure_sky(data, known, noise)
    floor.applied(np.subtract, data, out=data)
    significance = noise.sigma.applied(np.divide, data)
    under = coverage.light_under_holes(significance, known, blank)
    cores = coverage.hidden_cores(under, known, saturated)
    if cores.any():
        coverage.fill_cores(significance, under, cores, saturated)
        data[cores] = noise.sigma.applied(np.multiply, significance, out=significance)[cores]
    return SkySubtracted(
        window=window,
        data=data,
        sky=floor,
        noise=noise,
        known=known,
        blank=blank,
        saturated=saturated | cores,
        cores=cores,
        shared_cores=cores if other_cores is None else cores | other_cores,
        halos=under > coverage.HALO_LEVEL,
    )
