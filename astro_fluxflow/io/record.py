"""The plain record of a super-resolved image."""

from dataclasses import dataclass, field
from enum import IntFlag

import numpy as np
from astropy.io import fits

from ..flow.uncertainty import standard_deviation
from ..optics.arrays import Image, Shape
from ..optics.psf import GaussianMixture
from ..optics.psf_field import PSFField
from .coadd import Coadd
from .planes import Plane, View, resized
from .windows import Window, shifted, strips


class Flag(IntFlag):
    """The bits of an output's mask."""

    #: There is no data here and the image is zero.
    NO_DATA = 1
    #: The input pixel is unknown and the image is inferred from its neighbours.
    FILLED = 2
    #: The input is saturated.
    SATURATED = 4
    #: The image is partly or wholly the interpolated input.
    UNSHARPENED = 8
    #: The data end within a seeing width.
    EDGE = 16


def without(flags: Plane, bit: Flag) -> View:
    """Clear one bit of a mask."""
    return View(flags.shape, flags.dtype, lambda window: flags[window] & (0xFF ^ bit.value))


@dataclass(frozen=True, kw_only=True)
class BandRecord:
    """What was found and used in one band. Maps are on the survey grid.

    ``psf`` spans ``psf_window``, and ``fwhm`` is its least, median and greatest width in arcsec.
    ``fwhm_in_range`` says that the model was trained for such seeing.
    ``noise`` is the median noise a pixel at the seeing scale, and ``noise_ratio`` that over what the
    input's weights claim. ``sky`` is the median level under the sources, ``flux_ratio`` the output's
    sum over the input's, and ``chi_square`` the mean square of the unflagged ``residual`` once the
    PSF's error is added to the noise.
    """

    residual: Plane
    flags: Plane
    invvar: Plane
    psf: PSFField
    psf_window: Window
    fwhm: tuple[float, float, float]
    fwhm_in_range: bool
    noise: float
    noise_ratio: float | None
    sky: float
    grain: float
    flux_ratio: float
    chi_square: float

    def flag_counts(self) -> dict[str, int]:
        """Count the survey pixels that have each `Flag`, by its name."""
        counts = dict.fromkeys(Flag.__members__, 0)
        for rows in strips(self.flags.shape):
            bits = self.flags[rows]
            for name, flag in Flag.__members__.items():
                counts[name] += int(np.count_nonzero(bits & flag.value))
        return counts


@dataclass(frozen=True, kw_only=True)
class Record:
    """An output image with all that describes it.

    ``image`` holds the bands one above the other, and ``drawn`` each posterior sample likewise.
    ``target`` is the PSF that the model aims at, and ``provenance`` the cards that say how it was made.
    """

    image: Plane = field(repr=False)
    drawn: Plane | None = field(repr=False)
    coadd: Coadd = field(repr=False)
    band_records: tuple[BandRecord, ...] = field(repr=False)
    target: GaussianMixture
    provenance: fits.Header = field(repr=False)
    files: dict[str, tuple[str, str]]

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
        count = len(self.band_records)
        plane = self.image.shape[0] // count, self.image.shape[1]
        return (count, *plane) if self.coadd.is_cube else plane

    @property
    def sample_count(self) -> int:
        """The number of posterior samples."""
        return 0 if self.drawn is None else self.drawn.shape[0] // self.image.shape[0]

    def plane(self, index: int, sample: int | None = None) -> Plane:
        """Return the image of one band, or one of its samples."""
        shape = self.shape[-2:]
        source: Plane = self.image if sample is None else self.drawn
        first = ((sample or 0) * len(self.band_records) + index) * shape[0]
        return View(shape, self.image.dtype, lambda window: source[shifted(window, (first, 0))])

    def std_plane(self, index: int) -> Plane:
        """Return the error of one band's image, from its samples. It is NaN where there is no data."""
        band = self.band_records[index]
        sky = band.sky / self.scale**2
        invvar, flags = (resized(each, self.shape[-2:], each.dtype) for each in (band.invvar, band.flags))

        def read(window: Window) -> Image:
            image = self.plane(index)[window] - sky
            samples = (self.plane(index, number)[window] - sky for number in range(self.sample_count))
            noise = np.where((weight := invvar[window]) > 0, weight, band.noise**-2) ** -0.5
            error = standard_deviation(image, samples, noise / self.scale**2, band.fwhm[1])
            return np.where(flags[window] & Flag.NO_DATA, np.nan, error)

        return View(flags.shape, np.float32, read)
