"""Read any image on its own grid, to compare it with another."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from ..errors import InputError
from ..optics.arrays import Image
from ..optics.psf import SURVEY_PIXEL
from ..optics.pyramid import repeat
from .calibration import calibrate
from .coordinates import pixel_arcsec, wcs_from_header, zoomed
from .files import blaming, identify, open_fits, pixels
from .layout import Layers, choose_bands, find_layers
from .product import is_output
from .reader import take_band
from .record import Flag, Record
from .sources import from_array


@dataclass(frozen=True)
class Picture:
    """One band's flux a pixel in ``unit``, NaN where unknown. ``origin`` is its file's name and SHA-256."""

    data: Image
    wcs: WCS | None
    unit: str | None
    origin: tuple[str, str]


def _one_band(names: tuple[str, ...], band: str | None) -> int:
    if len(chosen := choose_bands(names, band)) > 1:
        raise InputError(f"it has {len(names)} bands; choose one with --band.")
    return chosen[0]


def _from_record(record: Record, band: str | None) -> Picture:
    index, scale = _one_band(record.coadd.bands, band), record.scale
    rows, columns = record.shape[-2:]
    data = record.image.read((slice(index * rows, (index + 1) * rows), slice(0, columns)))
    data[repeat(record.band_records[index].flags & Flag.NO_DATA != 0, scale)] = np.nan
    return Picture(
        data, zoomed(record.coadd.wcs, (scale, scale), data.shape), record.coadd.unit, record.files["image"]
    )


def _layers(hdus: fits.HDUList) -> Layers:
    if not is_output(hdus):
        return find_layers(hdus)
    layers = find_layers(fits.HDUList(hdus[:1]))
    if "MASK" in hdus and hdus["MASK"].shape == hdus[0].shape:
        layers.masked = pixels(hdus["MASK"]) & Flag.NO_DATA
    return layers


def read_picture(source: Any, *, band: str | None, zero_point: float | None, role: str) -> Picture:
    """Read an output, a coadd, an HST image or an array. Errors blame the file, or else the ``role``."""
    is_path = isinstance(source, str | os.PathLike)
    with blaming(source if is_path else role):
        if isinstance(source, Record):
            return _from_record(source, band)
        if is_path:
            with open_fits(Path(source)) as hdus:
                layers = _layers(hdus)
        else:
            layers = _layers(source) if isinstance(source, fits.HDUList) else from_array(source)
        wcs = layers.wcs or (wcs_from_header(layers.header) if "CTYPE1" in layers.header else None)
        pixel = SURVEY_PIXEL if wcs is None else float(np.sqrt(np.prod(pixel_arcsec(wcs))))
        factor, unit = calibrate(layers.data, layers.header, pixel, zero_point)
        # A reference's filter has a name of its own.
        plane = take_band(layers, _one_band(layers.bands, band) if layers.is_cube else 0)
        # Zeros are data in a simulation without noise, which has no negative pixel.
        known = (
            plane.known
            if plane.data.min() < 0 or layers.masked is not None
            else plane.known | (plane.data == 0)
        )
        data = np.where(known, plane.data * np.float32(factor), np.nan)
        return Picture(data, wcs, unit, identify(Path(source)) if is_path else ("array", ""))
