"""Choose the PSF of one band among the images of a file."""

from astropy.io import fits

from ..errors import InputError
from ..optics.arrays import Image
from .cards import number, word
from .coordinates import pixel_arcsec, wcs_from_header
from .files import hdu_planes, image_hdus
from .labels import band_names, kind_of

_LARGEST = 2048


def choose_stamp(hdus: fits.HDUList, band: str) -> tuple[Image, float | None]:
    """Return the PSF image for ``band``, and its pixel in arcsec if the file states it."""
    stamps = []
    images = image_hdus(hdus)
    for hdu in [each for each in images if kind_of(each.header) == "psf"] or images:
        if max(hdu.shape) > _LARGEST:
            raise InputError(f"it is over {_LARGEST} pixels wide; give an image of one star.")
        cube = hdu_planes(hdu, lazy=False)
        stamps += [
            (name, plane, hdu.header)
            for name, plane in zip(band_names(hdu.header, len(cube)), cube, strict=True)
        ]
    if not stamps:
        raise InputError("it holds no image; give a FITS image of the PSF.")
    names = [name for name, _, _ in stamps]
    if band and band in names:
        _, stamp, header = stamps[names.index(band)]
    elif len(stamps) == 1 and not (band and names[0]):
        _, stamp, header = stamps[0]
    elif band and any(names):
        raise InputError(f"it has no PSF for band {band}, only {', '.join(names)}; choose one with --band.")
    else:
        raise InputError(
            f"it holds {len(stamps)} PSFs; label each with a BAND card and name the image's with --band."
        )
    if word(header, "CTYPE1").startswith(("ra", "dec")):
        return stamp, pixel_arcsec(wcs_from_header(header))[0]
    return stamp, number(header, "PIXSCALE", "PIXELSCL", "GS_SCALE")
