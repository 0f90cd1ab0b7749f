"""Decide what an image's pixel values mean."""

import logging

import numpy as np
from astropy.io import fits

from ..optics.arrays import Image
from ..optics.psf import SURVEY_PIXEL
from . import legacy
from .files import card, number, word

log = logging.getLogger(__name__)

NANOMAGGY = "nanomaggy"
#: The AB magnitude of one nanomaggy.
ZERO_POINT = 22.5
# Legacy coadds have a sky noise of 0.001 to 0.03 nanomaggies a pixel.
_LEGACY_NOISE = (3e-5, 0.5)


def _rough_noise(plane: Image, pixel: float) -> float:
    lag = max(round(2 * SURVEY_PIXEL / pixel), 1)
    rows = plane[:: max(len(plane) // 500, 1)]
    rows = np.where(np.isfinite(rows), rows, np.nan)
    steps = abs(rows[:, lag:] - rows[:, :-lag])
    return float(np.quantile(steps[steps > 0], 0.25) / 0.45) if (steps > 0).any() else np.nan


def calibrate(
    cube: Image, header: fits.Header, pixel: float, zero_point: float | None
) -> tuple[float, str | None]:
    """Return the factor that turns pixel values into flux a pixel, and that flux's unit.

    The unit is `NANOMAGGY` only where the calibration is certain.
    """
    area = (pixel / SURVEY_PIXEL) ** 2 if legacy.is_viewer(header) else 1.0
    if zero_point is None:
        zero_point = number(header, "MAGZERO") or None
        claimed = word(header, "BUNIT") in (NANOMAGGY, "nanomaggies", "nmgy")
        if zero_point is None and (claimed or legacy.is_viewer(header)):
            zero_point = ZERO_POINT
        if zero_point == ZERO_POINT and legacy.is_legacy(header):
            noise = np.fmin.reduce([_rough_noise(plane, pixel) for plane in cube])
            if noise < _LEGACY_NOISE[0] or noise > _LEGACY_NOISE[1]:
                log.warning("noise of %.2g is not that of nanomaggies; give --zero-point to calibrate", noise)
                return area, None
    if zero_point is None:
        log.info("no zero point: keeping the input's units (see --zero-point)")
        return area, str(card(header, "BUNIT") or "") or None
    return area * 10 ** (0.4 * (ZERO_POINT - zero_point)), NANOMAGGY
