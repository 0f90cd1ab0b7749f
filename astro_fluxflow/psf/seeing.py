"""Choose each band's PSF: the user's, the stars', or the one that the files state."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.io import fits

from ..arrays.fourier import radii
from ..arrays.types import Image
from ..cautions import caution
from ..errors import InputError, argument
from ..io.checksums import identify
from ..io.fits_files import blaming, open_fits
from ..io.images.coadd import Band, Coadd, Stamp
from ..io.wcs import pixel_arcsec
from ..optics import psf as stamps
from ..optics.psf import SURVEY_PIXEL
from ..optics.psf_field import PSFField
from .files import choose_stamp, possible_pixels
from .peaks import Peaks
from .star_probability import widest_seeing

# Outside this range of FWHM, in arcsec, the grid or the stamp cannot hold the PSF.
_POSSIBLE = (0.4, 4.0)
# A given width further than this factor from the stars' is probably a mistake. Many stars are surer
# than a few, and a PSF that is 5% too narrow already makes them look like small galaxies.
_SUSPECT = 1.15
_SUSPECT_OF_MANY = 1.04
_MANY_STARS = 10
# No two measures of one PSF differ by this factor. An oversampling of 1.5 or more does.
_OTHER_PIXEL = 1.4
# Fewer bright stars than this may all be galaxies, which show only that the seeing is no worse.
_SURE_STARS = 3
# A Moffat profile of index 1.5, far heavier than any seeing, has this much of its light beyond 2.5 FWHM.
_HEAVIEST_WINGS = 0.25
#: The seeing in arcsec that photometry falls back on. A profile fit can make up for a PSF that is
#: too narrow, but not for one too wide.
ASSUMED_FWHM = 0.8


class NoSeeingError(InputError):
    """Neither the user, the stars nor the files give a band's PSF."""


def _check_width(arcsec: float, remedy: str) -> None:
    if not _POSSIBLE[0] <= arcsec <= _POSSIBLE[1]:
        raise InputError(
            f'a seeing of {arcsec:.2f}" is outside {_POSSIBLE[0]}" to {_POSSIBLE[1]}"; {remedy}.'
        )


def from_width(arcsec: float, source: str) -> PSFField:
    """Return the typical PSF of a FWHM."""
    _check_width(arcsec, "give the FWHM in arcsec")
    return PSFField.uniform(stamps.moffat_stamp(arcsec / SURVEY_PIXEL), source)


def _in_band(band: Band) -> str:
    return f" in band {band.name}" if band.name else ""


def _arcsec(stamp: Image) -> float:
    return stamps.fwhm(stamp) * SURVEY_PIXEL


def _times_wider(given: Image, stars: PSFField | None) -> float:
    """Return the factor by which a stamp is surely wider than the stars anywhere in the field.

    Only this can prove a PSF wrong. What passes for stars may be galaxies of one size, or close groups.
    """
    if stars is None or not stars.bright_count:
        return 1.0
    return _arcsec(given) / max(map(_arcsec, stars.stamps))


def _star_image(image: Image) -> Image:
    if (
        image.ndim != 2
        or min(image.shape) < 5
        or not np.isfinite(image).all()
        or image.max() <= np.median(image)
    ):
        raise InputError("it is not a finite 2-D image with a peak; give an image of a star.")
    image = stamps.without_pedestal(image)
    if np.median(stamps.rim(image)) > 0.05 * image.max():
        raise InputError("its edges cut off much of the star's light; give a wider image of it.")
    return image


def _from_stamp(found: Stamp, coadd: Coadd, band: Band, stars: PSFField | None) -> PSFField:
    image = _star_image(found.image)
    grid = float(np.mean(pixel_arcsec(coadd.wcs)))
    pixels = possible_pixels(found, coadd, band)
    readings = [stamps.standardise(image, grid / pixel) for pixel in pixels]
    stamp = readings[0]
    if len(readings) > 1:
        if stars is None:
            raise InputError(
                f"its pixel may be {pixels[0]:.3g} or BASS's {pixels[1]:.3g}; add a PIXSCALE card."
            )
        stamp = min(readings, key=lambda each: abs(np.log(_arcsec(each) / _arcsec(stars.stamps[0]))))
    remedy = "give an image of a star, with its pixel in a PIXSCALE card"
    _check_width(_arcsec(stamp), remedy)
    if abs(stamp[radii(len(stamp)) > 2.5 * stamps.fwhm(stamp)].sum()) > _HEAVIEST_WINGS:
        raise InputError("much of its light lies far from its peak; give an image of one star alone.")
    if stars is not None and _times_wider(stamp, stars) > _OTHER_PIXEL:
        raise InputError(
            f'it is {_arcsec(stamp):.2f}" wide and the stars {_arcsec(stars.stamps[0]):.2f}"; {remedy}.'
        )
    return PSFField.uniform(stamp, "file")


def _for_band(value: Any, band: Band, option: str) -> Any:
    if not isinstance(value, Mapping):
        return value
    values = {str(name).lower(): each for name, each in value.items()}
    if band.name not in values:
        raise InputError(
            f"{argument(option)} has no value for band {band.name or '?'}; give one for each band."
        )
    return values[band.name]


def _given_image(psf: Any, coadd: Coadd, band: Band, stars: PSFField | None) -> PSFField:
    if isinstance(psf, str | os.PathLike):
        with blaming(f"PSF file {psf}"), open_fits(Path(psf)) as hdus:
            return _from_stamp(choose_stamp(hdus, coadd, band), coadd, band, stars)
    with blaming("psf"):
        if not isinstance(psf, fits.HDUList):
            psf = np.asarray(psf)
            if psf.dtype.kind not in "fiu":
                raise InputError("it is not an image; give an array, an HDU list or a path.")
        return _from_stamp(choose_stamp(psf, coadd, band), coadd, band, stars)


