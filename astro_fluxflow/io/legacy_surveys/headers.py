"""What the Legacy Surveys' header cards and mask bits mean."""

from astropy.io import fits
from astropy.wcs import WCS

from ..cards import word
from ..images.archives import LEGACY, has_viewer_cards, named_layer

#: The survey's ``psfsize`` over the FWHM of the PSF's core.
PSFSIZE_RATIO = 1.26
#: The pixel of the BASS camera, in arcsec.
BASS_PIXEL = 0.455
#: The declination, in degrees, from which the survey uses BASS and MzLS above the Galactic plane.
NORTHERN_LIMIT = 32.375

# For each band, the survey's ALLMASK and SATUR bits of MASKBITS.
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
