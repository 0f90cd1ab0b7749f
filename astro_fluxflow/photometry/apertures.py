"""Fluxes in fixed circles on the measured image, with the noise of the input."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import sep

from ..arrays.out_of_core import ImageLike
from ..arrays.parallel import in_threads
from ..arrays.types import Array, Image
from ..arrays.windows import strips
from ..runtime.band_threads import map_bands
from .cutouts import batches, squared_distance
from .model import ImageModel, psf_fractions

_LEAST_COVERAGE = 0.9
# A strip of a brick's image is then much higher than the margins that are read with it.
_STRIP_PIXELS = 1 << 21


def _sums(image: ImageLike, positions: Image, radii: Image) -> Image:
    """Sum an image in circles, as (position, radius). Only a strip of it is in memory at once."""
    sums = np.zeros((len(positions), len(radii)))
    y, x = positions.T
    margin = int(radii.max()) + 2
    nearest_row = y.clip(0, image.shape[0] - 1)

    def add_strip(rows: slice) -> None:
        chosen = (nearest_row >= rows.start) & (nearest_row < rows.stop)
        if chosen.any():
            first = max(rows.start - margin, 0)
            strip = np.require(image[first : rows.stop + margin], np.float32, ["C", "W"])
            for column, radius in enumerate(radii):
                flux, *_ = sep.sum_circle(strip, x[chosen], y[chosen] - first, radius, subpix=0)
                sums[chosen, column] = flux

    list(in_threads(add_strip, strips(image.shape, _STRIP_PIXELS)))
    return sums


def _mean_in_circles(images: Sequence[Array], positions: Image, radius: float) -> Image:
    """Average smooth images over circles with soft edges, taking them as zero beyond their own."""
    means = np.empty((len(images), len(positions)))
    side = 2 * int(radius) + 5
    for cutouts in batches(positions, np.zeros(len(positions)), [side]):
        distance = np.sqrt(squared_distance(*cutouts.offsets(), np.eye(2)[None]))
        circle = (max(radius, 0.5) + 0.5 - distance).clip(0, 1)
        circle /= circle.sum(axis=(1, 2), keepdims=True)
        means[:, cutouts.index] = [(cutouts.cut(image) * circle).sum(axis=(1, 2)) for image in images]
    return means


def _in_band(model: ImageModel, positions: Image, radii: Image, index: int) -> Image:
    """Return one band's (position, flux or error, radius)."""
    zoom = model.frame.zoom
    band = model.frame.bands[index]
    background = model.backgrounds[index]
    weight = model.weight[index]
    variance = background.rms.full()
    variance **= 2
    np.divide(1, weight, out=variance, where=weight > 0)
    maps = variance, band.has_data()
    pixel_variance, coverage = np.stack([_mean_in_circles(maps, positions, each) for each in radii], axis=-1)
    seeing_areas = 1 / (band.psf.stamps**2).sum(axis=(1, 2))
    seeing_area = (zoom > 1) * psf_fractions(band, positions) @ seeing_areas
    area = np.pi * radii**2
    flux = _sums(band.image, (positions + 0.5) * zoom - 0.5, radii * zoom)
    flux -= area * background.level.sample(positions)[:, None]
    error = np.sqrt(pixel_variance * (area + seeing_area[:, None]) + (model.sky_error[index] * area) ** 2)
    return np.where(coverage < _LEAST_COVERAGE, np.nan, [flux, error]).swapaxes(0, 1)


def aperture_fluxes(model: ImageModel, positions: Image, radii: Sequence[float]) -> Image:
    """Return (position, flux or error, band, radius). Radii and (y, x) positions are in survey pixels.

    A sharpened image's circle draws on a patch of input that is larger by the area of the seeing,
    so its error is never less than that of a star's flux. A circle that the data do not
    cover gives NaN.
    """
    bands = len(model.light)
    if not radii:
        return np.empty((len(positions), 2, bands, 0))
    return np.stack(map_bands(partial(_in_band, model, positions, np.array(radii)), range(bands)), axis=2)
