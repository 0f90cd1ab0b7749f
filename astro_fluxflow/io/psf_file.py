"""Find the PSF of one band in a file or an array, and the size of its pixels."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from astropy.io import fits

from ..errors import InputError
from ..optics.arrays import Array, Image
from ..optics.psf import SURVEY_PIXEL
from . import legacy
from .cards import card, number, word
from .coadd import Band, Coadd
from .coordinates import pixel_arcsec, wcs_from_header
from .files import array_planes, hdu_planes, image_hdus
from .labels import KINDS, band_names, kind_of

_LARGEST = 2048
_PIXEL_CARDS = ("PIXSCALE", "PIXELSCL", "PIXSCAL1", "PIXSCL", "SECPIX", "GS_SCALE")
_OVERSAMPLING_CARDS = ("OVERSAMP", "OVERSMPL", "OVSAMP", "OSAMP")
# A step under this is in degrees, which no pixel is as wide as; a larger one counts pixels.
_LARGEST_DEGREES = 1e-3
# The viewer keeps each camera's pixels without saying so, but their stamps differ in size.
_BASS_SHAPE, _DECAM_SHAPE = (31, 31), (63, 63)
_FILTER_LETTERS = frozenset("ugrizyjhk")


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """An image of a PSF, its band's name if it has one, and the cards that describe it."""

    image: Image
    band: str = ""
    header: fits.Header = field(default_factory=fits.Header)


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def _extension_words(header: fits.Header) -> list[str]:
    return _words(word(header, "EXTNAME"))


def _is_psf(header: fits.Header) -> bool:
    """Say whether an HDU is named as ``DES_I_PSF`` or ``PSF_I`` are, and not as a map such as ``PSF_RMS``."""
    words = _extension_words(header)
    if "psf" not in words:
        return kind_of(header) == "psf"
    return all(kind_of(fits.Header({"EXTNAME": each})) in ("image", "psf", "model") for each in words)


def _with_primary(hdus: fits.HDUList, hdu: Any) -> fits.Header:
    header = hdu.header.copy()
    if not hdus[0].header.get("NAXIS"):
        header.extend(hdus[0].header, unique=True)
    return header


def _psfex_stamps(hdus: fits.HDUList) -> Iterator[Stamp]:
    """Yield each PSFEx model's constant term, the PSF in the middle of the field it was fitted to."""
    for hdu in hdus:
        columns = [name.upper() for name in hdu.columns.names] if isinstance(hdu, fits.BinTableHDU) else []
        for row in hdu.data if "PSF_MASK" in columns else []:
            header = _with_primary(hdus, hdu)
            # The Legacy Surveys keep in columns what PSFEx writes as cards.
            if "PSF_SAMP" in columns:
                header["PSF_SAMP"] = float(row["PSF_SAMP"])
            terms = np.asarray(row["PSF_MASK"], float)
            constant = terms[0] if terms.ndim == 3 else terms
            yield Stamp(image=constant, band=band_names(header, 1)[0], header=header)


def _image_stamps(hdus: fits.HDUList) -> list[list[Stamp]]:
    """List the planes of each HDU that is labelled as a PSF, or else of each that is not labelled."""
    images = image_hdus(hdus)
    chosen = [each for each in images if _is_psf(each.header)]
    chosen = chosen or [each for each in images if kind_of(each.header) == "image"]
    if not chosen:
        found = f"is {KINDS[kind_of(images[0].header)][0]}" if images else "holds no image or PSFEx model"
        raise InputError(f"it {found}; give a FITS image of the PSF.")
    cubes = []
    for hdu in chosen:
        if max(hdu.shape) > _LARGEST:
            raise InputError(f"it is over {_LARGEST} pixels wide; give an image of one star.")
        planes = hdu_planes(hdu, lazy=False)
        header = _with_primary(hdus, hdu)
        names = band_names(header, len(planes))
        cubes.append(
            [Stamp(image=plane, band=name, header=header) for plane, name in zip(planes, names, strict=True)]
        )
    return cubes


def _letter(name: str) -> str:
    """Return the filter's letter in a name such as ``DECam_g``, or else the name."""
    letters = [each for each in _words(name) if each in _FILTER_LETTERS]
    return letters[0] if len(letters) == 1 else name


def _label(stamp: Stamp) -> str:
    """Name a stamp's band by its cards, or by the rest of an extension's name such as ``PSF_G``."""
    rest = [each for each in _extension_words(stamp.header) if each != "psf"]
    return stamp.band or ("_".join(rest) if _FILTER_LETTERS.intersection(rest) else "")


def _named_for(stamps: list[Stamp], coadd: Coadd, band: Band) -> list[Stamp]:
    """Find the stamps that go with a band: by their extensions' names, by its name, or by its letter."""
    # In a bundle, DES_I_PSF goes with DES_I_BGSUB.
    family = set(_extension_words(coadd.header)) if band.place[1] == 1 else set()
    siblings = [each for each in stamps if {"psf"} < set(_extension_words(each.header)) <= {"psf", *family}]
    labelled = [each for each in stamps if band.name and _label(each)]
    return (
        siblings
        or [each for each in labelled if _label(each) == band.name]
        or [each for each in labelled if _letter(_label(each)) == _letter(band.name)]
    )


