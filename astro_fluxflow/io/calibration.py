"""Decide what an image's pixel values mean."""

import logging
import re

import numpy as np
from astropy.io import fits

from ..errors import InputError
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


def _stated_zero_point(header: fits.Header) -> float | None:
    """Return the AB magnitude of a pixel value of one, from the survey's, Rubin's or HST's cards."""
    if stated := number(header, "MAGZERO"):
        return stated
    if (flux := number(header, "FLUXMAG0") or 0) > 0:
        return float(2.5 * np.log10(flux))
    sensitivity, pivot = (number(header, key) or 0 for key in ("PHOTFLAM", "PHOTPLAM"))
    unit = word(header, "BUNIT")
    # Drizzled images are rates, and often do not say so.
    seconds = number(header, "EXPTIME") if unit in ("electrons", "counts") else 1
    if min(sensitivity, pivot, seconds or 0) > 0 and re.fullmatch(
        r"((electron|count)s(/s(ec)?)?|e-/s)?", unit
    ):
        return float(-2.5 * np.log10(sensitivity / (seconds or 1)) - 5 * np.log10(pivot) - 2.408)
    return None


def calibrate(
    cube: Image, header: fits.Header, pixel: float, zero_point: float | None
) -> tuple[float, str | None]:
    """Return the factor that turns pixel values into flux a pixel, and that flux's unit.

    The unit is `NANOMAGGY` only where the calibration is certain.
    """
    if zero_point is not None and not 0 <= zero_point <= 50:
        raise InputError(f"a zero point of {zero_point} is not a magnitude; give one from 0 to 50.")
    area = (pixel / SURVEY_PIXEL) ** 2 if legacy.is_viewer(header) else 1.0
    if zero_point is None:
        zero_point = _stated_zero_point(header)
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
