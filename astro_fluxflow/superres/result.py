"""The result of `superresolve`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS
from numpy.typing import NDArray

from ..io.coordinates import zoomed
from ..io.headers import primary_cards
from ..io.record import Record
from ..io.writer import target_psf, write_record
from ..optics import pyramid
from ..optics.arrays import Image

if TYPE_CHECKING:
    from astropy.nddata import CCDData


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
    def psf(self) -> Image:
        """The target PSF, on the output grid."""
        return target_psf(self)

    def to_ccddata(self) -> "CCDData":
        """Return the image with its WCS and header, masked wherever a flag is set."""
        from astropy.nddata import CCDData

        unit = units.Unit(self.unit or "", parse_strict="silent")
        return CCDData(self.data, unit=unit, wcs=self.wcs, mask=self.mask != 0, meta=self.header)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the FITS file, completely or not at all.

        Raises
        ------
        OutputError
            If the file exists and ``overwrite`` is not set, is an input, or cannot be written.
        """
        write_record(self, Path(path), overwrite=overwrite)
