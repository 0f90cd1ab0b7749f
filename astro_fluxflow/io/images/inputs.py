"""Gather an input's image, weights and masks, from files or from objects in memory."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS

from ...arrays.out_of_core import ImageLike, loaded
from ...arrays.windows import strips
from ...errors import InputError, argument
from ..checksums import identify
from ..filenames import MAP_NAME
from ..fits_files import array_planes, blaming, check_size, hdu_planes, image_hdus, open_fits
from ..legacy_surveys.filenames import companion
from ..output.result import Result
from ..wcs import celestial, read_wcs, wcs_from_header
from .calibration import is_viewer
from .hdus import RawBand, RawImage, attach_weights, find_image
from .labels import KINDS, WEIGHT_POWERS, band_names, choose_bands, kind_of

_OWN_OUTPUT = (
    "it is already an output of astro-fluxflow; sharpen the original coadd, or measure the whole result."
)


def opened_from(source: Any) -> dict[str, tuple[str, str]]:
    """Identify the file behind an HDU list, which must not be replaced although its pixels may differ."""
    name = source.filename() if isinstance(source, fits.HDUList) else None
    return {"opened": identify(Path(name))} if name and Path(name).is_file() else {}


def output_hdu(hdus: fits.HDUList) -> Any:
    """Return the image HDU of a file that `superres` wrote, which fpack may have moved, or `None`."""
    return next((hdu for hdu in hdus if "AFFFMT" in hdu.header), None)


def _check_match(header: fits.Header, raw: RawImage) -> None:
    if "CTYPE1" in header and "CTYPE1" in raw.header:
        ours = raw.wcs or wcs_from_header(raw.header)
        theirs = wcs_from_header(header)
        x = [0, raw.shape[1], 0]
        y = [0, 0, raw.shape[0]]
        apart = ours.pixel_to_world(x, y).separation(theirs.pixel_to_world(x, y))
        if not (apart < min(ours.proj_plane_pixel_scales()) / 2).all():
            raise InputError("it covers other sky than the image; give the matching file.")


def _open_map(raw: RawImage, role: str, path: Path, stack: ExitStack) -> tuple[fits.Header, list[ImageLike]]:
    """Open the file of an ``invvar``, ``maskbits`` or ``psfsize`` map."""
    name = f"{role} file {path}"
    with blaming(name):
        images = image_hdus(stack.enter_context(open_fits(path)))
        if not images:
            raise InputError("it holds no image; give the matching map.")
        kinds = WEIGHT_POWERS if role == "invvar" else [role]
        hdu = next((each for each in images if kind_of(each.header) in kinds), images[0])
        kind = kind_of(hdu.header)
        if kind not in (*kinds, "image"):
            raise InputError(f"it is {KINDS[kind][0]}; give the {role} map.")
        _check_match(hdu.header, raw)
        theirs = band_names(hdu.header, 1)[0] if len(hdu.shape) == 2 else ""
        if role != "maskbits" and theirs and any(raw.names) and theirs not in raw.names:
            raise InputError(f"it is of band {theirs}, which the image is not; give the matching file.")
        raw.files[role] = identify(path)
        return hdu.header, hdu_planes(hdu, lazy=True, name=name)


def _from_file(path: Path, hdu: int | str | None, stack: ExitStack, *, weights: bool) -> RawImage:
    hdus = stack.enter_context(open_fits(path))
    if output_hdu(hdus) is not None:
        raise InputError(_OWN_OUTPUT)
    raw = find_image(hdus, lazy=True, hdu=hdu, weights=weights)
    named_as_map = hdu is None and MAP_NAME.search(path.name) and len(image_hdus(hdus)) == 1
    if named_as_map and not any((raw.bands[0].data[rows] < 0).any() for rows in strips(raw.shape)):
        raise InputError(
            f"its name and values are a weight map's; give the sky image, or insist with {argument('hdu')}."
        )
    raw.files["image"] = identify(path)
    found = companion(path, "maskbits")
    if found is not None:
        raw.maskbits = _open_map(raw, "maskbits", found, stack)[1][0]
    found = companion(path, "psfsize")
    if found is not None:
        sizes = loaded(_open_map(raw, "psfsize", found, stack)[1][0])[::8, ::8]
        raw.psfsize = float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else None
    return raw


def _is_card(key: object, value: object) -> bool:
    plain = value.isascii() and value.isprintable() if isinstance(value, str) else False
    finite = isinstance(value, int | float) and bool(np.isfinite(value))
    return (
        isinstance(key, str) and len(key) <= 8 and key.isascii() and key.isidentifier() and (plain or finite)
    )


def _from_array(source: Any) -> RawImage:
    """Take a CCDData, a Cutout2D, a Quantity, or a plain or masked array."""
    values = source.data if hasattr(source, "wcs") else source
    data = np.asarray(values)
    planes = array_planes(data)
    check_size(planes[0].shape)
    header = fits.Header()
    meta = getattr(source, "meta", None) or {}
    if isinstance(meta, fits.Header):
        header = meta.copy()
    else:
        header.update({key: value for key, value in meta.items() if _is_card(key, value)})
    unit = getattr(source, "unit", None) or getattr(values, "unit", None)
    # CCDData insists on a unit, so counts or nanomaggies on a viewer cutout say nothing new.
    physical = isinstance(unit, units.UnitBase) and unit.is_equivalent((units.Jy, units.Jy / units.sr))
    if isinstance(unit, units.UnitBase) and unit.to_string() and (physical or not is_viewer(header)):
        header["BUNIT"] = unit.to_string()
    names = band_names(header, len(planes))
    bands = [RawBand(name=name, data=plane) for name, plane in zip(names, planes, strict=True)]
    raw = RawImage(bands=bands, header=header, wcs=getattr(source, "wcs", None))
    mask = getattr(source, "mask", getattr(values, "mask", None))
    if mask is not None:
        for band, plane in zip(bands, array_planes(np.broadcast_to(mask, data.shape)), strict=True):
            band.masked = plane
    uncertainty = getattr(source, "uncertainty", None)
    if uncertainty is not None:
        kinds = {"ivar": "invvar", "var": "variance", "std": "rms"}
        if uncertainty.uncertainty_type in kinds:
            raw.weight_kind = kinds[uncertainty.uncertainty_type]
            attach_weights(bands, array_planes(np.broadcast_to(uncertainty.array, data.shape)))
    return raw


def from_memory(source: Any, hdu: int | str | None = None, *, weights: bool = True) -> RawImage:
    """Take an HDU list, an HDU, or an array of any kind."""
    if isinstance(source, fits.PrimaryHDU | fits.ImageHDU | fits.CompImageHDU):
        source = fits.HDUList([source])
    if isinstance(source, fits.HDUList):
        return find_image(source, lazy=False, hdu=hdu, weights=weights)
    return _from_array(source)


def _digest(raw: RawImage) -> str:
    digest = hashlib.sha256()
    for band in raw.bands:
        for rows in strips(raw.shape):
            digest.update(np.ascontiguousarray(band.data[rows]).data)
    return digest.hexdigest()


def replace_weights(raw: RawImage, chosen: list[RawBand], invvar: Any, stack: ExitStack) -> None:
    """Attach a map of every band, or of the ``chosen`` ones."""
    raw.weight_kind = "invvar"
    if isinstance(invvar, str | os.PathLike):
        header, planes = _open_map(raw, "invvar", Path(invvar), stack)
        kind = kind_of(header)
        raw.weight_kind = kind if kind in WEIGHT_POWERS else "invvar"
    elif np.ndim(invvar) == 0:
        planes = array_planes(np.broadcast_to(invvar, raw.shape)) * len(chosen)
    else:
        planes = array_planes(np.asarray(invvar))
    attach_weights(chosen if len(planes) == len(chosen) else raw.bands, planes)


@contextmanager
def gather(
    source: Any, *, band: str | None, hdu: int | str | None, wcs: Any, invvar: Any
) -> Iterator[tuple[RawImage, list[RawBand], WCS]]:
    """Open all that belongs to ``source``, and choose bands; ``wcs`` and ``invvar`` replace its own."""
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            raw = _from_file(Path(source), hdu, stack, weights=invvar is None)
            invvar = companion(Path(source), "invvar") if invvar is None else invvar
        else:
            if isinstance(source, Result) or (isinstance(source, fits.HDUList) and output_hdu(source)):
                raise InputError(_OWN_OUTPUT)
            raw = from_memory(source, hdu, weights=invvar is None)
            if "AFFFMT" in raw.header:
                raise InputError(_OWN_OUTPUT)
            raw.files = {"image": ("array", _digest(raw)), **opened_from(source)}

        chosen = [raw.bands[index] for index in choose_bands(raw.names, band)]
        if band is not None and raw.names == ("",):
            chosen[0].name = str(band).strip().lower()
        if invvar is not None:
            replace_weights(raw, chosen, invvar, stack)
        if raw.maskbits is not None and raw.maskbits.shape != raw.shape:
            raise InputError(
                f"its maskbits has shape {raw.maskbits.shape}, not {raw.shape}; give the matching map."
            )

        if isinstance(wcs, str | os.PathLike):
            path = Path(wcs)
            wcs = read_wcs(path)
            raw.files["wcs"] = identify(path)
        wcs = next(each for each in (wcs, raw.wcs, raw.header) if each is not None)
        yield raw, chosen, wcs_from_header(wcs) if isinstance(wcs, fits.Header) else celestial(wcs)
