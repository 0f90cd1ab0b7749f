"""Artificial stars, galaxies, pairs and arcs, and their images through a PSF.

They are drawn without the code that sharpens or fits them, so that no error of that code can cancel.
Offsets on the image are complex numbers, x + iy, in arcsec.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from astropy.stats import gaussian_fwhm_to_sigma
from scipy import fft, special

from ..arrays.fourier import transfer
from ..arrays.types import Array, Image
from ..io.images.calibration import ZERO_POINT
from ..simulation import cosmos

#: The side of a source's image, in survey pixels. Under 5% of any galaxy's light would fall outside it.
STAMP_SIDE = 128
#: The FWHM across an arc, in arcsec: that of a lensed star-forming galaxy.
ARC_WIDTH = 0.25

# The scatter of a radius's logarithm about the median of COSMOS.
_RADIUS_SCATTER = 0.35
# In arcsec. A larger galaxy would reach its neighbours.
_LARGEST_RADIUS = 1.5
# Each is equally likely, so that most galaxies are discs, as in COSMOS.
_SERSIC_INDICES = (0.7, 1.0, 1.0, 2.0, 3.0)
_AXIS_RATIOS = (0.3, 0.95)
# An elliptical at a redshift of about 0.5, with each band's magnitude less that in i.
_LENS_MAGNITUDE = 20.0
_LENS_COLOURS = {"u": 4.0, "g": 2.4, "r": 0.8, "i": 0.0, "z": -0.4, "y": -0.6}
_LENS_RADIUS = 0.7
_LENS_AXIS_RATIOS = (0.6, 1.0)


@dataclass(frozen=True)
class Sersic:
    """A galaxy's profile. ``r_half`` is along the major axis, which is ``angle`` radians from +x."""

    r_half: float
    index: float
    axis_ratio: float
    angle: float

    def transform(self, k: Array) -> Array:
        """Return the Fourier transform at wavenumbers kx + i ky, in radians an arcsec."""
        turned = k * np.exp(-1j * self.angle)
        scaled = self.r_half * np.hypot(turned.real, self.axis_ratio * turned.imag)
        return np.interp(scaled, *_hankel_transform(self.index))


@cache
def _hankel_transform(index: float) -> tuple[Image, Image]:
    """Tabulate the transform of a round Sersic profile whose half-light radius is 1, as a sum of rings."""
    edges = np.geomspace(1e-4, 100, 3000)
    enclosed = special.gammainc(2 * index, special.gammaincinv(2 * index, 0.5) * edges ** (1 / index))
    wavenumbers = np.geomspace(1e-3, 100, 400)
    rings = special.j0(np.outer(np.sqrt(edges[1:] * edges[:-1]), wavenumbers))
    return wavenumbers, np.diff(enclosed) @ rings / (enclosed[-1] - enclosed[0])


def arc_knots(middle: complex) -> tuple[Array, Image]:
    """Return the offsets and the fractions of the flux along a quarter circle that fades towards its ends."""
    steps = np.linspace(-1, 1, 41)
    brightness = 1 - 0.6 * steps**2
    return middle * np.exp(1j * steps * np.pi / 4), brightness / brightness.sum()


def _points(offsets: Array, fractions: Image, k: Array) -> Array:
    """Return the Fourier transform of points, on a grid of wavenumbers."""
    down = np.exp(-1j * np.outer(k[:, 0].imag, offsets.imag))
    across = np.exp(-1j * np.outer(offsets.real, k[0].real))
    return down * fractions @ across


