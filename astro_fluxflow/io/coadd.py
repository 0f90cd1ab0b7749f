"""A ground-based image, ready to be sharpened or measured."""

from dataclasses import dataclass, field, replace

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from ..optics.arrays import Array, Image, Shape
from .coordinates import moved
from .planes import Plane
from .windows import Window, corner, cut, shape_of, strips


@dataclass(frozen=True, kw_only=True)
class Band:
    """One plane of a `Coadd`. Its maps are arrays, or if they are large, indexed like arrays on disk.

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
    place
        The index of its plane in the input, and how many planes the input has.
    """

    name: str
    data: Plane
    known: Plane
    invvar: Plane | None
    saturated: Plane
    seeing: tuple[float, str] | None = None
    place: tuple[int, int] = (0, 1)

    @property
    def coverage(self) -> float:
        """The fraction of pixels that are known."""
        rows, columns = self.known.shape
        return (
            sum(int(np.count_nonzero(self.known[each])) for each in strips((rows, columns))) / rows / columns
        )

    def arrays(self) -> dict[str, Plane]:
        """Return the maps that it has, by name."""
        return {name: value for name, value in vars(self).items() if hasattr(value, "shape")}

    def cut(self, window: Window) -> "Band":
        """Copy a window, which is unknown where it reaches outside, into memory."""
        return replace(self, **{name: cut(plane, window) for name, plane in self.arrays().items()})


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
    hdu
        The number of the image's HDU, if it came from one.
    weight_kind
        What the input's uncertainty map was taken to be, if it had one.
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
    hdu: int | None
    weight_kind: str | None
    input_pixel: float
    input_shape: Shape
    factor: float
    maskbits: Plane | None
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
    def shape(self) -> Shape:
        """The (y, x) shape of each plane."""
        return self.planes[0].data.shape

    @property
    def data(self) -> Image:
        """Flux a pixel, as ``(band, y, x)`` for a cube and ``(y, x)`` otherwise."""
        return self.stacked([plane.data for plane in self.planes])

    def part(self, window: Window) -> "Coadd":
        """Copy a window, which is unknown where it reaches outside, into memory."""
        wcs = moved(self.wcs, corner(window))
        wcs.array_shape = shape = shape_of(window)
        return replace(
            self,
            planes=tuple(plane.cut(window) for plane in self.planes),
            wcs=wcs,
            input_shape=shape,
            maskbits=None if self.maskbits is None else cut(self.maskbits, window),
        )

    def stacked(self, planes: list[Plane]) -> Array:
        """Arrange one map of each band as `data` is."""
        return np.stack([np.asarray(each) for each in planes]) if self.is_cube else np.asarray(planes[0])
