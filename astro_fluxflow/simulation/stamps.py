"""Stamps of light at the target PSF, on the finest output grid."""

from functools import lru_cache

import galsim
import numpy as np
from scipy import fft

from ..arrays.fourier import radii, taper
from ..arrays.types import Array, Image
from ..optics import psf
from .scene_file import SKY_SCALE

#: The pixel of simulated sky, in arcsec.
PIXEL = psf.SURVEY_PIXEL / SKY_SCALE


@lru_cache
def _response(size: int) -> Image:
    """Return the transfer function of the target PSF and the pixel, ending at Nyquist."""
    frequency = fft.fftfreq(size)
    squared = (frequency**2 + frequency[:, None] ** 2) / PIXEL**2
    optics = sum(part * np.exp(-2 * (np.pi * sigma) ** 2 * squared) for part, sigma in psf.ACS_F814W)
    pixel = np.sinc(frequency) * taper(abs(frequency), 0.38, 0.5)
    return (optics * np.outer(pixel, pixel)).astype(np.float32)


def draw_profile(profile: galsim.GSObject, size: int) -> Image:
    """Draw a profile, whose origin is the pixel ``size // 2``."""
    modes = profile.drawKImage(nx=size, ny=size, scale=2 * np.pi / (size * PIXEL)).array.astype(np.complex64)
    return fft.fftshift(fft.ifft2(fft.ifftshift(modes) * _response(size)).real).clip(0)


def at_target_psf(light: Image) -> Image:
    """Convolve square images of intrinsic light with the target PSF."""
    size = light.shape[-1]
    return fft.irfft2(fft.rfft2(light) * _response(size)[:, : size // 2 + 1]).clip(0)


def positions(size: int) -> Array:
    """Return ``x + i y`` of a stamp's pixels, in arcsec from its origin."""
    offsets = ((np.arange(size) - size // 2) * PIXEL).astype(np.float32)
    return offsets + np.complex64(1j) * offsets[:, None]


@lru_cache
def _window(size: int) -> Image:
    return taper(radii(size), 0.3 * size, 0.5 * size).astype(np.float32)


def faded(light: Image) -> Image:
    """Fade stamps to zero at their edges."""
    return light * _window(light.shape[-1])
