"""Turn the user's centre and size into pixels."""

from typing import Any

import numpy as np
from astropy import units
from astropy.wcs import WCS

from ..arrays.types import Image
from ..arrays.windows import holds, whole
from ..errors import InputError, UsageError, argument
from .images.coadd import Coadd
from .images.reader import OpenCoadd
from .tables.positions import Targets
from .wcs import pixel_arcsec

# In arcsec. A larger cutout is no cheaper than a whole brick.
_SIZES = (2, 900)


def size_arcsec(size: Any, limits: tuple[float, float] = _SIZES) -> float:
    """Check the side of a cutout."""
    try:
        arcsec = float(units.Quantity(size, units.arcsec).value)
        if limits[0] <= arcsec <= limits[1]:
            return arcsec
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{argument('size')} must be from {limits[0]} to {limits[1]} arcsec, not {size!r}.")


def side_pixels(size: Any, wcs: WCS) -> int:
    """Count the pixels along ``size``."""
    return round(size_arcsec(size) / float(np.mean(pixel_arcsec(wcs))))


def pixel_of(target: Targets, image: Coadd | OpenCoadd) -> Image:
    """Return the (y, x) of one position, which must be on the image."""
    position = target.pixels(image.wcs)[0]
    if not holds(whole(image.shape), position):
        ra = target.sky.ra.deg[0]
        dec = target.sky.dec.deg[0]
        raise InputError(f"RA {ra:.5f}, Dec {dec:+.5f} is not on it; check the position, in degrees.")
    return position
