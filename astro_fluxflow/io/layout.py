"""Find the image, its bands, its weights and its mask among a file's HDUs."""

import logging
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from astropy.io import fits

from ..errors import InputError
from .cards import number, word
from .coadd import Stamp
from .files import check_size, hdu_planes, image_hdus
from .labels import KINDS, WEIGHT_POWERS, band_names, is_science, kind_of, owner_of
from .layers import Layer, Layers
from .planes import Plane, loaded
from .subimage import join_bricks
from .windows import strips

log = logging.getLogger(__name__)

_LARGEST_STAMP = 256
_OWNER_KEYS = ("BRICK", "BAND", "FILTER", "FILTERX", "EXTVER")


def attach_weights(bands: Sequence[Layer], planes: Sequence[Plane]) -> None:
    """Give each band its plane of an uncertainty map."""
    ours, theirs = (
        (len(each), *each[0].shape)[len(each) == 1 :] for each in ([band.data for band in bands], planes)
    )
    if ours != theirs:
        raise InputError(
            f"the weight map has shape {theirs}, not {ours}; give the matching one with --invvar."
        )
    for band, plane in zip(bands, planes, strict=True):
        band.weights = plane


def _listed(hdus: fits.HDUList, chosen: Sequence[Any]) -> str:
    return ", ".join(f"{hdus.index(each)} {each.name}".strip() for each in chosen[:8])


def _named_hdu(hdus: fits.HDUList, name: int | str) -> Any:
    images = image_hdus(hdus)
    found = [each for each in images if str(name).upper() in (str(hdus.index(each)), each.name.upper())]
    if len(found) != 1:
        raise InputError(
            f"--hdu {name} does not name one image; give the number of one of {_listed(hdus, images)}."
        )
    return found[0]


def _sky_hdus(hdus: fits.HDUList, chosen: int | str | None) -> list[Any]:
    """Return the sky image, or the viewer's ``subimage`` of each brick and band."""
    remedy = "give the sky image instead."
    if not (images := image_hdus(hdus)):
        is_table = any(not each.is_image for each in hdus)
        raise InputError(f"it {'is a table, not an' if is_table else 'holds no 2-D'} image; {remedy}")
    images = images if chosen is None else [_named_hdu(hdus, chosen)]
    if not (sky := [each for each in images if kind_of(each.header) == "image"]):
        raise InputError(f"it is {KINDS[kind_of(images[0].header)][0]}, not a sky image; {remedy}")
    pieces = {(word(each.header, "BRICK"), word(each.header, "BAND")) for each in sky}
    if len(pieces) == len(sky) and all(map(all, pieces)):
        return sky

    ranks = [("CTYPE1" in each.header, is_science(each.header)) for each in sky]
    best = [each for each, rank in zip(sky, ranks, strict=True) if rank == max(ranks)]
    if len(best) > 1 and "CTYPE1" in best[0].header:
        several = f"it holds several images (HDU {_listed(hdus, best)})"
        if best[0] is not hdus[0]:
            raise InputError(f"{several}; choose one with --hdu, or save it alone.")
        log.warning("%s: taking the primary one; --hdu chooses another", several)
    return best[:1]


def _partner(hdus: fits.HDUList, sky: Any, kinds: Container[str]) -> Any:
    """Find the next HDU of one of ``kinds`` whose cards do not give it to another image."""
    owners = {owner_of(each.header) for each in image_hdus(hdus) if kind_of(each.header) == "image"} - {""}

    def agrees(other: Any) -> bool:
        if {owner_of(sky.header), owner_of(other.header)} <= owners:
            return owner_of(sky.header) == owner_of(other.header)
        pairs = ((word(sky.header, key), word(other.header, key)) for key in _OWNER_KEYS)
        return all(ours == theirs or not (ours and theirs) for ours, theirs in pairs)

    found = [each for each in image_hdus(hdus) if kind_of(each.header) in kinds and agrees(each)]
    return min(found, key=lambda each: (hdus.index(each) - hdus.index(sky)) % len(hdus), default=None)


