"""Fluxes in fixed circles on the measured image, with the noise of the input."""

from collections.abc import Sequence

import numpy as np
from photutils.aperture import CircularAperture

from ..arrays.types import Array, Image
from ..io.output.bands import Flag
from .cutouts import batches, squared_distance
from .frame import Frame
from .model import ImageModel, psf_fractions

_LEAST_COVERAGE = 0.9
_STRIP = 512


def _sums(frame: Frame, positions: Image, radii: Sequence[float]) -> Image:
    """Sum the images in circles, as (position, band, radius). Only a strip of them is in memory at once."""
    zoom = frame.zoom
    sums = np.zeros((len(positions), len(frame.bands), len(radii)))
    height, width = frame.bands[0].image.shape
    y, x = ((positions + 0.5) * zoom - 0.5).T
    margin = int(max(radii) * zoom) + 2
    strip_of = y.clip(0, height - 1) // _STRIP
    for number in np.unique(strip_of).astype(int).tolist():
        rows = slice(max(number * _STRIP - margin, 0), min((number + 1) * _STRIP + margin, height))
        strip = np.stack([band.image[rows, :] for band in frame.bands])
        chosen = np.flatnonzero(strip_of == number)
        for column, radius in enumerate(radii):
            circles = CircularAperture(np.transpose([x[chosen], y[chosen] - rows.start]), radius * zoom)
            for index, mask in zip(chosen, circles.to_mask(), strict=True):
                in_strip, in_mask = mask.get_overlap_slices((strip.shape[1], width))
                if in_strip is not None:
                    sums[index, :, column] = np.einsum("byx,yx->b", strip[:, *in_strip], mask.data[in_mask])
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


def aperture_fluxes(model: ImageModel, positions: Image, radii: Sequence[float]) -> Image:
    """Return (position, flux or error, band, radius). Radii and (y, x) positions are in survey pixels.

    A sharpened image's circle draws on a patch of input that is larger by the area of the seeing,
    so its error is never less than that of a star's flux. A circle that the data do not
    cover gives NaN.
    """
    frame = model.frame
    result = np.empty((len(positions), 2, len(frame.bands), len(radii)))
    if not radii:
        return result
    sums = _sums(frame, positions, radii)
    for index, (band, background) in enumerate(zip(frame.bands, model.backgrounds, strict=True)):
        weight = model.weight[index]
        covered = band.flags & Flag.NO_DATA == 0
        variance = np.divide(1, weight, out=background.rms.full() ** 2, where=weight > 0)
        seeing_areas = 1 / (band.psf.stamps**2).sum(axis=(1, 2))
        seeing_area = (frame.zoom > 1) * psf_fractions(band, positions) @ seeing_areas
        level = background.level.sample(positions)
        for column, radius in enumerate(radii):
            area = np.pi * radius**2
            flux = sums[:, index, column] - area * level
            pixel_variance, coverage = _mean_in_circles([variance, covered], positions, radius)
            error = np.sqrt(pixel_variance * (area + seeing_area) + (model.sky_error[index] * area) ** 2)
            result[:, :, index, column] = np.where(coverage < _LEAST_COVERAGE, np.nan, [flux, error]).T
    return result
