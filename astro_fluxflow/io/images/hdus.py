"""Find the image, its bands, its weights and its mask among a file's HDUs."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from scipy import ndimage

from ...arrays.out_of_core import ImageLike, View, loaded
from ...arrays.types import Array, Shape
from ...arrays.windows import corner, holds, shape_of, shifted, strips, whole
from ...cautions import caution
from ...errors import InputError, argument, has_argument
from ..cards import number, word
from ..fits_files import check_size, hdu_planes, image_hdus
from ..wcs import footprint, moved, wcs_from_header
from .archives import rubin_fault_bits
from .coadd import Stamp
from .labels import KINDS, WEIGHT_POWERS, band_names, is_science, kind_of, owner_of

# In pixels: the viewer rounds each piece's edges on its own brick's grid.
_ROUNDING = 2
# In pixels: the joined pieces are held in memory.
_LONGEST_SIDE = 10_000


# In pixels: a wider image is not taken for a PSF.
_LARGEST_STAMP = 256
_OWNER_KEYS = ("BRICK", "BAND", "FILTER", "FILTERX", "EXTVER")


@dataclass(kw_only=True)
class RawBand:
    """One band's image, its uncertainty map, masks of its unknown and its saturated pixels, and its PSF."""

    name: str
    data: ImageLike
    weights: ImageLike | None = None
    masked: ImageLike | None = None
    saturated: ImageLike | None = None
    psf: Stamp | None = None


