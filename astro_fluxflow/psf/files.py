"""Find the PSF of one band in a file or an array, and the size of its pixels."""

import math
import re
from collections.abc import Iterator

import numpy as np
from astropy.io import fits

from ..arrays.out_of_core import loaded
from ..arrays.types import Array
from ..errors import InputError, argument
from ..io.cards import card, number, word
from ..io.fits_files import array_planes, hdu_planes, image_hdus
from ..io.images.coadd import Band, Coadd, Stamp
from ..io.images.hdus import full_header
from ..io.images.labels import KINDS, band_names, is_science, kind_of, owner_of
from ..io.legacy_surveys.headers import BASS_PIXEL, is_legacy, may_be_bass
from ..io.wcs import pixel_arcsec, wcs_from_header
from ..optics.psf import SURVEY_PIXEL

_LARGEST = 2048
_PIXEL_CARDS = ("PIXSCALE", "PIXELSCL", "PIXSCAL1", "PIXSCL", "PIXEL_SCALE", "PSFSCALE", "SECPIX", "GS_SCALE")
_STEP_CARDS = ("PSF_SAMP", "PSFSAMP")
_OVERSAMPLING_CARDS = ("OVERSAMP", "OVERSAMPLING", "OVERSAM", "OVERSMPL", "OVSAMP", "OSAMP", "SUBSAMP")
# A step under this is in degrees, which no pixel is as wide as; a larger one counts pixels.
_LARGEST_DEGREES = 1e-3
# The viewer keeps each camera's pixels without saying so, but their stamps differ in size.
_BASS_SHAPE = (31, 31)
_DECAM_SHAPE = (63, 63)
_GRID_CARDS = ("NAXIS1", "NAXIS2", "CRVAL1", "CRVAL2", "CRPIX1", "CRPIX2")
_FILTER_LETTERS = frozenset("ugrizyjhk")


def _psfex_stamps(hdus: fits.HDUList) -> Iterator[Stamp]:
    """Yield each PSFEx model's constant term, the PSF in the middle of the field it was fitted to."""
    for hdu in hdus:
        columns = [name.upper() for name in hdu.columns.names] if isinstance(hdu, fits.BinTableHDU) else []
        for row in hdu.data if "PSF_MASK" in columns else []:
            header = full_header(hdus, hdu)
            # The Legacy Surveys keep in columns what PSFEx writes as cards.
            if "PSF_SAMP" in columns:
                header["PSF_SAMP"] = float(row["PSF_SAMP"])
            terms = np.asarray(row["PSF_MASK"], float)
            constant = terms[0] if terms.ndim == 3 else terms
            yield Stamp(image=constant, band=band_names(header, 1)[0], header=header)


def _image_stamps(hdus: fits.HDUList) -> list[list[Stamp]]:
    """List the planes of each HDU that is labelled as a PSF, or else of each that may be one."""
    images = image_hdus(hdus)
    unlabelled = [each for each in images if kind_of(each.header) == "image"]
    chosen = (
        [each for each in images if kind_of(each.header) == "psf"]
        or [each for each in unlabelled if not is_science(each.header)]
        or unlabelled
    )
    if not chosen:
        found = f"is {KINDS[kind_of(images[0].header)][0]}" if images else "holds no image or PSFEx model"
        raise InputError(f"it {found}; give a FITS image of the PSF.")
    cubes = []
    for hdu in chosen:
        if max(hdu.shape) > _LARGEST:
            raise InputError(f"it is over {_LARGEST} pixels wide; give an image of one star.")
        planes = hdu_planes(hdu, lazy=False)
        header = full_header(hdus, hdu)
        names = band_names(header, len(planes))
        cubes.append(
            [
                Stamp(image=loaded(plane), band=name, header=header)
                for plane, name in zip(planes, names, strict=True)
            ]
        )
    return cubes


def _letter(name: str) -> str:
    """Return the filter's letter in a name such as ``decam_g``, or else the name."""
    letters = [each for each in re.findall(r"[a-z0-9]+", name) if each in _FILTER_LETTERS]
    return letters[0] if len(letters) == 1 else name