def _choose(cubes: list[list[Stamp]], coadd: Coadd, band: Band) -> Stamp:
    stamps = [stamp for cube in cubes for stamp in cube]
    labels = [label for label in map(_label, stamps) if label]
    found = _named_for(stamps, coadd, band)
    if len(found) > 1:
        # A bundle may hold one band of several images, told apart as in ``SCI,2`` and ``PSF,2``.
        version = card(coadd.header, "EXTVER")
        found = [each for each in found if card(each.header, "EXTVER") == version]
        if len(found) != 1:
            raise InputError(f"it holds several PSFs for band {band.name or '?'}; save the right one alone.")
    if found:
        return found[0]
    if band.name and labels:
        raise InputError(
            f"it has no PSF for band {band.name}, only {', '.join(labels)}; choose one with --band."
        )
    if len(stamps) == 1:
        return stamps[0]
    index, count = band.place
    if len(cubes) == 1 and len(stamps) == count:
        return stamps[index]
    raise InputError(
        f"it holds {len(stamps)} PSFs; give one, or a cube with a plane for each of the image's, "
        "or label each with a BAND card and name the image's with --band."
    )


def choose_stamp(source: fits.HDUList | Array, coadd: Coadd, band: Band) -> Stamp:
    """Return the PSF of ``band`` in an open file, an image or a cube."""
    if not isinstance(source, fits.HDUList):
        return _choose([[Stamp(image=plane) for plane in array_planes(source)]], coadd, band)
    return _choose([[stamp] for stamp in _psfex_stamps(source)] or _image_stamps(source), coadd, band)


def holds_psf(hdus: fits.HDUList) -> bool:
    """Say whether any HDU is labelled as a PSF."""
    return any(_is_psf(hdu.header) or hdu.name == "PSF_DATA" for hdu in hdus)


def _positive(header: fits.Header, *keys: str) -> float | None:
    value = number(header, *keys)
    if card(header, *keys) is not None and not (value and value > 0):
        name = next(key for key in keys if key in header)
        raise InputError(f"its {name} card is not a positive number; correct it.")
    return value


def _stated_pixel(header: fits.Header) -> float | None:
    if word(header, "CTYPE1").startswith(("ra", "dec")):
        return pixel_arcsec(wcs_from_header(header))[0]
    step = math.hypot(number(header, "CD1_1", "CDELT1") or 0, number(header, "CD2_1") or 0)
    return _positive(header, *_PIXEL_CARDS) or (3600 * step if 0 < step < _LARGEST_DEGREES else None)


def _sampling(header: fits.Header) -> float:
    """Return the stamp's pixel in units of the camera's."""
    step = _positive(header, "PSF_SAMP")
    factor = _positive(header, *_OVERSAMPLING_CARDS)
    if step and factor and not math.isclose(step * factor, 1, rel_tol=0.01):
        raise InputError("its PSF_SAMP and its oversampling disagree; delete the wrong card.")
    return step or 1 / (factor or 1)


def _camera_pixels(stamp: Stamp, coadd: Coadd, band: Band) -> list[float]:
    """List the pixels, in arcsec, of the cameras that may have taken an image and its PSF."""
    headers = [each for each in (coadd.header, stamp.header) if legacy.is_legacy(each)]
    if not headers:
        return [coadd.input_pixel]
    if not any(legacy.may_be_bass(each, band.name or stamp.band, coadd.wcs) for each in headers):
        return [SURVEY_PIXEL]
    is_surveys = "BAND" in stamp.header or "PSF_SAMP" in stamp.header
    known = {_BASS_SHAPE: [legacy.BASS_PIXEL], _DECAM_SHAPE: [SURVEY_PIXEL]} if is_surveys else {}
    return known.get(stamp.image.shape, [SURVEY_PIXEL, legacy.BASS_PIXEL])


def possible_pixels(stamp: Stamp, coadd: Coadd, band: Band) -> list[float]:
    """List the sizes, in arcsec, that a stamp's pixel may have. Two mean that the camera is in doubt."""
    stated = _stated_pixel(stamp.header)
    sampling = _sampling(stamp.header)
    cameras = _camera_pixels(stamp, coadd, band)
    if stated is None:
        return [sampling * camera for camera in cameras]
    if sampling == 1:
        return [stated]
    # Beside an oversampling, some programs state the camera's pixel and others the stamp's.
    for camera in (*cameras, coadd.input_pixel):
        if np.isclose(stated, [camera, sampling * camera], rtol=0.02).any():
            return [sampling * camera]
    raise InputError(
        f'it states both an oversampling and a pixel of {stated:.3g}", not the image\'s {cameras[0]:.3g}"; '
        "keep only a PIXSCALE card, with the PSF's own pixel."
    )
