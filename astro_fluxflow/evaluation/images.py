"""Read any image on its own grid, to compare it with another."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from ..arrays.out_of_core import ImageLike, View, loaded, resized
from ..arrays.types import Image
from ..arrays.windows import Window, corner, overlap, shape_of, whole, widened
from ..background.noise import rough_noise
from ..errors import InputError, aliasing, argument
from ..io.checksums import identify
from ..io.fits_files import blaming, hdu_planes, open_fits
from ..io.images.calibration import calibrate
from ..io.images.coadd import Coadd
from ..io.images.hdus import RawBand, RawImage, find_image
from ..io.images.inputs import from_memory, opened_from, output_hdu, replace_weights
from ..io.images.labels import choose_bands
from ..io.images.masking import take_band
from ..io.images.noise_checks import LEGACY_NOISE, check_weights, stored_noise
from ..io.output.bands import Flag
from ..io.output.headers import unit_cards
from ..io.output.result import Result
from ..io.wcs import celestial, footprint, moved, pixel_arcsec, wcs_from_header, zoomed
from ..optics.psf import SURVEY_PIXEL

# In arcsec: more than any astrometric offset.
_MARGIN = 3.0


class MismatchError(InputError):
    """Two images do not show the same sky."""


@dataclass(frozen=True)
class SkyImage:
    """One band's flux a pixel in ``unit``, NaN where unknown. ``origin`` is its file's name and SHA-256."""

    data: Image
    wcs: WCS | None
    unit: str | None
    origin: tuple[str, str]
    invvar: Image | None = None


def _empty(flags: ImageLike) -> ImageLike:
    return View(flags.shape, bool, lambda window: flags[window] & Flag.NO_DATA)


def _from_result(result: Result) -> RawImage:
    shape = result.shape[-2:]
    coadd = result.coadd
    bands = [
        RawBand(name=name, data=result.band_image(index), masked=_empty(resized(band.flags, shape, np.uint8)))
        for index, (name, band) in enumerate(zip(coadd.bands, result.band_results, strict=True))
    ]
    return RawImage(
        bands=bands, header=unit_cards(coadd.unit), wcs=zoomed(coadd.wcs, (result.scale,) * 2, shape)
    )


def _from_coadd(coadd: Coadd) -> RawImage:
    bands = [RawBand(name=band.name, data=band.data, masked=~loaded(band.known)) for band in coadd.planes]
    return RawImage(bands=bands, header=unit_cards(coadd.unit), wcs=coadd.wcs)


def _from_hdus(hdus: fits.HDUList, *, lazy: bool) -> RawImage:
    image = output_hdu(hdus)
    if image is None:
        return find_image(hdus, lazy=lazy)
    raw = find_image(hdus, lazy=lazy, hdu=hdus.index(image), weights=False)
    if "MASK" in hdus and hdus["MASK"].shape == image.shape:
        for band, flags in zip(raw.bands, hdu_planes(hdus["MASK"], lazy=lazy), strict=True):
            band.masked = _empty(flags)
    return raw


def _open(source: Any, stack: ExitStack) -> tuple[RawImage, tuple[str, str]]:
    if isinstance(source, Result):
        return _from_result(source), source.files["image"]
    if isinstance(source, Coadd):
        return _from_coadd(source), source.files["image"]
    if isinstance(source, str | os.PathLike):
        return _from_hdus(stack.enter_context(open_fits(Path(source))), lazy=True), identify(Path(source))
    raw = _from_hdus(source, lazy=False) if isinstance(source, fits.HDUList) else from_memory(source)
    return raw, opened_from(source).get("opened", ("array", ""))


class SkyImageFile:
    """One band of an open image, which is read a window at a time."""

    def __init__(
        self,
        raw: RawImage,
        origin: tuple[str, str],
        band: str | None,
        zero_point: float | None,
        *,
        doubt_weights: bool,
    ) -> None:
        header = raw.header
        self._raw = raw
        self._origin = origin
        self.shape = raw.shape
        self.wcs = celestial(raw.wcs) if raw.wcs else wcs_from_header(header) if "CTYPE1" in header else None
        self._pixel = SURVEY_PIXEL if self.wcs is None else float(np.sqrt(np.prod(pixel_arcsec(self.wcs))))
        units = calibrate(header, self._pixel, zero_point, None, partial(stored_noise, raw, self._pixel))
        self._trusted = not units.customary
        self._factor = units.factor
        self.unit = units.unit
        self._doubt_weights = doubt_weights
        # A reference's filter has a name of its own.
        chosen = choose_bands(raw.names, band) if len(raw.bands) > 1 else [0]
        if len(chosen) > 1:
            raise InputError(f"it has {len(chosen)} bands; choose one with {argument('band')}.")
        self._raw_band = raw.bands[chosen[0]]

    def _window(self, around: SkyImage | None) -> Window:
        if self.wcs is None or around is None or around.wcs is None:
            return whole(self.shape)
        near = widened(footprint(around.wcs, around.data.shape, self.wcs), int(_MARGIN / self._pixel) + 2)
        window = overlap(near, self.shape)[0]
        if not all(shape_of(window)):
            raise MismatchError("the two images do not overlap on the sky; give matching ones.")
        return window

    def read(self, around: SkyImage | None = None) -> SkyImage:
        """Read the whole band, or only its pixels ``around`` another image."""
        raw_band = self._raw_band
        window = self._window(around)
        pixels = take_band(self._raw, raw_band, window, self._factor)
        if self._doubt_weights:
            check_weights(pixels, self._raw.weight_kind, self._factor, 3)
        if not self._trusted and rough_noise(pixels.data, pixels.known, 2) > LEGACY_NOISE[1]:
            raise InputError(f"its noise is not that of nanomaggies; give {argument('zero_point')}.")
        # Zeros are data in a simulation without noise, which has no negative pixel.
        simulated = pixels.data.min() >= 0 and pixels.data.any() and raw_band.masked is None
        data = np.where(pixels.known | (simulated and raw_band.data[window] == 0), pixels.data, np.nan)
        return SkyImage(
            data, self.wcs and moved(self.wcs, corner(window)), self.unit, self._origin, pixels.invvar
        )


def _argument_names(role: str) -> dict[str, str | None]:
    """Say what the caller calls the arguments of `read_coadd` for an image in this role, if it has them."""
    names: dict[str, str | None] = dict.fromkeys(["hdu", "wcs", "flux_per", "psf", "invvar"])
    if role != "image":
        names["zero_point"] = f"{role}_zero_point"
    if role == "hst":
        names |= {"invvar": "hst_weight", "weight_kind": "hst_weight_kind"}
    return names


@contextmanager
def open_sky_image(
    source: Any,
    *,
    zero_point: float | None,
    band: str | None = None,
    invvar: Any = None,
    weight_kind: str | None = None,
    role: str = "image",
) -> Iterator[SkyImageFile]:
    """Open an output, a coadd, an HST image or an array. Errors in the block blame it, or the ``role``."""
    name = source if isinstance(source, str | os.PathLike) else role
    with blaming(name), aliasing(_argument_names(role)), ExitStack() as stack:
        raw, origin = _open(source, stack)
        if invvar is not None:
            replace_weights(raw, raw.bands, invvar, stack)
        raw.weight_kind = weight_kind or raw.weight_kind
        doubt = invvar is not None and weight_kind is None
        yield SkyImageFile(raw, origin, band, zero_point, doubt_weights=doubt)


def read_sky_image(
    source: Any, *, band: str | None, zero_point: float | None, role: str, around: SkyImage | None = None
) -> SkyImage:
    """Read an image, or only its pixels ``around`` another image."""
    with open_sky_image(source, band=band, zero_point=zero_point, role=role) as file:
        return file.read(around)
