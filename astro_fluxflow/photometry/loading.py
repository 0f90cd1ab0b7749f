"""Open whatever is to be measured as a `Product`."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from ..errors import InputError
from ..io.coadd import Band, Coadd
from ..io.files import blaming, identify, open_fits
from ..io.layout import choose_bands
from ..io.product import (
    Product,
    ProductBand,
    is_output,
    product_from_file,
    product_from_record,
)
from ..io.reader import read_coadd
from ..io.record import Flag, Record
from ..optics import psf as stamps
from ..optics import smoothing
from ..optics.psf_field import PSFField
from ..superres.field import prepare_field
from ..superres.seeing import NoSeeingError, StarFit, choose_psf

log = logging.getLogger(__name__)

# In arcsec. A profile fit can make up for a PSF that is too narrow, but not for one too wide.
_ASSUMED_SEEING = 0.8


def _coadd_band(coadd: Coadd, band: Band, psf: Any, fwhm: Any) -> ProductBand:
    def choose(fit: StarFit) -> PSFField:
        try:
            return choose_psf(coadd, band, psf, fwhm, fit)
        except NoSeeingError:
            log.warning('no star gives the seeing: assuming %s"; --fwhm or --psf is better', _ASSUMED_SEEING)
            return PSFField.uniform(stamps.moffat_stamp(_ASSUMED_SEEING / stamps.SURVEY_PIXEL), "assumed")

    field = prepare_field(band, choose)
    on_coadd = partial(field.on_coadd, band.data.shape)
    flags = on_coadd(field.flags & ~np.uint8(Flag.UNSHARPENED), Flag.NO_DATA)
    image = np.where(flags & Flag.NO_DATA, 0, band.data)
    if (filled := flags & Flag.FILLED != 0).any():
        bridged = smoothing.fill(field.data, (field.weight > 0) | (field.data != 0)) + field.sky
        image[filled] = on_coadd(bridged)[filled]
    return ProductBand(
        name=band.name,
        image=image,
        observed=image,
        invvar=on_coadd(field.invvar),
        flags=flags,
        residual=None,
        psf=field.psf,
        psf_window=field.window,
    )


def _sharpened(source: Any, band: str | None) -> Product | None:
    if isinstance(source, Record):
        return product_from_record(source, band)
    if isinstance(source, fits.HDUList) and is_output(source):
        return product_from_file(source, band, ("array", ""), lazy=False)
    if isinstance(source, str | os.PathLike):
        with open_fits(Path(source)) as hdus:
            if is_output(hdus):
                return product_from_file(hdus, band, identify(Path(source)), lazy=True)
    return None


def load(source: Any, *, band: str | None, psf: Any, fwhm: Any, **reading: Any) -> Product:
    """Open an output of `superresolve`, or a coadd with the options of `read_coadd` and its PSF."""
    name = source if isinstance(source, str | os.PathLike) else "input"
    with blaming(name):
        product = _sharpened(source, band)
        settled = {**reading, "psf": psf, "fwhm": fwhm} if product else reading
        given = [option for option, value in settled.items() if value is not None]
        if given and (product or isinstance(source, Coadd)):
            raise InputError(f"it already holds its own {given[0]}; leave that option out.")
    if product is not None:
        return product

    coadd = source if isinstance(source, Coadd) else read_coadd(source, band=band, **reading)
    with blaming(name):
        planes = [coadd.planes[index] for index in choose_bands(coadd.bands, band)]
        return Product(
            bands=tuple(_coadd_band(coadd, plane, psf, fwhm) for plane in planes),
            is_cube=coadd.is_cube and band is None,
            wcs=coadd.wcs,
            shape=coadd.input_shape,
            unit=coadd.unit,
            target=None,
            origin=coadd.files["image"],
        )