@dataclass(kw_only=True)
class RawImage:
    """The bands and what they share, gathered step by step.

    ``weight_kind`` is a key of `WEIGHT_POWERS`, ``hdu`` the index of the first image in its file,
    and ``files`` the name and SHA-256 of each file read, by role.
    """

    bands: list[RawBand]
    header: fits.Header
    hdu: int | None = None
    weight_kind: str = "invvar"
    maskbits: Any = None
    psfsize: float | None = None
    wcs: WCS | None = None
    files: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        """The shape of each band."""
        return self.bands[0].data.shape

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each band."""
        return tuple(band.name for band in self.bands)


def _sampled(plane: Array, positions: Array, order: int) -> Array:
    return ndimage.map_coordinates(plane, positions.T, order=order, mode="nearest")


def join_bricks(pieces: Sequence[RawImage]) -> RawImage:
    """Extend the grid of the largest piece, whose pixels are kept, and interpolate the others onto it."""
    pieces = sorted(pieces, key=lambda piece: -math.prod(piece.shape))
    main = pieces[0]
    skies = [wcs_from_header(piece.header) for piece in pieces]
    spans = [footprint(sky, piece.shape, skies[0]) for sky, piece in zip(skies, pieces, strict=True)]
    low = np.min([corner(span) for span in spans], axis=0)
    high = np.max([corner(span) + shape_of(span) for span in spans], axis=0)
    low = np.where(low < -_ROUNDING, low, 0)
    high = np.where(high - _ROUNDING > main.shape, high, main.shape)
    shape = tuple((high - low).tolist())
    if max(shape) > _LONGEST_SIDE:
        raise InputError(f"it holds pieces of bricks that lie far apart; {_choose_one_hdu()}.")

    grid = moved(skies[0], low)
    bands: dict[str, Any] = {}
    filled = {}
    maskbits = np.zeros(shape, np.int32)
    for piece, sky, span in zip(pieces, skies, spans, strict=True):
        inside = shifted(span, -low)
        pixels = np.mgrid[inside].reshape(2, -1).T
        pixels = pixels[holds(whole(shape), pixels)]
        positions = np.transpose(sky.world_to_pixel(grid.pixel_to_world(*pixels.T[::-1]))[::-1])
        for band in piece.bands:
            if band.name not in bands:
                data = np.full(shape, np.nan, np.float32)
                weights = np.zeros(shape, np.float32)
                bands[band.name] = RawBand(name=band.name, data=data, weights=weights, psf=band.psf)
                filled[band.name] = np.zeros(shape, bool)
            new = holds(whole(piece.shape), positions) & ~filled[band.name][*pixels.T]
            target = tuple(pixels[new].T)
            source = positions[new]
            joined = bands[band.name]
            data = np.nan_to_num(loaded(band.data).astype(np.float32), posinf=0, neginf=0)
            weights = (data != 0) if band.weights is None else loaded(band.weights)
            # A fifth-order spline does not widen the seeing.
            joined.data[target] = _sampled(data, source, 0 if piece is main else 5)
            sound = piece is main or _sampled(np.float32(weights > 0), source, 1) > 0.99
            joined.weights[target] = _sampled(np.float32(weights), source, 0) * sound
            if piece.maskbits is not None:
                maskbits[target] |= _sampled(loaded(piece.maskbits).astype(np.int32), source, 0)
            filled[band.name][target] = True
    if any(band.weights is None for piece in pieces for band in piece.bands):
        for band in bands.values():
            band.masked = band.weights == 0
            band.weights = None
    return replace(
        main, bands=list(bands.values()), wcs=grid, maskbits=None if main.maskbits is None else maskbits
    )


def bad_weights(cause: str) -> InputError:
    """Refuse an uncertainty map, and offer the argument that replaces it if the caller has one."""
    if has_argument("invvar"):
        return InputError(f"{cause}; give the right one with {argument('invvar')}.")
    return InputError(f"{cause}; correct it, or save the image alone.")


def _choose_one_hdu() -> str:
    if has_argument("hdu"):
        return f"choose one with {argument('hdu')}, or save it alone"
    return "save the right one alone"


def attach_weights(bands: Sequence[RawBand], planes: Sequence[ImageLike]) -> None:
    """Give each band its plane of an uncertainty map."""
    ours, theirs = (
        (len(each), *each[0].shape)[len(each) == 1 :] for each in ([band.data for band in bands], planes)
    )
    if ours != theirs:
        raise bad_weights(f"the weight map has shape {theirs}, not {ours}")
    for band, plane in zip(bands, planes, strict=True):
        band.weights = plane


def _listed(hdus: fits.HDUList, chosen: Sequence[Any]) -> str:
    return ", ".join(f"{hdus.index(each)} {each.name}".strip() for each in chosen[:8])


def _named_hdu(hdus: fits.HDUList, name: int | str) -> Any:
    images = image_hdus(hdus)
    found = [each for each in images if str(name).upper() in (str(hdus.index(each)), each.name.upper())]
    if len(found) != 1:
        raise InputError(
            f"{argument('hdu', name)} does not name one image; "
            f"give the number of one of {_listed(hdus, images)}."
        )
    return found[0]


def _sky_hdus(hdus: fits.HDUList, chosen: int | str | None) -> list[Any]:
    """Return the sky image, or the viewer's ``subimage`` of each brick and band."""
    remedy = "give the sky image instead."
    images = image_hdus(hdus)
    if not images:
        is_table = any(not each.is_image for each in hdus)
        raise InputError(f"it {'is a table, not an' if is_table else 'holds no 2-D'} image; {remedy}")
    images = images if chosen is None else [_named_hdu(hdus, chosen)]
    sky = [each for each in images if kind_of(each.header) == "image"]
    if not sky:
        raise InputError(f"it is {KINDS[kind_of(images[0].header)][0]}, not a sky image; {remedy}")
    pieces = {(word(each.header, "BRICK"), word(each.header, "BAND")) for each in sky}
    if len(pieces) == len(sky) and all(map(all, pieces)):
        return sky

    ranks = [("CTYPE1" in each.header, is_science(each.header)) for each in sky]
    best = [each for each, rank in zip(sky, ranks, strict=True) if rank == max(ranks)]
    if len(best) > 1 and "CTYPE1" in best[0].header:
        several = f"it holds several images (HDU {_listed(hdus, best)})"
        if best[0] is not hdus[0]:
            raise InputError(f"{several}; {_choose_one_hdu()}.")
        caution(f"{several}, and the primary one is taken; otherwise {_choose_one_hdu()}")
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


def _check_sense(mask: ImageLike, data: ImageLike) -> None:
    balance = 0
    for rows in strips(mask.shape):
        measured = np.nan_to_num(data[rows]) != 0
        balance += np.sum(np.where(mask[rows] == 0, 1, -1), where=measured)
    if balance < 0:
        raise InputError("its mask is 1 on most measured pixels; invert or delete it, since 1 means unknown.")


def _with_bits(mask: ImageLike, bits: int) -> ImageLike:
    return View(mask.shape, bool, lambda window: mask[window].astype(np.int64) & bits != 0)


