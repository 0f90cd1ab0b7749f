"""A ground-based image, ready to be sharpened or measured."""

from dataclasses import dataclass, field

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from numpy.typing import NDArray

from ..optics.arrays import Image, Mask, Shape


@dataclass(frozen=True, kw_only=True)
class Band:
    """One plane of a `Coadd`.

    Attributes
    ----------
    name
        The band's name in lower case, or an empty string.
    data
        Flux a pixel, always finite. Where ``known`` is false it is what the file held, or 0.
    known
        Which pixels hold a measurement.
    invvar
        The file's inverse variance, if it gave one.
    saturated
        Which pixels the file marks as saturated.
    seeing
        The core FWHM in arcsec that the files state, if any, and ``header`` or ``psfsize``.
    """

    name: str
    data: Image
    known: Mask
    invvar: Image | None
    saturated: Mask
    seeing: tuple[float, str] | None = None


@dataclass(frozen=True, kw_only=True)
class Coadd:
    """One or more bands on the survey's grid of about 0.262 arcsec pixels.

    Attributes
    ----------
    planes
        The bands that have data.
    is_cube
        Whether arrays have a leading band axis.
    wcs
        The celestial WCS of the grid.
    unit
        ``nanomaggy``, or where the calibration is unknown the input's own unit, if it has one.
    header
        The input's header.
    input_pixel, input_shape
        The input's pixel size in arcsec and its (y, x) shape, before any resampling.
    factor
        What the input's values were multiplied by to make them flux a pixel in ``unit``.
    maskbits
        The survey's bit mask, if there is one.
    files
        The name and SHA-256 of each file read, by role.
    """

    planes: tuple[Band, ...]
    is_cube: bool
    wcs: WCS
    unit: str | None
    header: fits.Header = field(repr=False)
    input_pixel: float
    input_shape: Shape
    factor: float
    maskbits: NDArray[np.int32] | None
    files: dict[str, tuple[str, str]]

    @property
    def name(self) -> str:
        """The image file's name, or a word for an input in memory."""
        return self.files["image"][0]

    @property
    def bands(self) -> tuple[str, ...]:
        """The name of each plane."""
        return tuple(plane.name for plane in self.planes)

    @property
    def data(self) -> Image:
        """Flux a pixel, as ``(band, y, x)`` for a cube and ``(y, x)`` otherwise."""
        return np.stack([plane.data for plane in self.planes]) if self.is_cube else self.planes[0].data
