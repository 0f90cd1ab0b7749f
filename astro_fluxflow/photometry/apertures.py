"""Fluxes in fixed circles on the measured image, with the noise of the input."""

from collections.abc import Sequence

import numpy as np
from photutils.aperture import CircularAperture, aperture_photometry

from ..arrays.types import Array, Image
from ..arrays.windows import cut
from ..io.output.bands import Flag
from .scene import Scene
from .sources import Sources, Stamps

_LEAST_COVERAGE = 0.9


def _sum(image: Array, xy: Image, radius: float) -> Image:
    if not len(xy):
        return np.zeros(0)
    return np.asarray(aperture_photometry(image, CircularAperture(xy, radius))["aperture_sum"])


def aperture_fluxes(scene: Scene, zoom: int, positions: Image, radii: Sequence[float]) -> Image:
    """Return fluxes and errors, a row for each radius. Radii and (y, x) positions are in survey pixels.

    A sharpened image's circle draws on a patch of input that is larger by the area of the seeing,
    so its error is never less than that of a star's flux. A circle that the data do not
    cover gives NaN.
    """
    band, result = scene.band, np.zeros((2, len(radii), len(positions)))
    xy, covered = positions[:, ::-1], band.flags & Flag.NO_DATA == 0
    variance = np.divide(1, band.invvar, out=scene.sky.sigma.full() ** 2, where=band.invvar > 0)
    seeing_area = (zoom > 1) * scene.fractions(positions) @ (1 / (band.psf.stamps**2).sum(axis=(1, 2)))
    for row, radius in enumerate(radii):
        area = np.pi * radius**2
        flux = _sum(band.image, (xy + 0.5) * zoom - 0.5, radius * zoom) - area * scene.sky.level.sample(
            positions
        )
        noise = scene.noise_factor**2 * _sum(variance, xy, radius) * (1 + seeing_area / area)
        result[:, row] = flux, np.sqrt(noise + (scene.sky_error * area) ** 2)
        boxes = Stamps(Sources.places(positions, 1), None, 2 * int(radius + 1) + 1).windows()
        cut_off = np.flatnonzero([not cut(covered, box).all() for box in boxes])
        result[:, row, cut_off[_sum(covered, xy[cut_off], radius) < _LEAST_COVERAGE * area]] = np.nan
    return result