@dataclass(frozen=True, kw_only=True)
class Source:
    """A ``star``, ``galaxy``, ``pair`` or ``arc``, with its AB magnitude in each band.

    ``offset`` leads to one star of a pair, or to the middle of an arc. An arc's ``galaxy`` is its
    lens, which has ``lens_mags``.
    """

    kind: str
    mags: Image
    offset: complex = 0
    galaxy: Sersic | None = None
    lens_mags: Image | None = None

    def _transforms(self, k: Array) -> Array:
        """Return the transform of each band's light."""
        if self.kind == "arc":
            assert self.galaxy is not None
            blur = np.exp(-0.5 * abs(gaussian_fwhm_to_sigma * ARC_WIDTH * k) ** 2)
            arc = _points(*arc_knots(self.offset), k) * blur
            return _fluxes(self.mags) * arc + _fluxes(self.lens_mags) * self.galaxy.transform(k)
        if self.galaxy is not None:
            return _fluxes(self.mags) * self.galaxy.transform(k)
        return _fluxes(self.mags) * _points(np.array([self.offset, -self.offset]), np.full(2, 0.5), k)

    def draw(self, psfs: Image, centre: Image, pixel: float) -> Image:
        """Draw each band through its PSF, at a (y, x) ``centre`` on a stamp of ``pixel`` arcsec pixels."""
        shape = STAMP_SIDE, STAMP_SIDE
        k = 2 * np.pi * (fft.rfftfreq(STAMP_SIDE, pixel) + 1j * fft.fftfreq(STAMP_SIDE, pixel)[:, None])
        shift = _points(np.array([complex(*centre[::-1]) * pixel]), np.ones(1), k)
        blur = np.array([transfer(psf, shape) for psf in psfs])
        return fft.irfft2(self._transforms(k) * shift * blur, shape).astype(np.float32)


def _fluxes(mags: Array) -> Image:
    return 10 ** (0.4 * (ZERO_POINT - mags))[:, None, None]


def random_galaxy(rng: np.random.Generator, mag: float) -> Sersic:
    """Draw a profile that is as large as COSMOS galaxies of its magnitude are."""
    radius = np.interp(mag, cosmos.MAGNITUDES, cosmos.RADII) * rng.lognormal(0, _RADIUS_SCATTER)
    return Sersic(
        r_half=min(float(radius), _LARGEST_RADIUS),
        index=float(rng.choice(_SERSIC_INDICES)),
        axis_ratio=rng.uniform(*_AXIS_RATIOS),
        angle=rng.uniform(0, np.pi),
    )


@dataclass(frozen=True, kw_only=True)
class Population:
    """What is added. ``mags`` are in the band of ``main_index``, and ``colours`` set the others."""

    kind: str
    mags: tuple[float, float]
    separations: tuple[float, float]
    colours: Mapping[str, float]
    bands: tuple[str, ...]
    main_index: int

    def in_bands(self, mag: float, colours: Mapping[str, float] | None = None) -> Image:
        """Return the magnitude in each band, with the population's colours unless others are given."""
        offsets = np.array([(colours or self.colours).get(band, 0) for band in self.bands])
        return mag + offsets - offsets[self.main_index]

    def _source(self, rng: np.random.Generator, number: int) -> Source:
        mag = rng.uniform(*self.mags)
        star = Source(kind="star", mags=self.in_bands(mag))
        galaxy = replace(star, kind="galaxy", galaxy=random_galaxy(rng, mag))
        offset = rng.uniform(*self.separations) * np.exp(2j * np.pi * rng.random())
        # Every fourth source is a control, in which any pair or arc is invented.
        is_control = number % 4 == 3
        if self.kind == "pair":
            control = star if number % 8 == 3 else galaxy
            return control if is_control else replace(star, kind="pair", offset=offset / 2)
        if self.kind == "arc":
            lens = Sersic(_LENS_RADIUS, 4.0, rng.uniform(*_LENS_AXIS_RATIOS), rng.uniform(0, np.pi))
            lens_mags = self.in_bands(_LENS_MAGNITUDE, _LENS_COLOURS)
            if is_control:
                return Source(kind="galaxy", mags=lens_mags, galaxy=lens)
            return replace(star, kind="arc", offset=offset, galaxy=lens, lens_mags=lens_mags)
        return star if self.kind == "star" else galaxy

    def sample(self, rng: np.random.Generator, count: int) -> list[Source]:
        """Draw sources evenly over the ranges of magnitude and separation."""
        return [self._source(rng, number) for number in range(count)]
