"""Find the image, its bands, its weights and its mask among a file's HDUs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from ..errors import InputError
from .files import image_hdus, pixels, word

# The power that turns each kind of uncertainty map into an inverse variance.
_WEIGHT_POWERS = {
    **dict.fromkeys(("invvar", "ivar", "wgt", "wht", "weight", "inversevariance"), 1),
    **dict.fromkeys(("var", "variance", "varianceuncertainty"), -1),
    **dict.fromkeys(("rms", "err", "error", "sigma", "stddevuncertainty"), -2),
}
_NOT_SKY = {
    **dict.fromkeys(_WEIGHT_POWERS, "a weight map"),
    **dict.fromkeys(("maskbits", "mask", "msk", "dq"), "a mask"),
    **dict.fromkeys(("depth", "psfdepth", "galdepth"), "a depth map"),
    **dict.fromkeys(("model", "blobmodel"), "a model image"),
    "nexp": "a map of exposure counts",
    "psfsize": "a map of the seeing",
    "chi2": "a chi-square map",
    "psf": "a PSF",
}


@dataclass(kw_only=True)
class Layers:
    """An input as it was stored, gathered step by step. ``data`` and ``invvar`` are cubes."""

    data: Any
    header: fits.Header
    is_cube: bool
    bands: tuple[str, ...]
    invvar: Any = None
    maskbits: Any = None
    masked: Any = None
    psfsize: float | None = None
    wcs: WCS | None = None
    files: dict[str, tuple[str, str]] = field(default_factory=dict)


def _kind(header: fits.Header) -> str:
    labels = (word(header, key) for key in ("IMTYPE", "IMAGETYP", "UTYPE", "EXTTYPE", "EXTNAME"))
    return next((label for label in labels if label in _NOT_SKY), "image")


def as_cube(array: Any) -> Any:
    """Give an image a leading band axis."""
    if array.ndim < 2 or array.dtype.kind not in "fiu" or np.prod(array.shape[:-3]) != 1 or not array.size:
        raise InputError(f"an array of shape {array.shape} is not an image; give (y, x) or (band, y, x).")
    return array.reshape(-1, *array.shape[-2:])


def band_names(header: fits.Header, count: int) -> tuple[str, ...]:
    """Name each of ``count`` planes, leaving a name empty where the cards do not settle it."""
    # In a brick, and in a plane cut from a cube, BANDn describe more than this image.
    if count == 1 and (own := word(header, "FILTERX", "BAND")):
        return (own,)
    listed = word(header, "BANDS")
    names = listed.replace(",", " ").split() if "," in listed else list(listed)
    numbered = [name for index in range(count + 1) if (name := word(header, f"BAND{index}"))]
    for candidates in (numbered, names):
        if len(candidates) == count and len(names) <= count:
            return tuple(candidates)
    if count == 1 and (own := word(header, "FILTER", "FPA.FILTER")):
        return (own.replace(".", " ").split(" ")[0],)
    return ("",) * count


def choose_bands(names: tuple[str, ...], band: str | None) -> list[int]:
    """Index the named band, or all of them. A single unnamed plane answers to any name."""
    if band is None or names == ("",):
        return list(range(len(names)))
    if band.lower() not in names:
        offer = f"choose one of {', '.join(names)}" if any(names) else "leave out --band"
        raise InputError(f"it has no band {band!r}; {offer}.")
    return [names.index(band.lower())]


def inverse_variance(hdu: Any) -> Any:
    """Read an uncertainty map as a cube of inverse variance, which is what an unlabelled one is."""
    with np.errstate(divide="ignore", over="ignore"):
        return as_cube(pixels(hdu)).astype(np.float32) ** _WEIGHT_POWERS.get(_kind(hdu.header), 1)


def weight_hdus(hdus: fits.HDUList) -> list[Any]:
    """List the HDUs that are labelled as uncertainty maps."""
    return [hdu for hdu in image_hdus(hdus) if _kind(hdu.header) in _WEIGHT_POWERS]


def _sky_hdus(hdus: fits.HDUList) -> list[Any]:
    remedy = "give the sky image instead."
    if not (images := image_hdus(hdus)):
        raise InputError(f"it is {'a table' if len(hdus) > 1 else 'only a header'}, not an image; {remedy}")
    header = images[0].header
    if not (sky := [hdu for hdu in images if _kind(hdu.header) == "image"]):
        raise InputError(f"it is {_NOT_SKY[_kind(header)]}, not a sky image; {remedy}")
    if "BAND" in header and "CTYPE1" not in header and np.isclose(pixels(images[0]).sum(), 1, atol=0.05):
        raise InputError("it is a PSF, not a sky image; give it to --psf.")
    labelled = [hdu for hdu in sky if "BAND" in hdu.header and word(hdu.header, "IMAGETYP") == "image"]
    if len({(word(hdu.header, "BRICK"), hdu.shape) for hdu in labelled}) > 1:
        raise InputError("it holds pieces of several bricks; download the cutout without `subimage`.")
    return labelled or sky[:1]


def find_layers(hdus: fits.HDUList) -> Layers:
    """Sort out a brick, a viewer cutout or a plain image."""
    sky = _sky_hdus(hdus)
    header = sky[0].header.copy()
    if not hdus[0].header.get("NAXIS"):
        header.extend(hdus[0].header, unique=True)
    cubes = [as_cube(pixels(hdu)) for hdu in sky]
    headers = [header, *(hdu.header for hdu in sky[1:])]
    bands = sum((band_names(cards, len(cube)) for cards, cube in zip(headers, cubes, strict=True)), ())
    layers = Layers(data=np.concatenate(cubes), header=header, is_cube=len(bands) > 1, bands=bands)
    if weights := weight_hdus(hdus)[: len(sky)]:
        layers.invvar = np.concatenate([inverse_variance(hdu) for hdu in weights])
    for hdu in reversed(image_hdus(hdus)):
        if _kind(hdu.header) == "maskbits":
            layers.maskbits = pixels(hdu)
        elif _kind(hdu.header) == "mask" and hdu.shape == sky[0].shape and pixels(hdu).max() <= 1:
            layers.masked = pixels(hdu) > 0  # As CCDData saves it. Other bit masks have unknown meanings.
    return layers
