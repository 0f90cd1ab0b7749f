"""Read any supported input as a `Coadd`."""

import logging
import os
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from ..errors import InputError
from ..optics import regrid
from ..optics.arrays import Image, Mask, Shape
from ..optics.psf import SURVEY_PIXEL
from . import legacy
from .calibration import calibrate
from .coadd import Band, Coadd
from .coordinates import pixel_arcsec, zoomed
from .files import blaming, number
from .layout import Layers, choose_bands
from .sources import gather

log = logging.getLogger(__name__)

# Pixels of these sizes, in arcsec, are used as they are.
_NATIVE = (0.257, 0.275)
_FEWEST_PIXELS = 100
# A coadd's SATURATE card is only the least of its exposures' scaled limits.
_SATURATION_MARGIN = 0.8


def _blank(data: Image) -> Mask:
    """Find the exact zeros that mean no data. Quantised sky has honest zeros too, but scattered."""
    zero = data == 0
    if not zero.any() or zero.all():
        return zero
    areas = np.logical_or.reduce([ndimage.grey_opening(zero, size) for size in ((3, 3), (1, 11), (11, 1))])
    levels = abs(data[~zero])
    quantised = np.count_nonzero(levels == levels.min()) > max(0.5 * np.count_nonzero(zero & ~areas), 30)
    return areas if quantised else zero


def take_band(layers: Layers, index: int) -> Band:
    """Take one plane, in the file's own units and grid."""
    name, header = layers.bands[index], layers.header
    with np.errstate(over="ignore", invalid="ignore"):
        data = layers.data[index].astype(np.float32)
    known = np.isfinite(data)
    data[~known] = 0
    invvar = (
        None if layers.invvar is None else np.nan_to_num(layers.invvar[index].astype(np.float32), posinf=0)
    )
    known &= ~_blank(data) if invvar is None else invvar > 0
    if layers.masked is not None:
        known &= ~np.broadcast_to(np.asarray(layers.masked, bool), layers.data.shape)[index]

    saturated = np.zeros(data.shape, bool)
    if layers.maskbits is not None and name in legacy.BAD_BIT:
        bits = layers.maskbits.astype(np.int32, copy=False)
        saturated = bits & (1 << legacy.SATURATED_BIT[name]) != 0
        known &= bits & (1 << legacy.BAD_BIT[name]) == 0
        if invvar is None:
            known &= ~saturated
    if (limit := number(header, "SATURATE") or 0) > 0:
        clipped = data > _SATURATION_MARGIN * limit
        saturated, known = saturated | clipped, known & ~clipped

    seeing = None
    if layers.psfsize is not None:
        seeing = layers.psfsize / legacy.PSFSIZE_RATIO, "psfsize"
    elif 0.4 < (stated := number(header, "SEEING") or 0) < 3 and not layers.is_cube:
        seeing = stated, "header"
    return Band(name=name, data=data, known=known, invvar=invvar, saturated=saturated, seeing=seeing)


def _on_grid(band: Band, shape: Shape, factor: float, *, per_native_pixel: bool) -> Band:
    """Multiply a band's flux by ``factor`` and gather it into ``shape`` pixels."""
    data, known, invvar, saturated = band.data, band.known, band.invvar, band.saturated
    gathered = data.size / float(np.prod(shape))
    if data.shape != shape:
        measured, known = regrid.average_known(data, band.known, shape)
        blank = regrid.average(data == 0, shape) > 0.2
        data = np.where(known, measured, np.where(blank, 0, regrid.average(data, shape)))
        saturated = regrid.average(saturated, shape) > 0.1
        if invvar is not None:
            # Averaging independent pixels lowers the noise; the viewer's are interpolated ones.
            invvar = regrid.average(invvar * band.known, shape) * (1 if per_native_pixel else gathered)
    factor *= gathered
    invvar = None if invvar is None else invvar / np.float32(factor**2)
    return replace(band, data=data * np.float32(factor), known=known, invvar=invvar, saturated=saturated)


def _survey_shape(shape: Shape, pixel: tuple[float, float]) -> Shape:
    """Return the grid of nearly survey-sized pixels whose corners are the input's."""
    if max(pixel) > _NATIVE[1]:
        raise InputError(
            f'its pixels are too coarse ({max(pixel):.3g}", the limit is {_NATIVE[1]}"); '
            f"download a Legacy Surveys cutout with pixscale={SURVEY_PIXEL}."
        )
    if min(pixel) >= _NATIVE[0]:
        return shape
    return tuple(
        max(round(length * size / SURVEY_PIXEL), 1) for length, size in zip(shape, pixel, strict=True)
    )


def read_coadd(
    source: Any,
    *,
    band: str | None = None,
    wcs: Any = None,
    invvar: Any = None,
    zero_point: float | None = None,
) -> Coadd:
    """Read a brick, a viewer cutout or a plain image onto the survey's grid.

    Parameters
    ----------
    source : path, `~astropy.io.fits.HDUList`, `~astropy.nddata.CCDData`, `~astropy.nddata.Cutout2D` or array
        The image or cube. A brick's invvar, maskbits and psfsize files are found beside it.
    band : str, optional
        The one band to read. By default a cube keeps every band that has data.
    wcs : `~astropy.wcs.WCS`, `~astropy.io.fits.Header` or path, optional
        Replaces the source's WCS. A file may be FITS or a text header.
    invvar : array or path, optional
        Replaces the source's inverse variance.
    zero_point : float, optional
        The AB magnitude of a pixel value of one. It replaces the header's.

    Raises
    ------
    InputError
        If the input cannot be used. The message names the cause and the remedy.
    """
    with blaming(source if isinstance(source, str | os.PathLike) else "input"):
        layers, sky = gather(source, wcs, invvar)
        if band is not None and layers.bands == ("",):
            layers.bands = (band.lower(),)
        stored, sides = layers.data.shape[1:], pixel_arcsec(sky)
        shape, pixel = _survey_shape(stored, sides), float(np.sqrt(np.prod(sides)))
        factor, unit = calibrate(layers.data, layers.header, pixel, zero_point)
        viewer = legacy.is_viewer(layers.header)
        bands = [
            _on_grid(take_band(layers, i), shape, factor, per_native_pixel=viewer)
            for i in choose_bands(layers.bands, band)
        ]
        counts = [np.count_nonzero(each.known) for each in bands]
        if max(counts) < _FEWEST_PIXELS:
            raise InputError(
                f"it has no usable data ({max(counts)} measured pixels, {_FEWEST_PIXELS} needed); "
                "choose another band or a larger, covered area."
            )
    for each, count in zip(bands, counts, strict=True):
        if count < _FEWEST_PIXELS:
            log.warning("band %s has no data and is left out", each.name or "?")

    maskbits = None if layers.maskbits is None else regrid.nearest(layers.maskbits, shape).astype(np.int32)
    return Coadd(
        planes=tuple(each for each, count in zip(bands, counts, strict=True) if count >= _FEWEST_PIXELS),
        is_cube=layers.is_cube and band is None,
        wcs=zoomed(sky, (shape[0] / stored[0], shape[1] / stored[1]), shape),
        unit=unit,
        header=layers.header,
        input_pixel=pixel,
        input_shape=stored,
        factor=factor,
        maskbits=maskbits,
        files=layers.files,
    )
