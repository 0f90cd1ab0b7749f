"""Decide what an image's pixel values mean."""

import logging
import re
from dataclasses import dataclass

import numpy as np
from astropy import units
from astropy.io import fits

from ..errors import InputError
from ..optics.psf import SURVEY_PIXEL
from . import legacy
from .cards import card, number, word

log = logging.getLogger(__name__)

NANOMAGGY = "nanomaggy"
#: The AB magnitude of one nanomaggy.
ZERO_POINT = 22.5
#: What a stored value may be the flux of: its own pixel, or one of the survey's.
FLUX_PER = ("pixel", "survey-pixel")

_UNIT = re.compile(
    r"(?P<flux>.*?)((\s*/\s*|\s+per\s+|\s+)(?P<area>pix(el)?|sr|arcsec)((\^|\*\*)?-?[12])?)?", re.IGNORECASE
)
_MAGNITUDES = {
    **dict.fromkeys(("nanomaggy", "nanomaggies", "nanomaggie", "nmgy"), ZERO_POINT),
    **dict.fromkeys(("ujy", "microjy", "microjansky"), 23.9),
    **dict.fromkeys(("njy", "nanojy", "nanojansky"), 31.4),
    **dict.fromkeys(("jy", "jansky"), 8.9),
    "mJy": 16.4,
    "MJy": -6.1,
}


@dataclass(frozen=True)
class Calibration:
    """The ``factor`` that turns stored values into flux a pixel, in ``unit``.

    The unit is `NANOMAGGY` only where the file states it. The values of an ``interpolated`` image
    and of its weights are those of survey pixels, whatever the size of its own.
    """

    factor: float
    unit: str | None
    interpolated: bool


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


def _zero_point(header: fits.Header, unit: str) -> float | None:
    stated, implied = _stated_zero_point(header), _MAGNITUDES.get(unit, _MAGNITUDES.get(unit.lower()))
    if stated is not None and implied is not None and abs(stated - implied) > 0.01:
        raise InputError(
            f"its BUNIT means a zero point of {implied} but its other cards give {stated:.2f}; "
            "give the right one with --zero-point."
        )
    default = ZERO_POINT if legacy.is_viewer(header) else None
    return next((each for each in (implied, stated) if each is not None), default)


def _is_interpolated(header: fits.Header, pixel: float, flux_per: str | None) -> bool:
    if flux_per not in (None, *FLUX_PER):
        raise InputError(f"flux_per must be one of {', '.join(FLUX_PER)}, not {flux_per!r}.")
    if flux_per is not None:
        return flux_per == "survey-pixel"
    # Finer pixels than the survey's come from the viewer, which writes no unit, or from another program.
    if legacy.is_legacy(header) and not legacy.is_viewer(header) and pixel < 0.99 * SURVEY_PIXEL:
        raise InputError(
            f'it has Legacy Surveys cards, units and {pixel:.3g}" pixels, so its flux scale is unknown; '
            "give --flux-per survey-pixel if the values are the viewer's or interpolated, "
            "or else --flux-per pixel."
        )
    return legacy.is_viewer(header)


def calibrate(
    header: fits.Header, pixel: float, zero_point: float | None, flux_per: str | None
) -> Calibration:
    """Read the units of an image whose pixels are ``pixel`` arcsec wide."""
    if "BSOFTEN" in header:
        raise InputError("its pixels are asinh-scaled; convert them to flux and delete the BSOFTEN card.")
    parts = _UNIT.fullmatch(str(card(header, "BUNIT") or "").strip())
    unit, area = (parts["flux"], (parts["area"] or "").lower()) if parts else ("", "")
    interpolated = False
    if area in ("sr", "arcsec"):
        factor = pixel**2 * (units.arcsec.to(units.rad) ** 2 if area == "sr" else 1)
    else:
        interpolated = _is_interpolated(header, pixel, flux_per)
        factor = (pixel / SURVEY_PIXEL) ** 2 if interpolated else 1.0
    if (zero_point := _zero_point(header, unit) if zero_point is None else zero_point) is None:
        log.info("no zero point: keeping the input's units (see --zero-point)")
        return Calibration(factor, unit or None, interpolated)
    zero_point = getattr(zero_point, "value", zero_point)
    if not isinstance(zero_point, float | int | np.number) or not -50 <= zero_point <= 50:
        raise InputError(f"a zero point of {zero_point} is no magnitude; give --zero-point from -50 to 50.")
    return Calibration(factor * 10 ** (0.4 * (ZERO_POINT - float(zero_point))), NANOMAGGY, interpolated)
