"""Mask the saturation and the bad pixels that a file does not mark."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..optics import artifacts, coverage
from ..optics.arrays import Image
from ..optics.noise import rough_noise
from .coadd import Band
from .planes import new_plane
from .windows import corner, panels, shifted, widened

# In pixels: enough for a panel to see the whole of a saturated star on its edge.
_MARGIN = 128


def _significance(band: Band) -> Image | None:
    """Return a band in memory less its sky, in units of its noise, if it shows any."""
    noise = rough_noise(band.data, band.known, 2)
    if not noise > 0:
        return None
    values = band.data[band.known]
    # The lower quartile stays near the sky even where one star fills the image.
    sky = np.quantile(values[:: len(values) // 10**5 + 1], 0.25) + 0.67 * noise
    return (band.data - np.float32(sky)) / np.float32(noise)


def _masked(band: Band, *, survey_pixels: bool) -> Band:
    """Mask a band in memory, which has a frame of one pixel, and find its hidden cores."""
    significance = _significance(band)
    if significance is None:
        return replace(band, cores=np.zeros_like(band.known))
    clipped = artifacts.flat_tops(significance * band.known)
    if survey_pixels:
        clipped |= artifacts.filled_cores(significance, band.known)
    known = band.known & ~clipped
    if band.invvar is not None:
        inside = np.s_[1:-1, 1:-1]
        known[inside] &= ~artifacts.leaks(significance[inside], band.invvar[inside])
    saturated = band.saturated | clipped
    under = coverage.light_under_holes(significance, known, ~known & (band.data == 0))
    cores = coverage.hidden_cores(under, known, saturated)
    return replace(band, known=known, saturated=saturated, cores=cores)


def mask_artifacts(bands: Sequence[Band], *, survey_pixels: bool) -> list[Band]:
    """Mask each band, and give them all one map of the ``cores`` that any of them hides.

    Only an image with ``survey_pixels`` is sure to be sampled finely enough for a step to be a fault.
    """
    shape = bands[0].data.shape
    cores = new_plane(shape, bool)
    masked = []
    for band in bands:
        known = new_plane(shape, bool)
        saturated = new_plane(shape, bool)
        for panel in panels(shape, _MARGIN):
            measured = band.known[panel.window]
            if not measured.any():
                continue
            # Most of a brick may be empty.
            box = shifted(ndimage.find_objects(measured.view(np.uint8))[0], corner(panel.window))
            window = widened(box, 1)
            part = _masked(band.cut(window), survey_pixels=survey_pixels)
            part = part.cut(shifted(panel.core, -corner(window)))
            known[panel.core] = part.known
            saturated[panel.core] = band.saturated[panel.core] | part.saturated
            cores[panel.core] = cores[panel.core] | part.cores
        masked.append(replace(band, known=known, saturated=saturated, cores=cores))
    return masked
