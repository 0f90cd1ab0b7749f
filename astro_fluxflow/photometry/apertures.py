"""Fluxes in fixed circles on the measured image, with the noise of the input."""

from collections.abc import Sequence

import numpy as np
from photutils.aperture import CircularAperture, aperture_photometry

from ..arrays.types import Array, Image
from ..io.output.bands import Flag
from .cutouts import batches, squared_distance
from .model import ImageModel, psf_fractions

_LEAST_COVERAGE = 0.9


def _sum(image: Array, positions: Image, radius: float) -> Image:
    if not len(positions):
        return np.zeros(0)
    return np.asarray(
        aperture_photometry(image, CircularAperture(positions[:, ::-1], radius))["aperture_sum"]
    )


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


def aperture_fluxes(model: ImageModel, index: int, positions: Image, radii: Sequence[float]) -> Image:
    """Return one band's (position, flux or error, radius). Radii and positions are in survey pixels.

    A sharpened image's circle draws on a patch of input that is larger by the area of the seeing,
    so its error is never less than that of a star's flux. A circle that the data do not
    cover gives NaN.
    """
    result = np.empty((len(positions), 2, len(radii)))
    if not radii:
        return result
    band = model.frame.bands[index]
    zoom = model.frame.zoom
    background = model.backgrounds[index]
    image = band.image[:, :]
    weight = model.weight[index]
    covered = band.flags & Flag.NO_DATA == 0
    variance = np.divide(1, weight, out=background.rms.full() ** 2, where=weight > 0)
    seeing_area = (zoom > 1) * psf_fractions(band, positions) @ (1 / (band.psf.stamps**2).sum(axis=(1, 2)))
    level = background.level.sample(positions)
    for column, radius in enumerate(radii):
        area = np.pi * radius**2
        flux = _sum(image, (positions + 0.5) * zoom - 0.5, radius * zoom) - area * level
        pixel_variance, coverage = _mean_in_circles([variance, covered], positions, radius)
        error = np.sqrt(pixel_variance * (area + seeing_area) + (model.sky_error[index] * area) ** 2)
        result[..., column] = np.where(coverage < _LEAST_COVERAGE, np.nan, [flux, error]).T
    return result