def _given_width(fwhm: Any) -> PSFField:
    try:
        arcsec = float(units.Quantity(fwhm, units.arcsec).value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument('fwhm')} must be a width in arcsec, not {fwhm!r}.") from error
    return from_width(arcsec, "fwhm")


def _check_against_stars(given: PSFField, stars: PSFField, band: Band) -> None:
    allowed = _SUSPECT_OF_MANY if stars.bright_count >= _MANY_STARS else _SUSPECT
    width = _arcsec(given.stamps[0])
    stated = f'the given seeing{_in_band(band)} is {width:.2f}"'
    shown = f'{_arcsec(stars.stamps[0]):.2f}"'
    if _times_wider(given.stamps[0], stars) > allowed:
        caution(f"{stated} but the stars show {shown}; check that it belongs to this image")
    elif stars.bright_count >= _SURE_STARS and min(map(_arcsec, stars.stamps)) > allowed * width:
        caution(
            f"{stated} and is used, but the most compact sources show {shown}; "
            "if they are single stars, check its width and that it belongs to this image"
        )


def check_against_sources(given: PSFField, stars: PSFField | None, peaks: Peaks, band: Band) -> None:
    """Refuse a PSF image far wider than a source. Where no star is sure, galaxies still bound the seeing."""
    if given.source not in ("file", "extension") or (stars is not None and stars.bright_count):
        return
    width = _arcsec(given.stamps[0])
    widest = widest_seeing(peaks) * SURVEY_PIXEL
    if width > _OTHER_PIXEL * widest:
        raise InputError(
            f'the PSF image{_in_band(band)} is {width:.2f}" wide, but a source is under {widest:.2f}"; '
            f"give its pixel in a PIXSCALE card, or give {argument('fwhm')} instead."
        )


def _from_image(coadd: Coadd, band: Band, stars: PSFField | None) -> PSFField:
    """Choose between the stars and what the image's own files state.

    Real stars predict each other better than the survey's model of its exposures does. But one or two
    may be galaxies, or the very quasar under study, so the file's PSF extension outranks so few.
    """
    if band.psf is not None and (stars is None or stars.bright_count < _SURE_STARS):
        try:
            own = _from_stamp(band.psf, coadd, band, stars)
            if _times_wider(own.stamps[0], stars) > _SUSPECT:
                raise InputError("it is much wider than a source in the image.")
            return replace(own, source="extension")
        except InputError as error:
            caution(f"the PSF extension{_in_band(band)} is not used: {error}")
    if stars is not None and not stars.doubtful:
        return stars
    if band.seeing is not None:
        return from_width(*band.seeing)
    if stars is None:
        raise no_seeing(band)
    caution(
        f"the only star{_in_band(band)} lies on a galaxy and may be a compact companion, wider than the PSF; "
        f"give {argument('psf')} or {argument('fwhm')} if you can"
    )
    return stars


def choose_psf(coadd: Coadd, band: Band, psf: Any, fwhm: Any, stars: PSFField | None) -> PSFField:
    """Return the PSF of ``band`` from the ``psf`` and ``fwhm`` of `superresolve`, or else the image."""
    if psf is not None and fwhm is not None:
        raise InputError(f"{argument('psf')} and {argument('fwhm')} both give the PSF; leave one out.")
    if psf is not None:
        given = _given_image(_for_band(psf, band, "psf"), coadd, band, stars)
    elif fwhm is not None:
        given = _given_width(_for_band(fwhm, band, "fwhm"))
    else:
        return _from_image(coadd, band, stars)
    if stars is not None:
        _check_against_stars(given, stars, band)
    return given


def no_seeing(band: Band) -> NoSeeingError:
    """Say that nothing gives a band's PSF."""
    return NoSeeingError(
        f"no star{_in_band(band)} is bright and certain enough to give the PSF; "
        f"give {argument('psf')} or {argument('fwhm')}, or use a larger field."
    )


def choose_or_assume(coadd: Coadd, band: Band, psf: Any, fwhm: Any, stars: PSFField | None) -> PSFField:
    """Return `choose_psf`, or where nothing gives the PSF, one of `ASSUMED_FWHM`."""
    try:
        return choose_psf(coadd, band, psf, fwhm, stars)
    except NoSeeingError:
        return from_width(ASSUMED_FWHM, "assumed")


def choose_beside(
    wanted: Band, coadd: Coadd, band: Band, psf: Any, fwhm: Any, stars: PSFField | None
) -> PSFField:
    """Return `choose_or_assume` for a band that only informs the ``wanted`` one.

    A single ``psf`` or ``fwhm`` is the wanted band's, and says nothing of this one.
    """
    with suppress(InputError):
        if isinstance(fwhm if psf is None else psf, Mapping):
            return choose_psf(coadd, band, psf, fwhm, stars)
        if psf is not None:
            given = _given_image(psf, coadd, band, stars)
            if not np.array_equal(given.stamps, _given_image(psf, coadd, wanted, None).stamps):
                return given
    return choose_or_assume(coadd, band, None, None, stars)


def psf_files(psf: Any) -> dict[str, tuple[str, str]]:
    """Identify the file that a ``psf`` argument names, if it names one."""
    is_file = isinstance(psf, str | os.PathLike) and Path(psf).is_file()
    return {"psf": identify(Path(psf))} if is_file else {}
