"""The result of `superresolve`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS
from numpy.typing import NDArray

from ...arrays import pyramid
from ...arrays.out_of_core import ImageLike, StackedImage, View, loaded, resized
from ...arrays.types import Image, Shape
from ...optics.psf import GaussianMixture
from ..images.coadd import Coadd
from ..wcs import zoomed
from .bands import BandResult, Flag
from .headers import primary_cards
from .summary import summary_lines
from .writer import target_psf, write_result

if TYPE_CHECKING:
    from astropy.nddata import CCDData

    from ...plotting.figures import NotebookFigure


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """A super-resolved image, from `superresolve` or `Result.read`.

    Arrays have a leading band axis if the input was a cube.

    Attributes
    ----------
    image, errors, sample_stack
        The bands one above the other, and their errors and each posterior sample likewise.
        Use `data`, `std` and `samples`.
    coadd
        The input, on the survey grid.
    band_records
        The PSF, noise, flags and fit of each band.
    target
        The fraction and sigma, in arcsec, of each Gaussian of the target PSF.
    provenance
        The cards that say how it was made.
    files
        The name and SHA-256 of each file read, by role.
    """

    image: ImageLike
    errors: ImageLike | None
    sample_stack: ImageLike | None
    coadd: Coadd
    band_results: tuple[BandResult, ...]
    target: GaussianMixture
    provenance: fits.Header
    files: dict[str, tuple[str, str]]

    @classmethod
    def read(cls, source: str | os.PathLike[str] | fits.HDUList, *, band: str | None = None) -> "Result":
        """Read a file that `write` or ``astro-fluxflow superres`` wrote, in this or any earlier release.

        Corrections to the primary header's WCS or zero point are followed.

        Parameters
        ----------
        source : path or `~astropy.io.fits.HDUList`
            The whole file, which may be a ``.fits.fz``, gzipped or losslessly tile-compressed.
        band : str, optional
            The one band of a cube to read.

        Returns
        -------
        `Result`
            It does not keep the file open. A large image is copied to the system's temporary folder.

        Raises
        ------
        InputError
            If the file is no output, or is a cropped, partial or rescaled copy of one.

        Examples
        --------
        >>> from importlib.resources import files
        >>> import astro_fluxflow as aff
        >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
        >>> aff.superresolve(demo).write("demo_x2.fits")
        >>> aff.Result.read("demo_x2.fits").shape
        (384, 384)
        """
        from .reader import read_result

        return read_result(source, band)

    @property
    def scale(self) -> int:
        """Output pixels to a survey pixel, along each axis."""
        return self.image.shape[1] // self.coadd.shape[1]

    @property
    def device(self) -> str:
        """Where the network ran: ``cpu`` or ``cuda``."""
        return self.provenance["DEVICE"]

    @property
    def shape(self) -> Shape:
        """The shape of the output image or cube."""
        count = len(self.band_results)
        shape = self.image.shape[0] // count, self.image.shape[1]
        return (count, *shape) if self.coadd.is_cube else shape

    @property
    def sample_count(self) -> int:
        """The number of posterior samples."""
        return 0 if self.sample_stack is None else self.sample_stack.shape[0] // self.image.shape[0]

    def band_image(self, index: int, sample: int | None = None) -> ImageLike:
        """Return the image of one band, or one of its samples."""
        count = len(self.band_results)
        if sample is None:
            return StackedImage(self.image, index, count)
        assert self.sample_stack is not None
        return StackedImage(self.sample_stack, sample * count + index, self.sample_count * count)

    def band_std(self, index: int) -> ImageLike:
        """Return the error of one band's image. It is NaN where there is no data."""
        assert self.errors is not None
        errors = StackedImage(self.errors, index, len(self.band_results))
        flags = resized(self.band_results[index].flags, errors.shape, np.uint8)
        return View(
            errors.shape,
            np.float32,
            lambda window: np.where(flags[window] & Flag.NO_DATA, np.nan, errors[window]),
        )

    @property
    def data(self) -> Image:
        """Flux an output pixel, in `unit`. A large image is mapped from a temporary file."""
        return np.asarray(self.image).reshape(self.shape)

    @property
    def wcs(self) -> WCS:
        """The celestial WCS of `data`."""
        return zoomed(self.coadd.wcs, (self.scale, self.scale), self.shape)

    @property
    def bands(self) -> tuple[str, ...]:
        """The name of each plane."""
        return self.coadd.bands

    @property
    def unit(self) -> str | None:
        """``nanomaggy``, or where the calibration is unknown the input's own unit, if it has one."""
        return self.coadd.unit

    @property
    def warnings(self) -> tuple[str, ...]:
        """The text of each `FluxFlowWarning` that reading and sharpening the input gave."""
        return self.coadd.warnings

    @property
    def header(self) -> fits.Header:
        """The units, coordinates and provenance that `write` puts in the primary header."""
        return primary_cards(self)

    @property
    def mask(self) -> NDArray[np.uint8]:
        """The `Flag` bits of each output pixel."""
        return pyramid.repeat(self.coadd.stacked([band.flags for band in self.band_results]), self.scale)

    @property
    def residual(self) -> Image:
        """The input minus the re-observed output, in sigma, on the survey grid."""
        return self.coadd.stacked([band.residual for band in self.band_results])

    @property
    def std(self) -> Image | None:
        """The error of each pixel of `data`, if it was asked for. The truth is within it 68% of the time."""
        if self.errors is None:
            return None
        return self.coadd.stacked([loaded(self.band_std(each)) for each in range(len(self.band_results))])

    @property
    def samples(self) -> Image | None:
        """The posterior samples, if any, each like `data`."""
        return None if self.sample_stack is None else np.asarray(self.sample_stack).reshape(-1, *self.shape)

    @property
    def psf(self) -> Image:
        """The target PSF, on the output grid."""
        return target_psf(self)

    def to_ccddata(self) -> "CCDData":
        """Return the image with its WCS, header and `std`, masked wherever a flag is set.

        Returns
        -------
        `~astropy.nddata.CCDData`
            Its uncertainty is `None` unless the result has `std`.

        Examples
        --------
        >>> from importlib.resources import files
        >>> import astro_fluxflow as aff
        >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
        >>> aff.superresolve(demo).to_ccddata().shape
        (384, 384)
        """
        from astropy.nddata import CCDData, StdDevUncertainty

        unit = units.Unit(self.unit or "", parse_strict="silent")
        error = None if self.errors is None else StdDevUncertainty(self.std)
        return CCDData(self.data, error, mask=self.mask != 0, wcs=self.wcs, meta=self.header, unit=unit)

    def summary(self) -> str:
        """Describe the image, the seeing and noise that were used, and how well it fits the input.

        Returns
        -------
        str
            A line on the image, and three on each band.

        Examples
        --------
        >>> from importlib.resources import files
        >>> import astro_fluxflow as aff
        >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
        >>> print(aff.superresolve(demo).summary())  # doctest: +ELLIPSIS
        384 x 384 pixels in nanomaggy, x2 on ...
        """
        return "\n".join(summary_lines(self))

    def plot(self, *, center: Any = None, size: Any = None, catalog: Any = None) -> "NotebookFigure":
        """Draw the input, the output and the residual at one stretch, on sky axes.

        Two or more bands are shown in colour.

        Parameters
        ----------
        center : `~astropy.coordinates.SkyCoord`, or RA and Dec in degrees, optional
            The middle of the picture. The default is the data nearest the middle of the image.
        size : float or `~astropy.units.Quantity`, optional
            Its side in arcsec. The default is the whole image, up to about two arcminutes.
        catalog : `~astropy.table.Table`, optional
            A table from `measure`, whose sources are circled and numbered on the output.

        Returns
        -------
        `~matplotlib.figure.Figure`
            The three panels.

        Examples
        --------
        >>> from importlib.resources import files
        >>> import astro_fluxflow as aff
        >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
        >>> aff.superresolve(demo).plot(size=20).savefig("demo_x2.png")
        """
        from ...plotting.comparison import comparison_figure

        return comparison_figure(self, center, size, catalog)

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()

    def __repr__(self) -> str:
        return f"<Result: {self.summary()}>"

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the FITS file, completely or not at all. A name that ends in ``.fz`` is tile-compressed.

        Raises
        ------
        OutputError
            If the file exists and ``overwrite`` is not set, is an input, or cannot be written.

        Examples
        --------
        >>> from importlib.resources import files
        >>> import astro_fluxflow as aff
        >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
        >>> aff.superresolve(demo).write("demo_x2.fits")
        """
        write_result(self, Path(path), overwrite=overwrite)
