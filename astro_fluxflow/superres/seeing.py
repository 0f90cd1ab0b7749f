"""Choose each band's PSF: the user's, the stars', or the one that the files state."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.io import fits

from ..errors import InputError
from ..io import legacy
from ..io.coadd import Band, Coadd
from ..io.coordinates import pixel_arcsec
from ..io.files import blaming, open_fits
from ..io.identity import identify
from ..io.psf_file import choose_stamp
from ..optics import psf as stamps
from ..optics.arrays import Image
from ..optics.psf import SURVEY_PIXEL
from ..optics.psf_field import PSFField

log = logging.getLogger(__name__)

#: Fits the PSF to a band's stars, if it has any.
StarFit = Callable[[], PSFField | None]

# Outside this range of FWHM, in arcsec, the grid or the stamp cannot hold the PSF.
_POSSIBLE = (0.4, 4.0)
# A given width further than this factor from the stars' is probably a mistake. Many stars are surer
# than a few, and a PSF that is 5% too narrow already makes them look like small galaxies.
_SUSPECT, _SUSPECT_OF_MANY, _MANY_STARS = 1.15, 1.04, 10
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


def _from_image(image: Image, pixel: float | None, coadd: Coadd, band: Band, fit: StarFit) -> PSFField:
    if (
        image.ndim != 2
        or min(image.shape) < 5
        or not np.isfinite(image).all()
        or not image.max() > np.median(image)
    ):
        raise InputError("it is not a finite 2-D image with a peak; give an image of a star.")
    image = stamps.without_pedestal(image)
    if np.median(stamps.rim(image)) > 0.05 * image.max():
        raise InputError("its edges cut off much of the star's light; give a wider image of it.")
    unstated = SURVEY_PIXEL if legacy.is_legacy(coadd.header) else coadd.input_pixel
    step = float(np.mean(pixel_arcsec(coadd.wcs))) / (pixel or unstated)
    stamp = stamps.standardise(image, step)
    if pixel is None and legacy.may_be_bass(coadd.header, band.name, coadd.wcs):
        # The viewer's stamps keep the camera's pixels without saying so.
        if (stars := fit()) is None:
            raise InputError(
                f"its pixel may be {SURVEY_PIXEL} or BASS's {legacy.BASS_PIXEL}; add a PIXSCALE card."
            )
        coarse = stamps.standardise(image, step * SURVEY_PIXEL / legacy.BASS_PIXEL)
        stamp = min(
            stamp, coarse, key=lambda each: abs(np.log(stamps.fwhm(each) / stamps.fwhm(stars.stamps[0])))
        )
    _check_width(
        stamps.fwhm(stamp) * SURVEY_PIXEL, "give an image of a star, with its pixel in a PIXSCALE card"
    )
    return PSFField.uniform(stamp, "file")


def _for_band(value: Any, band: Band, option: str) -> Any:
    if not isinstance(value, Mapping):
        return value
    values = {str(name).lower(): each for name, each in value.items()}
    if band.name not in values:
        raise InputError(f"{option} has no value for band {band.name or '?'}; give one for each band.")
    return values[band.name]


def _given(coadd: Coadd, band: Band, psf: Any, fwhm: Any, fit: StarFit) -> PSFField:
    if psf is not None and fwhm is not None:
        raise InputError("psf and fwhm both give the PSF; leave one out.")
    if isinstance(psf, str | os.PathLike):
        with blaming(f"PSF file {psf}"), open_fits(Path(psf)) as hdus:
            return _from_image(*choose_stamp(hdus, band.name), coadd, band, fit)
    if psf is not None:
        with blaming("psf"):
            image = _for_band(psf, band, "psf")
            if isinstance(image, fits.HDUList):
                return _from_image(*choose_stamp(image, band.name), coadd, band, fit)
            if (image := np.asarray(image)).dtype.kind not in "fiu":
                raise InputError("it is not an image; give an array, an HDU list or a path.")
            return _from_image(image, None, coadd, band, fit)
    width = _for_band(fwhm, band, "--fwhm")
    try:
        arcsec = float(units.Quantity(width, units.arcsec).value)
    except (TypeError, ValueError) as error:
        raise InputError(f"fwhm must be a width in arcsec, not {width!r}.") from error
    return from_width(arcsec, "fwhm")


def choose_psf(coadd: Coadd, band: Band, psf: Any, fwhm: Any, fit: StarFit) -> PSFField:
    """Return the PSF of ``band`` from the ``psf`` and ``fwhm`` arguments of `superresolve`."""
    if psf is not None or fwhm is not None:
        given = _given(coadd, band, psf, fwhm, fit := cache(fit))
        if (stars := fit()) is not None:
            ours, theirs = (stamps.fwhm(each.stamps[0]) * SURVEY_PIXEL for each in (given, stars))
            if max(ours / theirs, theirs / ours) > (
                _SUSPECT_OF_MANY if stars.star_count >= _MANY_STARS else _SUSPECT
            ):
                log.warning(
                    'the given seeing is %.2f" but the stars show %.2f"; leave it out to use them',
                    ours,
                    theirs,
                )
        return given
    if (fitted := fit()) is not None:
        return fitted
    if band.seeing is not None:
        return from_width(*band.seeing)
    raise no_seeing(band)


def no_seeing(band: Band) -> NoSeeingError:
    """Say that nothing gives a band's PSF."""
    where = f" in band {band.name}" if band.name else ""
    return NoSeeingError(
        f"no star to fit the PSF to{where}; give --fwhm ARCSEC or --psf FILE, or use a larger field."
    )


def choose_or_assume(coadd: Coadd, band: Band, psf: Any, fwhm: Any, fit: StarFit) -> PSFField:
    """Return `choose_psf`, or where nothing gives the PSF, one of `ASSUMED_FWHM`."""
    try:
        return choose_psf(coadd, band, psf, fwhm, fit)
    except NoSeeingError:
        return from_width(ASSUMED_FWHM, "assumed")


def psf_files(psf: Any) -> dict[str, tuple[str, str]]:
    """Identify the file that a ``psf`` argument names, if it names one."""
    is_file = isinstance(psf, str | os.PathLike) and Path(psf).is_file()
    return {"psf": identify(Path(psf))} if is_file else {}
