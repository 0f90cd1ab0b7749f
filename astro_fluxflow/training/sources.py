"""Single astronomical sources, drawn at the target PSF on the finest output grid."""

from functools import lru_cache

import galsim
import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage

from ..optics import psf
from ..optics.arrays import Image, radii, taper
from .scene_file import SKY_SCALE

PIXEL = psf.SURVEY_PIXEL / SKY_SCALE

# Medians of COSMOS F814W galaxies by magnitude, extrapolated at both ends.
_MAGNITUDES = (16.0, 18.5, 20.5, 22.5, 24.5, 27.0)
_RADII = (2.6, 1.31, 0.73, 0.46, 0.26, 0.13)
_INDICES = (2.7, 2.6, 1.9, 1.2, 1.2, 1.1)
# GalSim tabulates each Sersic index once, slowly.
_INDEX_GRID = np.array([0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0, 5.0])


def star(rng: Generator) -> Image:
    """Draw a unit-flux point source at a random position within the central pixel."""
    y, x = rng.uniform(-0.5, 0.5, 2)
    return psf.target_stamp(psf.ACS_F814W, 64, PIXEL, (y, x))


@lru_cache
def _response(size: int) -> Image:
    """Return the transfer function of the target PSF and the pixel, ending at Nyquist."""
    frequency = fft.fftshift(fft.fftfreq(size))
    squared = (frequency**2 + frequency[:, None] ** 2) / PIXEL**2
    optics = sum(part * np.exp(-2 * (np.pi * sigma) ** 2 * squared) for part, sigma in psf.ACS_F814W)
    pixel = np.sinc(frequency) * taper(abs(frequency), 0.38, 0.5)
    return optics * np.outer(pixel, pixel)


def _draw(profile: galsim.GSObject, size: int) -> Image:
    modes = profile.drawKImage(nx=size, ny=size, scale=2 * np.pi / (size * PIXEL)).array
    return fft.fftshift(fft.ifft2(fft.ifftshift(modes * _response(size))).real).clip(0)


def _texture(rng: Generator, size: int, sigma: float) -> Image:
    field = ndimage.gaussian_filter(rng.standard_normal((size, size), np.float32), sigma, truncate=3)
    return field / field.std()


def _structure(rng: Generator, size: int, radius: float, ratio: float, angle: float) -> Image:
    """Return a factor that gives a smooth disc arms, a ring, lopsidedness and clumps."""
    offsets = (np.arange(size) - size // 2) * PIXEL
    position = (offsets + 1j * offsets[:, None]) * np.exp(-1j * angle)
    position = (position.real * np.sqrt(ratio) + 1j * position.imag / np.sqrt(ratio)) / radius
    distance, azimuth = abs(position), np.angle(position)
    winding = rng.choice([-1, 1]) * rng.uniform(2, 7) * np.log(distance + 0.2)
    arms = np.cos(rng.choice([1, 2, 2, 2, 3]) * azimuth + winding + rng.uniform(0, 2 * np.pi))
    pattern = rng.uniform(0, 0.8) * np.tanh(2 * distance**2) * arms
    if rng.random() < 0.15:
        pattern += rng.uniform(0.5, 1.5) * np.exp(-0.5 * ((distance - rng.uniform(0.8, 1.5)) / 0.2) ** 2)
    pattern = ndimage.gaussian_filter(pattern, 1.0)
    roughest = rng.choice([0.4, 0.8], p=[0.75, 0.25])
    for sigma in (rng.uniform(1.3, 2.2), np.clip(rng.uniform(0.15, 0.4) * radius / PIXEL, 2, 10)):
        pattern += rng.uniform(0, roughest) * _texture(rng, size, sigma)
    return np.exp(pattern)


def _unit_stamp(light: Image) -> Image:
    size = len(light)
    light = light * taper(radii(size), 0.3 * size, 0.5 * size)
    return light / light.sum()


def galaxy(rng: Generator, magnitude: float, radius: float | None = None) -> Image:
    """Draw a unit-flux galaxy typical of ``magnitude``, or of half-light ``radius`` arcsec."""
    if radius is None:
        radius = float(np.interp(magnitude, _MAGNITUDES, _RADII) * rng.lognormal(-0.08, 0.52))
    index = np.interp(magnitude, _MAGNITUDES, _INDICES) * rng.lognormal(0, 0.75)
    index = _INDEX_GRID[abs(np.log(_INDEX_GRID / index)).argmin()]
    ratio, angle = 0.15 + 0.85 * rng.beta(2.2, 2.0), rng.uniform(0, np.pi)
    size = 32 * int(np.clip(np.ceil((radius * (9 + 2 * index) / np.sqrt(ratio) + 1.5) / PIXEL / 32), 2, 16))
    shift = rng.uniform(-0.5, 0.5, 2) * PIXEL

    def sersic(n: float, half_light: float, q: float) -> galsim.GSObject:
        profile = galsim.Sersic(n, half_light_radius=half_light)
        return profile.shear(q=q, beta=angle * galsim.radians).shift(*shift)

    composite = magnitude < 24 and rng.random() < 0.5
    light = _draw(sersic(rng.choice([0.7, 1, 1]) if composite else index, radius, ratio), size)
    if magnitude < 25 and (composite or index < 2.5) and rng.random() < 0.65:
        light = light * _structure(rng, size, radius, ratio, angle)
    if composite:
        bulge = sersic(rng.choice([1, 2, 4]), radius * rng.uniform(0.1, 0.6), rng.uniform(ratio**0.5, 1))
        fraction = 0.8 * rng.beta(0.8, 2.2) * index**0.15
        light = (1 - fraction) * light / light.sum() + fraction * _draw(bulge, size)
    # Where the data cannot show a nucleus, too many would make every galaxy come out too small.
    if rng.random() < np.interp(magnitude, (19.5, 21.5, 24), (0.14, 0.03, 0)):
        nucleus = galsim.DeltaFunction().shift(*shift)
        light = light / light.sum() + 10 ** rng.uniform(-1.3, 1.0) * _draw(nucleus, size)
    return _unit_stamp(light)


def arc(rng: Generator) -> Image:
    """Draw the unit-flux images of a small galaxy behind a sheared isothermal lens."""
    size = 160
    offsets = (np.arange(size) - size // 2 + 0.5) * PIXEL
    position = offsets + 1j * offsets[:, None]
    einstein = rng.uniform(0.6, 2.4)
    shear, centre = (complex(*rng.normal(0, spread, 2)) for spread in (0.07, 0.22 * einstein))
    source = position - einstein * position / abs(position) - shear * position.conj() - centre
    light = np.exp(-1.68 * np.hypot(abs(source), 0.03) / rng.uniform(0.08, 0.3))
    return _unit_stamp(fft.ifft2(fft.fft2(light) * fft.ifftshift(_response(size))).real.clip(0))
