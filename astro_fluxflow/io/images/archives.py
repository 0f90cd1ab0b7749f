"""How each archive says what its pixel values mean."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from astropy.io import fits

from ...optics.psf import SURVEY_PIXEL
from ..cards import number, word
from .bunit import PixelUnit

# Only Rubin's pipelines, which also reduce HSC, write these.
_RUBIN_CARDS = ("FLUXMAG0", "MAGZERO_RMS", "MAGZERO_NOBJ", "PHOTOCALIB_ID")


@dataclass(frozen=True)
class ViewerLayer:
    """A layer of the Legacy Surveys' viewer, whose cutouts have no card for their unit.

    At every ``pixscale``, values have this AB ``zero_point`` and are the flux of a ``pixel`` this
    many arcsec wide. ``surveys`` are the ways in which its ``SURVEY`` card starts.
    """

    name: str
    surveys: tuple[str, ...]
    zero_point: float
    pixel: float


LEGACY = ViewerLayer("Legacy Surveys", ("decals", "legacy", "desilegacy", "bass", "mzls"), 22.5, SURVEY_PIXEL)
#: From the viewer's source. Its HSC layers write no ``SURVEY``.
VIEWER_LAYERS = (LEGACY, ViewerLayer("DES", ("des",), 22.5, 0.263), ViewerLayer("HSC", (), 27.0, 0.168))


def _exposure(header: fits.Header) -> float | None:
    """Return what the exposure time adds to a zero point that is per second."""
    seconds = number(header, "EXPTIME") or 0
    return 2.5 * math.log10(seconds) if seconds > 0 else None


def _magnitude(value: float, comment: str, header: fits.Header, _unit: PixelUnit) -> float | None:
    # A comment's "per second" is not believed: DES writes one on coadds whose zero point is the pixels' own.
    return None if "vega" in comment.lower() + word(header, "PHOTSYS", "MAGSYS") else value


def _magzero(value: float, comment: str, header: fits.Header, unit: PixelUnit) -> float | None:
    if not any(key in header for key in _RUBIN_CARDS):
        return _magnitude(value, comment, header, unit)
    # Rubin's is per second and only a first estimate, so it serves as a check and never alone.
    flux = number(header, "FLUXMAG0") or 0
    if flux <= 0:
        return None
    readings = (value, value + (_exposure(header) or 0))
    return min(readings, key=lambda each: abs(each - 2.5 * math.log10(flux)))


def _flux(value: float, _comment: str, _header: fits.Header, _unit: PixelUnit) -> float | None:
    return 2.5 * math.log10(value) if value > 0 else None


def _sensitivity(value: float, _comment: str, header: fits.Header, unit: PixelUnit) -> float | None:
    pivot = number(header, "PHOTPLAM") or 0
    # Drizzled images are rates, and often do not say so.
    is_rate = not unit.name or unit.counts(per_second=True)
    exposure = 0.0 if is_rate else _exposure(header) if unit.counts(per_second=False) else None
    if min(value, pivot) <= 0 or exposure is None:
        return None
    return -2.5 * math.log10(value) - 5 * math.log10(pivot) - 2.408 + exposure


#: The cards that give a zero point, the most direct first, and how each one's value and comment are read.
ZERO_POINT_CARDS: dict[str, Callable[[float, str, fits.Header, PixelUnit], float | None]] = {
    "FLUXMAG0": _flux,  # Rubin, HSC
    "MAGZERO": _magzero,  # Legacy Surveys, DES, Euclid
    "PHOTZP": _magnitude,  # CFHT
    "PHOTFLAM": _sensitivity,  # HST
}
#: Cards that may be per second or on Vega's scale. They calibrate nothing, but show a rescaled cutout.
LOOSE_ZERO_POINT_CARDS = ("MAGZP", "MAGZPT", "MAG_ZP", "ZEROPT", "ZEROPNT", "ZP", "ZPT", "ABMAGZP", "ZPAB")


def stated_zero_points(
    header: fits.Header, unit: PixelUnit, layer: ViewerLayer | None
) -> list[tuple[str, float]]:
    """List each card that gives the AB magnitude of a value of one, with that magnitude."""
    stated = [("BUNIT", unit.zero_point)]
    if layer is not None:
        stated.append((f"{layer.name} header", layer.zero_point))
        stated += [(key, number(header, key)) for key in LOOSE_ZERO_POINT_CARDS]
    for key, read in ZERO_POINT_CARDS.items():
        for index in range(header.count(key) if number(header, key) else 0):
            entry = header.cards[key, index]
            if isinstance(entry.value, int | float):
                stated.append((key, read(entry.value, entry.comment, header, unit)))
    return [(key, magnitude) for key, magnitude in stated if magnitude is not None]


def rubin_fault_bits(header: fits.Header) -> tuple[int, int]:
    """Return the bits of a Rubin or HSC mask that mark unknown pixels, and those that mark saturated ones.

    A coadd also inherits the other planes, such as ``CR``, where its remaining exposures are sound.
    """

    def bits(*planes: str) -> int:
        positions = [number(header, f"MP_{plane}") for plane in planes]
        return sum(1 << position for position in range(32) if position in positions)

    return bits("BAD", "SAT", "NO_DATA"), bits("SAT")


def named_layer(header: fits.Header) -> ViewerLayer | None:
    """Return the layer of the survey that a header names, if the viewer's cards bear it out."""
    if "AFFFMT" in header:  # Our outputs inherit SURVEY.
        return None
    survey = re.sub(r"[\W_]", "", word(header, "SURVEY"))
    if survey.startswith(LEGACY.surveys):
        return LEGACY
    # Other surveys also serve their own files, in other units.
    return next((each for each in VIEWER_LAYERS if survey in each.surveys and has_viewer_cards(header)), None)


def has_viewer_cards(header: fits.Header) -> bool:
    """Say whether a header names its bands as a cutout or a ``subimage`` of any layer does."""
    forms = (("BANDS", "BAND0"), ("BRICK", "BAND", "IMAGETYP"))
    return "AFFFMT" not in header and any(all(key in header for key in keys) for keys in forms)