def full_header(hdus: fits.HDUList, hdu: Any) -> fits.Header:
    """Return an HDU's cards, with those that it inherits from an empty primary HDU."""
    header = hdu.header.copy()
    if not hdus[0].header.get("NAXIS"):
        header.extend(hdus[0].header, unique=True)
    return header


def _check_sense(mask: Plane, data: Plane) -> None:
    balance = 0
    for rows in strips(mask.shape):
        measured = np.nan_to_num(data[rows]) != 0
        balance += np.sum(np.where(mask[rows] == 0, 1, -1), where=measured)
    if balance < 0:
        raise InputError("its mask is 1 on most measured pixels; invert or delete it, since 1 means unknown.")


def _own_psf(hdus: fits.HDUList, sky: Any, band: str) -> Stamp | None:
    """Find the one PSF extension that leaves no doubt of its band, its image or the size of its pixel."""
    found = [
        each
        for each in image_hdus(hdus)
        if kind_of(each.header) == "psf"
        and band
        and word(each.header, "BAND") == band
        and word(each.header, "EXTVER") == word(sky.header, "EXTVER")
        and number(each.header, "PIXSCALE")
    ]
    if len(found) != 1 or len(found[0].shape) != 2 or max(found[0].shape) > _LARGEST_STAMP:
        return None
    (image,) = hdu_planes(found[0], lazy=False)
    return Stamp(image=image, band=band, header=found[0].header)


def _assemble(hdus: fits.HDUList, sky: Sequence[Any], *, lazy: bool, weights: bool) -> Layers:
    """Gather images on one grid, each with its own maps."""
    layers = Layers(bands=[], header=full_header(hdus, sky[0]), hdu=hdus.index(sky[0]))
    for hdu in sky:
        check_size(hdu.shape[-2:])
        if hdu.shape != sky[0].shape:
            raise InputError(f"its images (HDU {_listed(hdus, sky)}) differ in shape; choose one with --hdu.")
        planes = hdu_planes(hdu, lazy=lazy)
        names = band_names(full_header(hdus, hdu), len(planes))
        bands = [
            Layer(name=name, data=plane, psf=_own_psf(hdus, hdu, name))
            for name, plane in zip(names, planes, strict=True)
        ]
        if weights and (found := _partner(hdus, hdu, WEIGHT_POWERS)) is not None:
            attach_weights(bands, hdu_planes(found, lazy=lazy))
            layers.weight_kind = kind_of(found.header)
        if (found := _partner(hdus, hdu, ["mask"])) is not None and found.shape == hdu.shape:
            masks = hdu_planes(found, lazy=lazy)
            # As CCDData saves it. Other bit masks have unknown meanings.
            if all(np.isin(mask[rows], (0, 1)).all() for mask in masks for rows in strips(mask.shape)):
                for band, mask in zip(bands, masks, strict=True):
                    _check_sense(mask, band.data)
                    band.masked = mask
        layers.bands += bands
    if (found := _partner(hdus, sky[0], ["maskbits"])) is not None:
        layers.maskbits = hdu_planes(found, lazy=lazy)[0]
    return layers


def find_layers(
    hdus: fits.HDUList, *, lazy: bool, hdu: int | str | None = None, weights: bool = True
) -> Layers:
    """Sort out a brick, a viewer cutout or a plain image. See `hdu_planes` for ``lazy``."""
    bricks: dict[str, list[Any]] = {}
    for each in _sky_hdus(hdus, hdu):
        bricks.setdefault(word(each.header, "BRICK"), []).append(each)
    pieces = [_assemble(hdus, sky, lazy=lazy, weights=weights) for sky in bricks.values()]
    layers = pieces[0] if len(pieces) == 1 else join_bricks(pieces)
    is_stamp = "CTYPE1" not in layers.header and max(layers.shape) <= _LARGEST_STAMP
    if is_stamp and "BAND" in layers.header and np.isclose(loaded(layers.bands[0].data).sum(), 1, atol=0.05):
        raise InputError("it is a PSF, not a sky image; give it to --psf.")
    return layers