def _attach_masks(bands: Sequence[RawBand], masks: Sequence[ImageLike], header: fits.Header) -> None:
    """Use a mask whose cards name its bits, or one of zeros and ones. Others have unknown meanings."""
    unknown, saturated = rubin_fault_bits(header)
    if unknown:
        for band, mask in zip(bands, masks, strict=True):
            band.masked = _with_bits(mask, unknown)
            band.saturated = _with_bits(mask, saturated)
    elif all(np.isin(mask[rows], (0, 1)).all() for mask in masks for rows in strips(mask.shape)):
        for band, mask in zip(bands, masks, strict=True):
            _check_sense(mask, band.data)
            band.masked = mask


def _own_psf(hdus: fits.HDUList, sky: Any, band: str) -> Stamp | None:
    """Find the one PSF extension that leaves no doubt of its band, its image or the size of its pixel.

    Its cards say so, or it is named after the image, as in Euclid's bundles, where both share one grid.
    """
    owner = owner_of(sky.header) if len(sky.shape) == 2 else ""

    def belongs(header: fits.Header) -> bool:
        by_name = owner and owner_of(header) == owner
        by_cards = band and word(header, "BAND") == band and number(header, "PIXSCALE")
        return bool(by_name or by_cards) and word(header, "EXTVER") == word(sky.header, "EXTVER")

    found = [each for each in image_hdus(hdus) if kind_of(each.header) == "psf" and belongs(each.header)]
    if len(found) != 1 or len(found[0].shape) != 2 or max(found[0].shape) > _LARGEST_STAMP:
        return None
    (image,) = hdu_planes(found[0], lazy=False)
    return Stamp(image=loaded(image), band=band, header=found[0].header)


def _assemble(hdus: fits.HDUList, sky: Sequence[Any], *, lazy: bool, weights: bool) -> RawImage:
    """Gather images on one grid, each with its own maps."""
    raw = RawImage(bands=[], header=full_header(hdus, sky[0]), hdu=hdus.index(sky[0]))
    for hdu in sky:
        check_size(hdu.shape[-2:])
        if hdu.shape != sky[0].shape:
            raise InputError(f"its images (HDU {_listed(hdus, sky)}) differ in shape; {_choose_one_hdu()}.")
        planes = hdu_planes(hdu, lazy=lazy)
        names = band_names(full_header(hdus, hdu), len(planes))
        bands = [
            RawBand(name=name, data=plane, psf=_own_psf(hdus, hdu, name))
            for name, plane in zip(names, planes, strict=True)
        ]
        found = _partner(hdus, hdu, WEIGHT_POWERS) if weights else None
        if found is not None:
            attach_weights(bands, hdu_planes(found, lazy=lazy))
            raw.weight_kind = kind_of(found.header)
        found = _partner(hdus, hdu, ["mask"])
        if found is not None and found.shape == hdu.shape:
            _attach_masks(bands, hdu_planes(found, lazy=lazy), found.header)
        raw.bands += bands
    found = _partner(hdus, sky[0], ["maskbits"])
    if found is not None:
        raw.maskbits = hdu_planes(found, lazy=lazy)[0]
    return raw


def find_image(
    hdus: fits.HDUList, *, lazy: bool, hdu: int | str | None = None, weights: bool = True
) -> RawImage:
    """Sort out a brick, a viewer cutout or a plain image. See `hdu_planes` for ``lazy``."""
    bricks: dict[str, list[Any]] = {}
    for each in _sky_hdus(hdus, hdu):
        bricks.setdefault(word(each.header, "BRICK"), []).append(each)
    pieces = [_assemble(hdus, sky, lazy=lazy, weights=weights) for sky in bricks.values()]
    raw = pieces[0] if len(pieces) == 1 else join_bricks(pieces)
    is_stamp = "CTYPE1" not in raw.header and max(raw.shape) <= _LARGEST_STAMP
    if is_stamp and "BAND" in raw.header and np.isclose(loaded(raw.bands[0].data).sum(), 1, atol=0.05):
        remedy = f"give it as {argument('psf')}" if has_argument("psf") else "give the sky image instead"
        raise InputError(f"it is a PSF, not a sky image; {remedy}.")
    return raw
