"""Gather the layers of an input, from files or from objects in memory."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS

from ..errors import InputError
from . import legacy
from .coordinates import celestial, read_wcs, wcs_from_header
from .files import blaming, identify, image_hdus, open_fits, pixels
from .layout import Layers, as_cube, band_names, find_layers, inverse_variance, weight_hdus


def _check_same_sky(header: fits.Header, layers: Layers) -> None:
    if "CTYPE1" in header and "CTYPE1" in layers.header:
        ours, theirs = wcs_from_header(layers.header), wcs_from_header(header)
        corners = [[0, 0], [layers.data.shape[2], 0], [0, layers.data.shape[1]]]
        if not np.allclose(theirs.wcs_world2pix(ours.wcs_pix2world(corners, 0), 0), corners, atol=0.5):
            raise InputError("it covers other sky than the image; give the matching file.")


def _attach(layers: Layers, role: str, path: Path) -> None:
    with blaming(f"{role} file {path}"), open_fits(path) as hdus:
        if not (candidates := (role == "invvar" and weight_hdus(hdus)) or image_hdus(hdus)):
            raise InputError("it holds no image; give the matching map.")
        hdu = candidates[0]
        _check_same_sky(hdu.header, layers)
        if role == "invvar":
            layers.invvar = inverse_variance(hdu)
        elif role == "maskbits":
            layers.maskbits = pixels(hdu)
        elif (sizes := pixels(hdu)[::8, ::8]).any():
            layers.psfsize = float(np.median(sizes[sizes > 0]))
    layers.files[role] = identify(path)


def _from_file(path: Path, *, find_invvar: bool) -> Layers:
    with open_fits(path) as hdus:
        layers = find_layers(hdus)
    layers.files["image"] = identify(path)
    for role in ["invvar"] * find_invvar + ["maskbits", "psfsize"]:
        if (found := legacy.companion(path, role)) is not None:
            _attach(layers, role, found)
    return layers


def from_array(source: Any) -> Layers:
    """Take a CCDData, a Cutout2D, a Quantity, or a plain or masked array."""
    values = source.data if hasattr(source, "wcs") else source
    data = as_cube(np.asarray(values))
    header = fits.Header()
    meta = getattr(source, "meta", None) or {}
    if isinstance(meta, fits.Header):
        header = meta.copy()
    else:
        header.update({key: value for key, value in meta.items() if _is_card(key, value)})
    unit = getattr(source, "unit", None) or getattr(values, "unit", None)
    # CCDData insists on a unit, so one that was put on a viewer cutout says nothing new.
    if isinstance(unit, units.UnitBase) and unit.to_string() and not legacy.is_viewer(header):
        header["BUNIT"] = unit.to_string()
    layers = Layers(data=data, header=header, is_cube=len(data) > 1, bands=band_names(header, len(data)))
    layers.wcs = getattr(source, "wcs", None)
    layers.masked = getattr(source, "mask", getattr(values, "mask", None))
    if (uncertainty := getattr(source, "uncertainty", None)) is not None:
        from astropy.nddata import InverseVariance

        with np.errstate(divide="ignore"):
            layers.invvar = as_cube(uncertainty.represent_as(InverseVariance).array)
    return layers


def _is_card(key: object, value: object) -> bool:
    plain = value.isascii() and value.isprintable() if isinstance(value, str) else False
    finite = isinstance(value, int | float) and bool(np.isfinite(value))
    return (
        isinstance(key, str) and len(key) <= 8 and key.isascii() and key.isidentifier() and (plain or finite)
    )


def gather(source: Any, wcs: Any, invvar: Any) -> tuple[Layers, WCS]:
    """Read everything that belongs to ``source``; ``wcs`` and ``invvar`` replace its own."""
    if isinstance(source, str | os.PathLike):
        layers = _from_file(Path(source), find_invvar=invvar is None)
    else:
        if isinstance(source, fits.PrimaryHDU | fits.ImageHDU | fits.CompImageHDU):
            source = fits.HDUList([source])
        layers = find_layers(source) if isinstance(source, fits.HDUList) else from_array(source)
        layers.files["image"] = "array", hashlib.sha256(np.ascontiguousarray(layers.data).data).hexdigest()

    if "AFFFMT" in layers.header:
        raise InputError("it is already an output of astro-fluxflow; give the original coadd instead.")

    if isinstance(invvar, str | os.PathLike):
        _attach(layers, "invvar", Path(invvar))
    elif invvar is not None:
        layers.invvar = (
            np.broadcast_to(invvar, layers.data.shape)
            if np.ndim(invvar) == 0
            else as_cube(np.asarray(invvar))
        )
    for name, layer, shape in (
        ("inverse variance", layers.invvar, layers.data.shape),
        ("maskbits", layers.maskbits, layers.data.shape[1:]),
    ):
        if layer is not None and layer.shape != shape:
            raise InputError(f"its {name} has shape {layer.shape}, not {shape}; give the matching map.")

    if isinstance(wcs, str | os.PathLike):
        path = Path(wcs)
        wcs, layers.files["wcs"] = read_wcs(path), identify(path)
    wcs = next(each for each in (wcs, layers.wcs, layers.header) if each is not None)
    return layers, wcs_from_header(wcs) if isinstance(wcs, fits.Header) else celestial(wcs)
