"""A ground-based image, ready to be sharpened or measured."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from ...arrays.out_of_core import ImageLike, cutout_view, loaded
from ...arrays.parallel import in_threads
from ...arrays.types import Array, Image, Shape
from ...arrays.windows import Window, corner, cut, shape_of, strips, whole
from ...errors import InputError
from ..wcs import moved

#: The type of a band's maps. A ``Band[Array]`` is in memory.
Map = TypeVar("Map", bound=ImageLike, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """An image of a PSF, its band's name if it has one, and the cards that describe it."""

    image: Image
    band: str = ""
    header: fits.Header = field(default_factory=fits.Header)


@dataclass(frozen=True, kw_only=True)
class Band(Generic[Map]):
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
    cores
        Where unknown pixels hide bright light in this band or in another of its `Coadd`.
    seeing
        The core FWHM in arcsec that the files state, if any, and ``header`` or ``psfsize``.
    psf
        The PSF that the image's own file holds for this band, if any.
    cube_index
        The index of its plane in the input, and how many planes the input has.
    """

    name: str
    data: Map
    known: Map
    invvar: Map | None
    saturated: Map
    cores: Map | None = None
    seeing: tuple[float, str] | None = None
    psf: Stamp | None = field(default=None, repr=False)
    cube_index: tuple[int, int] = (0, 1)

    @property
    def coverage(self) -> float:
        """The fraction of pixels that are known."""
        rows, columns = self.known.shape
        return (
            sum(int(np.count_nonzero(self.known[each])) for each in strips((rows, columns))) / rows / columns
        )

    def arrays(self) -> dict[str, Map]:
        """Return the maps that it has, by name."""
        return {name: value for name, value in vars(self).items() if hasattr(value, "shape")}

    def cut(self, window: Window) -> "Band[Array]":
        """Copy a window, which is unknown where it reaches outside, into memory."""
        images = self.arrays()
        copies = in_threads(lambda image: cut(image, window), images.values())
        return replace(self, **dict(zip(images, copies, strict=True)))

    def view(self, window: Window) -> "Band[ImageLike]":
        """Return the same without copying it."""
        if window == whole(self.data.shape):
            return self
        views: dict[str, Any] = {name: cutout_view(image, window) for name, image in self.arrays().items()}
        return replace(self, **views)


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
    warnings
        The text of each `FluxFlowWarning` that reading it gave.
    """

    planes: tuple[Band[ImageLike], ...]
    is_cube: bool
    wcs: WCS
    unit: str | None
    header: fits.Header = field(repr=False)
    hdu: int | None
    weight_kind: str | None
    input_pixel: float
    input_shape: Shape
    factor: float
    maskbits: ImageLike | None
    files: dict[str, tuple[str, str]]
    warnings: tuple[str, ...] = ()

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
        """Flux a pixel, as ``(band, y, x)`` for a cube and ``(y, x)`` otherwise.

        It is read-only, since results share it. `with_data` makes a coadd of other values.
        """
        view = self.stacked([plane.data for plane in self.planes]).view()
        view.flags.writeable = False
        return view

    def with_data(self, data: Array) -> "Coadd":
        """Return a copy whose flux is ``data``, which is shaped like `data`. NaN marks unknown pixels.

        Returns
        -------
        `Coadd`
            It has the same weights, masks and WCS.

        Examples
        --------
        >>> import astro_fluxflow as aff
        >>> from importlib.resources import files
        >>> coadd = aff.read_coadd(files("astro_fluxflow") / "data" / "demo.fits")
        >>> darker = coadd.with_data(coadd.data - 0.001)
        """
        shape = (len(self.planes), *self.shape) if self.is_cube else self.shape
        if np.shape(data) != shape:
            raise InputError(f"data has shape {np.shape(data)}; give an array of shape {shape}.")
        planes = []
        cube = np.ma.filled(np.ma.asarray(data, np.float32), np.nan).reshape(-1, *self.shape)
        for band, values in zip(self.planes, cube, strict=True):
            finite = np.isfinite(values)
            # Zeros where nothing is known mark the end of the data.
            kept = finite & (loaded(band.known) | (loaded(band.data) != 0))
            planes.append(replace(band, data=np.where(kept, values, 0), known=loaded(band.known) & finite))
        return replace(self, planes=tuple(planes))

    def with_warnings(self, texts: Iterable[str]) -> "Coadd":
        """Return a copy that has these `warnings` too, each once."""
        return replace(self, warnings=tuple(dict.fromkeys([*self.warnings, *texts])))

    def cutout(self, window: Window) -> "Coadd":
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

    def stacked(self, maps: list[ImageLike]) -> Array:
        """Arrange one map of each band as `data` is."""
        return np.stack([np.asarray(each) for each in maps]) if self.is_cube else np.asarray(maps[0])
