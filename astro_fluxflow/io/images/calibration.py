"""Decide what an image's pixel values mean."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from astropy.io import fits

from ...cautions import caution
from ...errors import InputError, argument, has_argument
from ...optics.psf import SURVEY_PIXEL
from ..cards import card, word
from ..legacy_surveys.headers import is_legacy
from . import archives
from .archives import ViewerLayer
from .bunit import PixelUnit, read_unit

log = logging.getLogger(__name__)

NANOMAGGY = "nanomaggy"
#: The AB magnitude of one nanomaggy.
ZERO_POINT = 22.5
#: What a stored value may be the flux of: its own pixel, or one of the survey's.
FLUX_PER = ("pixel", "survey-pixel")

# In magnitudes: cards that differ by less are one zero point, rounded.
_AGREEMENT = 0.01
# The stored noise of most Legacy cutouts in g and r is under this, and that of HSC's deepest field over it.
_QUIETER_THAN_HSC = 0.006


@dataclass(frozen=True)
class Calibration:
    """The ``factor`` that turns stored values into flux a pixel, in ``unit``.

    The unit is `NANOMAGGY` only on evidence. The values of an ``interpolated`` image and of its
    weights are those of the survey's pixels, whatever the size of its own. A ``customary`` unit is
    that of a survey whose header people keep on rescaled pixels, so the noise must bear it out.
    """

    factor: float
    unit: str | None
    interpolated: bool
    customary: bool = False


def _stated_zero_point(header: fits.Header, unit: PixelUnit, layer: ViewerLayer | None) -> float | None:
    stated = archives.stated_zero_points(header, unit, layer)
    if not stated:
        return None
    first, magnitude = stated[0]
    for key, other in stated[1:]:
        if abs(other - magnitude) > _AGREEMENT:
            raise InputError(
                f"its {first} means a zero point of {magnitude:.2f} but its {key} gives {other:.2f}; "
                f"give the right one with {argument('zero_point')}."
            )
    return magnitude


def _checked(zero_point: object) -> float:
    value = getattr(zero_point, "value", zero_point)
    if not isinstance(value, float | int | np.number) or not -50 <= value <= 50:
        raise InputError(
            f"a zero point of {value} is no magnitude; give {argument('zero_point')} from -50 to 50."
        )
    return float(value)


def is_viewer(header: fits.Header) -> bool:
    """Say whether a header is the viewer's, with no card that calibrates it."""
    from_viewer = is_legacy(header) or archives.named_layer(header) is not None
    return from_viewer and card(header, "BUNIT", *archives.ZERO_POINT_CARDS) is None


def _viewer_layer(
    header: fits.Header, zero_point: float | None, noise: Callable[[], float]
) -> ViewerLayer | None:
    """Tell which layer a viewer cutout is of. One without ``SURVEY`` is HSC's, or has lost that card."""
    if word(header, "SURVEY"):
        return archives.named_layer(header)
    if zero_point is not None:
        return next((each for each in archives.VIEWER_LAYERS if each.zero_point == zero_point), None)
    if noise() < _QUIETER_THAN_HSC:
        return archives.LEGACY
    caution(
        "the zero point is unknown, since this viewer cutout has no SURVEY card; "
        f"give {argument('zero_point', 22.5)} if it is of the Legacy Surveys, or 27 if it is of HSC"
    )
    return None


def _flux_pixel(
    header: fits.Header, pixel: float, layer: ViewerLayer | None, flux_per: str | None
) -> float | None:
    """Return the side of the pixel that an interpolated value is the flux of."""
    if flux_per not in (None, *FLUX_PER):
        raise InputError(f"flux_per must be one of {', '.join(FLUX_PER)}, not {flux_per!r}.")
    if flux_per is not None:
        return SURVEY_PIXEL if flux_per == "survey-pixel" else None
    # Finer pixels than the survey's come from the viewer, which writes no unit, or from another program.
    if is_legacy(header) and not is_viewer(header) and pixel < 0.99 * SURVEY_PIXEL:
        remedy = "delete BUNIT and MAGZERO if the values are the viewer's, or else SURVEY and BANDS"
        if has_argument("flux_per"):
            remedy = (
                f"give {argument('flux_per', 'survey-pixel')} for the viewer's or interpolated values, "
                f"or else {argument('flux_per', 'pixel')}"
            )
        raise InputError(
            f'it has Legacy Surveys cards, units and {pixel:.3g}" pixels, so its flux scale is unknown; '
            f"{remedy}."
        )
    return None if layer is None else layer.pixel


def calibrate(
    header: fits.Header,
    pixel: float,
    zero_point: float | None,
    flux_per: str | None,
    noise: Callable[[], float] = lambda: np.nan,
) -> Calibration:
    """Read the units of an image whose pixels are ``pixel`` arcsec wide.

    ``noise`` measures the stored values, and is called only if the cards leave a doubt.
    """
    if "BSOFTEN" in header:
        raise InputError("its pixels are asinh-scaled; convert them to flux and delete the BSOFTEN card.")
    unit = read_unit(header)
    given = None if zero_point is None else _checked(zero_point)
    layer = _viewer_layer(header, given, noise) if is_viewer(header) else None
    side = _flux_pixel(header, pixel, layer, flux_per) if unit.area is None else None
    factor = pixel**2 / (unit.area or (side or pixel) ** 2)
    magnitude = _stated_zero_point(header, unit, layer) if given is None else given
    if magnitude is None:
        remedy = f" (see {argument('zero_point')})" if has_argument("zero_point") else ""
        log.info("no zero point: keeping the input's units%s", remedy)
        return Calibration(factor, unit.name or None, side is not None)
    customary = given is None and (layer is not None or is_legacy(header))
    factor *= 10 ** (0.4 * (ZERO_POINT - _checked(magnitude)))
    return Calibration(factor, NANOMAGGY, side is not None, customary)
