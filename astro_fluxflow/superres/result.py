"""The result of `superresolve`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS
from numpy.typing import NDArray

from ..io.coordinates import zoomed
from ..io.headers import primary_cards
from ..io.planes import loaded
from ..io.positions import read_position
from ..io.record import Record
from ..io.writer import target_psf, write_record
from ..optics import pyramid
from ..optics.arrays import Image
from .places import pixel_of, side_pixels
from .summary import summary_lines

if TYPE_CHECKING:
    from astropy.nddata import CCDData

    from ..plotting.figures import NotebookFigure


class Result(Record):
    """A super-resolved image. Arrays have a leading band axis if the input was a cube."""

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
    def header(self) -> fits.Header:
        """The units, coordinates and provenance that `write` puts in the primary header."""
        return primary_cards(self)

    @property
    def mask(self) -> NDArray[np.uint8]:
        """The `Flag` bits of each output pixel."""
        return pyramid.repeat(self.coadd.stacked([band.flags for band in self.band_records]), self.scale)

    @property
    def residual(self) -> Image:
        """The input minus the re-observed output, in sigma, on the survey grid."""
        return self.coadd.stacked([band.residual for band in self.band_records])

    @property
    def std(self) -> Image | None:
        """The RMS error of each pixel of `data`, if samples were drawn."""
        bands = range(len(self.band_records))
        return (
            self.coadd.stacked([loaded(self.std_plane(each)) for each in bands])
            if self.sample_count
            else None
        )

    @property
    def samples(self) -> Image | None:
        """The posterior samples, if any, each like `data`."""
        return None if self.drawn is None else np.asarray(self.drawn).reshape(-1, *self.shape)

    @property
    def psf(self) -> Image:
        """The target PSF, on the output grid."""
        return target_psf(self)

    def to_ccddata(self) -> "CCDData":
        """Return the image with its WCS, header and `std`, masked wherever a flag is set."""
        from astropy.nddata import CCDData, StdDevUncertainty

        unit = units.Unit(self.unit or "", parse_strict="silent")
        error = StdDevUncertainty(self.std) if self.sample_count else None
        return CCDData(self.data, error, mask=self.mask != 0, wcs=self.wcs, meta=self.header, unit=unit)

    def summary(self) -> str:
        """Describe the image, the seeing and noise that were used, and how well it fits the input."""
        return "\n".join(summary_lines(self))

    def plot(self, *, center: Any = None, size: Any = None) -> "NotebookFigure":
        """Draw the input, the output and the residual at one stretch, on sky axes.

        Three or more bands are shown in colour.

        Parameters
        ----------
        center : `~astropy.coordinates.SkyCoord`, or RA and Dec in degrees, optional
            The middle of the picture. The default is the data nearest the middle of the image.
        size : float or `~astropy.units.Quantity`, optional
            Its side in arcsec. The default is the whole image, up to about two arcminutes.
        """
        from ..plotting.comparison import comparison_figure

        position = None if center is None else pixel_of(read_position(center), self.coadd)
        return comparison_figure(self, position, None if size is None else side_pixels(size, self.coadd.wcs))

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()

    def __repr__(self) -> str:
        return f"<Result: {self.summary()}>"

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the FITS file, completely or not at all.

        Raises
        ------
        OutputError
            If the file exists and ``overwrite`` is not set, is an input, or cannot be written.
        """
        write_record(self, Path(path), overwrite=overwrite)