def _label(stamp: Stamp) -> str:
    """Name a stamp's band by its cards, or by an extension's name such as ``PSF_G``."""
    owner = owner_of(stamp.header)
    return stamp.band or (owner if _letter(owner) in _FILTER_LETTERS else "")


def _named_for(stamps: list[Stamp], coadd: Coadd, band: Band) -> list[Stamp]:
    """Find the stamps that go with a band: by their extensions' names, by its name, or by its letter."""
    # In a bundle, DES_I_PSF goes with DES_I_BGSUB.
    owner = owner_of(coadd.header) if band.cube_index[1] == 1 else ""
    labelled = [each for each in stamps if band.name and _label(each)]
    return (
        [each for each in stamps if owner and owner_of(each.header) == owner]
        or [each for each in labelled if _label(each) == band.name]
        or [each for each in labelled if _letter(_label(each)) == _letter(band.name)]
    )


def _choose(cubes: list[list[Stamp]], coadd: Coadd, band: Band) -> Stamp:
    stamps = [stamp for cube in cubes for stamp in cube]
    labels = [label for label in map(_label, stamps) if label]
    named = _named_for(stamps, coadd, band)
    if band.name and labels and not named:
        raise InputError(
            f"it has no PSF for band {band.name}, only {', '.join(labels)}; "
            f"choose one with {argument('band')}."
        )
    candidates = named or stamps
    if len(candidates) == 1:
        return candidates[0]
    index, count = band.cube_index
    if len(cubes) == 1 and len(candidates) == count:
        return candidates[index]
    # A bundle may pair its extensions by number, as SCI,2 and PSF,2.
    version = card(coadd.header, "EXTVER")
    paired = [each for each in candidates if version and card(each.header, "EXTVER") == version]
    if len(paired) == count == 1:
        return paired[0]
    if named:
        raise InputError(f"it holds several PSFs for band {band.name or '?'}; save the right one alone.")
    raise InputError(
        f"it holds {len(stamps)} PSFs; give one, or a cube with a plane for each of the image's, "
        f"or label each with a BAND card and name the image's with {argument('band')}."
    )


def _is_the_image(stamp: Stamp, coadd: Coadd) -> bool:
    """Say whether an HDU that is not labelled as a PSF covers exactly the input's sky."""
    ours, theirs = ([card(header, key) for key in _GRID_CARDS] for header in (coadd.header, stamp.header))
    return kind_of(stamp.header) != "psf" and None not in ours and ours == theirs


def choose_stamp(source: fits.HDUList | Array, coadd: Coadd, band: Band) -> Stamp:
    """Return the PSF of ``band`` in an open file, an image or a cube."""
    if not isinstance(source, fits.HDUList):
        return _choose([[Stamp(image=plane) for plane in array_planes(source)]], coadd, band)
    stamp = _choose([[stamp] for stamp in _psfex_stamps(source)] or _image_stamps(source), coadd, band)
    if _is_the_image(stamp, coadd):
        raise InputError("it is the image itself; give an image of a star, or name the extension PSF.")
    return stamp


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
    step = _positive(header, *_STEP_CARDS)
    factor = _positive(header, *_OVERSAMPLING_CARDS)
    if step and factor and not math.isclose(step * factor, 1, rel_tol=0.01):
        raise InputError("its PSF_SAMP and its oversampling disagree; delete the wrong card.")
    return step or 1 / (factor or 1)


def _camera_pixels(stamp: Stamp, coadd: Coadd, band: Band) -> list[float]:
    """List the pixels, in arcsec, of the cameras that may have taken an image and its PSF."""
    headers = [each for each in (coadd.header, stamp.header) if is_legacy(each)]
    if not headers:
        return [coadd.input_pixel]
    if not any(may_be_bass(each, band.name or stamp.band, coadd.wcs) for each in headers):
        return [SURVEY_PIXEL]
    is_surveys = "BAND" in stamp.header or "PSF_SAMP" in stamp.header
    known = {_BASS_SHAPE: [BASS_PIXEL], _DECAM_SHAPE: [SURVEY_PIXEL]} if is_surveys else {}
    return known.get(stamp.image.shape, [SURVEY_PIXEL, BASS_PIXEL])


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
