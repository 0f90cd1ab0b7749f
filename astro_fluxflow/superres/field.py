"""Everything about one band that belongs to the whole field rather than to a tile."""

from dataclasses import dataclass

import numpy as np

from ..io.coadd import Band
from ..io.planes import Plane, View
from ..io.record import Flag
from ..io.windows import Window, corner, cut, shifted, strips, widened
from ..optics import coverage
from ..optics.arrays import Image, Mask, Shape
from ..optics.mesh import Mesh
from ..optics.noise import Noise, measure_noise, measure_sky
from ..optics.psf import SURVEY_PIXEL
from ..optics.psf_field import PSFField

# Sources this many pixels beyond the data are modelled, since their wings reach in.
_MARGIN = 8
# Holes up to twice this wide are inferred from their surroundings.
_HOLE_REACH = 2
# So are bad pixels in patches up to twice this wide, since resampling makes one of them seven.
_PATCH_REACH = 4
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


@dataclass(frozen=True, kw_only=True)
class Subtracted:
    """What is known of a `Field` before its PSF: the image less its ``sky``, and its noise and faults.

    ``blank`` pixels were never observed.
    ``cores`` and ``halos`` say where unknown pixels hide a bright source, or its outskirts.
    ``shared_cores`` adds those of the other bands, since a star sharpened in only some would change colour.
    """

    window: Window
    data: Image
    sky: Mesh
    noise: Noise
    known: Mask
    blank: Mask
    saturated: Mask
    cores: Mask
    shared_cores: Mask
    halos: Mask

    @property
    def usable(self) -> Mask:
        """The pixels that can show the PSF."""
        return self.known & ~coverage.grow(self.saturated, 2)


def subtract_sky(band: Band, window: Window) -> Subtracted:
    """Measure in memory the noise and the sky of a band's `extent`, and fill its saturated cores."""
    data, known, saturated = (cut(each, window) for each in (band.data, band.known, band.saturated))
    blank = ~known & (data == 0)
    noise = measure_noise(data, known, None if band.invvar is None else cut(band.invvar, window))
    floor = measure_sky(data, known, noise)
    sigma = noise.sigma.full()
    data -= floor.full()
    significance = data / sigma
    under = coverage.light_under_holes(significance, known, blank)
    cores = coverage.hidden_cores(under, known, saturated)
    if cores.any():
        data[cores] = (coverage.fill_cores(significance, under, cores, saturated) * sigma)[cores]
    return Subtracted(
        window=window,
        data=data,
        sky=floor,
        noise=noise,
        known=known,
        blank=blank,
        saturated=saturated | cores,
        cores=cores,
        shared_cores=cores if band.cores is None else cores | cut(band.cores, window),
        halos=under > coverage.HALO_LEVEL,
    )


def with_psf(image: Subtracted, psf: PSFField) -> Field:
    """Decide where an image with this PSF can be sharpened."""
    known, cores, noise = image.known, image.cores, image.noise
    fwhm = psf.fwhm_arcsec()
    width = float(np.median(fwhm)) / SURVEY_PIXEL
    wide = ~coverage.closed(known | cores, _HOLE_REACH)
    covered = ~wide | (coverage.closed(known | cores, _PATCH_REACH) & ~image.blank)
    sharpness = coverage.sharpness(image.shared_cores | (wide & image.halos))
    flags = np.zeros(known.shape, np.uint8)
    for flag, where in (
        (Flag.NO_DATA, ~covered),
        (Flag.FILLED, covered & ~known),
        (Flag.SATURATED, image.saturated),
        (Flag.UNSHARPENED, covered & (sharpness < 1)),
        (Flag.EDGE, covered & coverage.grow(~covered, round(width))),
    ):
        flags |= where * np.uint8(flag)
    return Field(
        window=image.window,
        data=image.data * (known | cores),
        sky=image.sky.full(),
        weight=noise.weight * known,
        sigma=noise.sigma,
        grain=noise.grain,
        noise_ratio=noise.ratio,
        sky_level=float(np.median(image.sky.values)),
        psf=psf,
        fwhm=fwhm,
        modelled=coverage.grow(covered, _MARGIN),
        bluntness=1 - sharpness,
        flags=flags,
    )
