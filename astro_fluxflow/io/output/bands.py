"""The flags of an output, and what was found in each of its bands."""

from dataclasses import dataclass
from enum import IntFlag

import numpy as np

from ...arrays.out_of_core import ImageLike, View
from ...arrays.windows import Window, strips
from ...optics.psf_field import PSFField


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


def without(flags: ImageLike, bit: Flag) -> View:
    """Clear one bit of a mask."""
    return View(flags.shape, flags.dtype, lambda window: flags[window] & (0xFF ^ bit.value))


@dataclass(frozen=True, kw_only=True)
class BandResult:
    """What was found and used in one band. Maps are on the survey grid.

    ``psf`` spans ``psf_window``, and ``fwhm`` is its least, median and greatest width in arcsec.
    ``fwhm_in_range`` says that the model was trained for such seeing.
    ``noise`` is the median noise a pixel at the seeing scale, and ``noise_ratio`` that over what the
    input's weights claim. ``sky`` is the median level under the sources, ``flux_ratio`` the output's
    sum over the input's, and ``chi_square`` the mean square of the unflagged ``residual`` once the
    PSF's error is added to the noise.
    """

    residual: ImageLike
    flags: ImageLike
    invvar: ImageLike
    psf: PSFField
    psf_window: Window
    fwhm: tuple[float, float, float]
    fwhm_in_range: bool
    noise: float
    noise_ratio: float | None
    sky: float
    whiteness: float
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
