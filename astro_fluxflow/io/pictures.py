"""Read any image on its own grid, to compare it with another."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from ..errors import InputError
from ..optics.arrays import Image
from ..optics.psf import SURVEY_PIXEL
from .calibration import calibrate
from .coordinates import celestial, footprint, moved, pixel_arcsec, wcs_from_header, zoomed
from .files import blaming, hdu_planes, identify, open_fits
from .headers import unit_cards
from .labels import choose_bands
from .layers import Layer, Layers
from .layout import find_layers
from .pixels import take_band
from .planes import Plane, View, resized
from .record import Flag, Record
from .sources import from_memory, output_hdu
from .windows import Window, corner, overlap, shape_of, whole, widened

# In arcsec: more than any astrometric offset.
_MARGIN = 3.0


@dataclass(frozen=True)
class Picture:
    """One band's flux a pixel in ``unit``, NaN where unknown. ``origin`` is its file's name and SHA-256."""

    data: Image
    wcs: WCS | None
    unit: str | None
    origin: tuple[str, str]


def _empty(flags: Plane) -> Plane:
    return View(flags.shape, bool, lambda window: flags[window] & Flag.NO_DATA)


def _from_record(record: Record) -> Layers:
    shape, coadd = record.shape[-2:], record.coadd
    bands = [
        Layer(name=name, data=record.plane(index), masked=_empty(resized(band.flags, shape, np.uint8)))
        for index, (name, band) in enumerate(zip(coadd.bands, record.band_records, strict=True))
    ]
    return Layers(bands=bands, header=unit_cards(record), wcs=zoomed(coadd.wcs, (record.scale,) * 2, shape))


def _from_hdus(hdus: fits.HDUList, *, lazy: bool) -> Layers:
    if (image := output_hdu(hdus)) is None:
        return find_layers(hdus, lazy=lazy)
    layers = find_layers(hdus, lazy=lazy, hdu=hdus.index(image), weights=False)
    if "MASK" in hdus and hdus["MASK"].shape == image.shape:
        for band, flags in zip(layers.bands, hdu_planes(hdus["MASK"], lazy=lazy), strict=True):
            band.masked = _empty(flags)
    return layers


def _open(source: Any, stack: ExitStack) -> tuple[Layers, tuple[str, str]]:
    if isinstance(source, Record):
        return _from_record(source), source.files["image"]
    if isinstance(source, str | os.PathLike):
        return _from_hdus(stack.enter_context(open_fits(Path(source))), lazy=True), identify(Path(source))
    layers = _from_hdus(source, lazy=False) if isinstance(source, fits.HDUList) else from_memory(source)
    return layers, ("array", "")


def _window(layers: Layers, wcs: WCS | None, around: Picture | None) -> Window:
    if wcs is None or around is None or around.wcs is None:
        return whole(layers.shape)
    margin = int(_MARGIN / min(pixel_arcsec(wcs))) + 2
    window = overlap(widened(footprint(around.wcs, around.data.shape, wcs), margin), layers.shape)[0]
    if not all(shape_of(window)):
        raise InputError("the two images do not overlap on the sky; give matching ones.")
    return window


def read_picture(
    source: Any, *, band: str | None, zero_point: float | None, role: str, around: Picture | None = None
) -> Picture:
    """Read an output, a coadd, an HST image or an array, or only its part ``around`` another picture.

    Errors blame the file, or else the ``role``.
    """
    with blaming(source if isinstance(source, str | os.PathLike) else role), ExitStack() as stack:
        layers, origin = _open(source, stack)
        header = layers.header
        wcs = celestial(layers.wcs) if layers.wcs else wcs_from_header(header) if "CTYPE1" in header else None
        pixel = SURVEY_PIXEL if wcs is None else float(np.sqrt(np.prod(pixel_arcsec(wcs))))
        units = calibrate(header, pixel, zero_point, "pixel" if "BUNIT" in header else None)
        # A reference's filter has a name of its own.
        if len(chosen := choose_bands(layers.names, band) if len(layers.bands) > 1 else [0]) > 1:
            raise InputError(f"it has {len(chosen)} bands; choose one with --band.")
        layer, window = layers.bands[chosen[0]], _window(layers, wcs, around)
        plane = take_band(layers, layer, window, units.factor)
        # Zeros are data in a simulation without noise, which has no negative pixel.
        simulated = plane.data.min() >= 0 and layer.masked is None
        data = np.where(plane.known | (simulated and layer.data[window] == 0), plane.data, np.nan)
        return Picture(data, wcs and moved(wcs, corner(window)), units.unit, origin)
