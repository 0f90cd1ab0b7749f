"""The conventions of the DESI Legacy Imaging Surveys' files."""

import re
from pathlib import Path

from astropy.io import fits
from astropy.wcs import WCS

from ..cards import word
from .archives import LEGACY, has_viewer_cards, named_layer

#: The survey's ``psfsize`` over the FWHM of the PSF's core.
PSFSIZE_RATIO = 1.26
#: The pixel of the BASS camera, in arcsec.
BASS_PIXEL = 0.455
#: The declination, in degrees, from which the survey uses BASS and MzLS above the Galactic plane.
NORTHERN_LIMIT = 32.375

_BRICK = re.compile(r"(?P<brick>legacysurvey-.+)-image-(?P<band>\w+)\.fits(\.fz|\.gz)?", re.IGNORECASE)
_FAULT_BITS = {"g": (5, 2), "r": (6, 3), "z": (7, 4), "i": (15, 14)}


def fault_bits(band: str) -> tuple[int, int]:
    """Return the MASKBITS of pixels that every exposure flags, and of those that saturate in some.

    An image of unknown band gets those of every band.
    """
    bits = [_FAULT_BITS[band]] if band in _FAULT_BITS else _FAULT_BITS.values()
    return sum(1 << bad for bad, _ in bits), sum(1 << bright for _, bright in bits)


def is_legacy(header: fits.Header) -> bool:
    """Say whether a header may be that of a brick or of a cutout of the Legacy Surveys."""
    return named_layer(header) is LEGACY if word(header, "SURVEY") else has_viewer_cards(header)


def may_be_bass(header: fits.Header, band: str, wcs: WCS) -> bool:
    """Say whether a band of a Legacy image could come from the BASS camera."""
    camera = word(header, "INSTRUME")
    if camera:
        return camera == "90prime"
    # The viewer's northern layers reach south of the line.
    is_north = "north" in word(header, "VERSION") or wcs.wcs.crval[wcs.wcs.lat] >= NORTHERN_LIMIT
    return is_legacy(header) and band in ("g", "r") and is_north


def companion(image: Path, kind: str) -> Path | None:
    """Find a brick's ``invvar``, ``psfsize`` or ``maskbits`` file beside its image."""
    parts = _BRICK.fullmatch(image.name)
    if not parts:
        return None
    stem = f"{parts['brick']}-{kind}" + ("" if kind == "maskbits" else f"-{parts['band']}")
    names = [(stem + ending).lower() for ending in (".fits.fz", ".fits", ".fits.gz")]
    found = [image.with_name(each.name) for each in image.parent.iterdir() if each.name.lower() in names]
    return min(found, key=lambda path: names.index(path.name.lower()), default=None)


def companions(image: Path) -> list[Path]:
    """Find all the maps that a brick brings."""
    return list(filter(None, (companion(image, kind) for kind in ("invvar", "maskbits", "psfsize"))))
