"""Everything about one band that belongs to the whole field rather than to a tile."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..io.coadd import Band
from ..io.planes import Window, cut, paste
from ..io.record import Flag
from ..optics import coverage
from ..optics.arrays import Array, Image, Mask, Shape
from ..optics.noise import Noise, measure_noise, measure_sky
from ..optics.psf import SURVEY_PIXEL
from ..optics.psf_field import PSFField, fit_psf
from .seeing import StarFit

# Sources this many pixels beyond the data are modelled, since their wings reach in.
_MARGIN = 8
# Holes up to twice this wide are inferred from their surroundings.
_HOLE_REACH = 2


@dataclass(frozen=True, kw_only=True)
class Field:
    """Maps over ``window``, the part of the coadd that holds data, with a margin.

    Attributes
    ----------
    data
        The image less ``sky``. In hidden cores it is the value to show.
    weight
        The relative weight, zero where a pixel is unknown.
    modelled
        Where the sampler may put light.
    sharpness
        1 where the output is sharpened, 0 where it is the input.
    """

    window: Window
    data: Image
    sky: Image
    weight: Image
    noise: Noise
    psf: PSFField
    fwhm: Image
    modelled: Mask
    sharpness: Image
    flags: NDArray[np.uint8]

    @property
    def invvar(self) -> Image:
        """The measured inverse variance, at the seeing scale."""
        return self.weight / self.noise.sigma.full() ** 2

    def on_coadd(self, shape: Shape, values: Array, outside: int = 0) -> Array:
        """Place one of the field's maps on the whole coadd."""
        array = np.full(shape, outside, values.dtype)
        paste(array, self.window, values)
        return array


def _extent(known: Mask) -> Window:
    rows, columns = (np.flatnonzero(known.any(axis=axis)) for axis in (1, 0))
    down, across = (slice(int(used[0]) - _MARGIN, int(used[-1]) + 1 + _MARGIN) for used in (rows, columns))
    return down, across


def prepare_field(band: Band, choose_psf: Callable[[StarFit], PSFField]) -> Field:
    """Measure a band's noise, sky and PSF, and decide where it can be sharpened."""
    window = _extent(band.known)
    data, known, saturated = (cut(each, window) for each in (band.data, band.known, band.saturated))
    blank = ~known & (data == 0)
    noise = measure_noise(data, known, None if band.invvar is None else cut(band.invvar, window))
    sky, sigma = measure_sky(data, known, noise).full(), noise.sigma.full()
    data -= sky
    significance = data / sigma
    clipped = coverage.flat_tops(significance * known)
    saturated, known = saturated | clipped, known & ~clipped
    under = coverage.light_under_holes(significance, known, blank)
    cores = under > coverage.CORE_LEVEL
    # A saturated value is a lower limit on the light. Any other unknown value means nothing.
    data[cores] = np.maximum(data[cores] * saturated[cores], under[cores] * sigma[cores])
    saturated |= cores

    psf = choose_psf(partial(fit_psf, data, known & ~coverage.grow(saturated, 2), noise.sigma))
    fwhm = psf.fwhm_arcsec()
    width = float(np.median(fwhm)) / SURVEY_PIXEL
    covered = ~coverage.grow(~coverage.grow(known | cores, _HOLE_REACH), _HOLE_REACH)
    sharpness = coverage.sharpness(cores | (~covered & (under > coverage.HALO_LEVEL)), width)
    flags = np.zeros(data.shape, np.uint8)
    for flag, where in (
        (Flag.NO_DATA, ~covered),
        (Flag.FILLED, covered & ~known),
        (Flag.SATURATED, saturated),
        (Flag.UNSHARPENED, covered & (sharpness < 1)),
        (Flag.EDGE, covered & coverage.grow(~covered, round(width))),
    ):
        flags |= where * np.uint8(flag)
    return Field(
        window=window,
        data=data * (known | cores),
        sky=sky,
        weight=noise.weight * known,
        noise=noise,
        psf=psf,
        fwhm=fwhm,
        modelled=coverage.grow(covered, _MARGIN),
        sharpness=sharpness,
        flags=flags,
    )
