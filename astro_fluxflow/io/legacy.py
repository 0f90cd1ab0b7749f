"""The conventions of the DESI Legacy Imaging Surveys' files."""

import re
from pathlib import Path

from astropy.io import fits
from astropy.wcs import WCS

from .files import card, word

#: MASKBITS bit of pixels that every exposure flags, by band.
BAD_BIT = {"g": 5, "r": 6, "z": 7, "i": 15}
#: MASKBITS bit of pixels that saturate in some exposure, by band.
SATURATED_BIT = {"g": 2, "r": 3, "z": 4, "i": 14}
#: The survey's ``psfsize`` over the FWHM of the PSF's core.
PSFSIZE_RATIO = 1.26
#: The pixel of the BASS camera, in arcsec.
BASS_PIXEL = 0.455

_BRICK = re.compile(r"(?P<brick>legacysurvey-.+)-image-(?P<band>\w+)\.fits(\.fz|\.gz)?", re.IGNORECASE)
_NORTH = 32.375


def is_legacy(header: fits.Header) -> bool:
    """Say whether a header is that of a brick or a viewer cutout."""
    named = word(header, "SURVEY").startswith(("decals", "legacysurvey", "bass", "mzls"))
    return named or ("BANDS" in header and "BAND0" in header)


def is_viewer(header: fits.Header) -> bool:
    """Say whether values are per native pixel whatever the pixel scale, as in a viewer cutout."""
    return is_legacy(header) and card(header, "BUNIT") is None


def may_be_bass(header: fits.Header, band: str, wcs: WCS) -> bool:
    """Say whether a band of a Legacy image could come from the BASS camera."""
    if camera := word(header, "INSTRUME"):
        return camera == "90prime"
    return is_legacy(header) and band in ("g", "r") and wcs.wcs.crval[wcs.wcs.lat] >= _NORTH


def companion(image: Path, kind: str) -> Path | None:
    """Find a brick's ``invvar``, ``psfsize`` or ``maskbits`` file beside its image."""
    if not (parts := _BRICK.fullmatch(image.name)):
        return None
    stem = f"{parts['brick']}-{kind}" + ("" if kind == "maskbits" else f"-{parts['band']}")
    paths = (image.with_name(stem + ending) for ending in (".fits.fz", ".fits", ".fits.gz"))
    return next((path for path in paths if path.is_file()), None)
