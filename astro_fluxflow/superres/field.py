"""Everything about one band that belongs to the whole field rather than to a tile."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..io.coadd import Band
from ..io.planes import Plane, View
from ..io.record import Flag
from ..io.windows import Window, corner, cut, shifted, strips, widened
from ..optics import coverage
from ..optics.arrays import Image, Mask, Shape
from ..optics.mesh import Mesh
from ..optics.noise import measure_noise, measure_sky
from ..optics.psf import SURVEY_PIXEL
from ..optics.psf_field import PSFField, fit_psf
from .seeing import StarFit

# Sources this many pixels beyond the data are modelled, since their wings reach in.
_MARGIN = 8
# Holes up to twice this wide are inferred from their surroundings.
_HOLE_REACH = 2
#: The maps of a `Field`, and their types.
MAPS = {"data": "f4", "sky": "f4", "weight": "f4", "bluntness": "f4", "modelled": "?", "flags": "u1"}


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
    bluntness
        0 where the output is sharpened, 1 where it is the input.
    sigma, grain, noise_ratio
        As in `astro_fluxflow.optics.noise.Noise`.
    """

    window: Window
    data: Plane
    sky: Plane
    weight: Plane
    modelled: Plane
    bluntness: Plane
    flags: Plane
    sigma: Mesh
    grain: Mesh
    noise_ratio: float | None
    sky_level: float
    psf: PSFField
    fwhm: Image

    @property
    def noise(self) -> float:
        """The median noise of a pixel, at the seeing scale."""
        return float(np.median(self.sigma.values))

    @property
    def invvar(self) -> View:
        """The measured inverse variance, at the seeing scale."""
        return View(self.data.shape, "f4", lambda window: self.weight[window] / self.sigma.at(*window) ** 2)

    def covered(self, window: Window) -> Mask:
        """Say where the output has pixels."""
        return cut(self.flags, window, Flag.NO_DATA) & Flag.NO_DATA == 0

    def on_coadd(self, shape: Shape, plane: Plane, outside: int = 0) -> View:
        """Place one of the field's maps on the whole coadd."""
        return View(
            shape, plane.dtype, lambda window: cut(plane, shifted(window, -corner(self.window)), outside)
        )


def extent(known: Plane) -> Window:
    """Return the window that holds all known pixels, with a margin."""
    rows, columns = np.zeros(known.shape[0], bool), np.zeros(known.shape[1], bool)
    for strip in strips(known.shape):
        part = known[strip]
        rows[strip], columns = part.any(axis=1), columns | part.any(axis=0)
    down, across = (slice(int(used[0]), int(used[-1]) + 1) for used in map(np.flatnonzero, (rows, columns)))
    return widened((down, across), _MARGIN)


def measure_field(band: Band, window: Window, choose_psf: Callable[[StarFit], PSFField]) -> Field:
    """Measure in memory the noise, sky and PSF of a band's `extent`, and where it can be sharpened."""
    data, known, saturated = (cut(each, window) for each in (band.data, band.known, band.saturated))
    blank = ~known & (data == 0)
    noise = measure_noise(data, known, None if band.invvar is None else cut(band.invvar, window))
    floor = measure_sky(data, known, noise)
    sky, sigma = floor.full(), noise.sigma.full()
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
        sigma=noise.sigma,
        grain=noise.grain,
        noise_ratio=noise.ratio,
        sky_level=float(np.median(floor.values)),
        psf=psf,
        fwhm=fwhm,
        modelled=coverage.grow(covered, _MARGIN),
        bluntness=1 - sharpness,
        flags=flags,
    )
