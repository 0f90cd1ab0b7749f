"""Noise that is correlated as resampling leaves it."""

import numpy as np
from array_api_compat import device
from numpy.random import Generator

from ..arrays.fourier import from_spectrum, spectrum
from ..arrays.types import Array, Image, namespace
from ..background.noise_filters import PIXEL_BAND, SEEING_BAND


def correlate(white: Array, cutoff: Image, order: Image) -> tuple[Array, Image]:
    """Damp each image of unit noise above its ``cutoff`` in cycles a pixel.

    The level at the seeing scale stays 1. Resampled DECam pixels have a cutoff near 0.45 and BASS
    pixels near 0.28.
    """
    size = white.shape[-1]
    gain = 1 / np.sqrt(1 + (abs(np.fft.fftfreq(size)) / cutoff[:, None]) ** order[:, None])
    level, fine = (np.mean(abs(gain * np.fft.fft(band, size)) ** 2, 1) for band in (SEEING_BAND, PIXEL_BAND))
    along = namespace(white).asarray(gain / np.sqrt(level)[:, None], dtype=white.dtype, device=device(white))
    modes = spectrum(white) * along[:, :, None] * along[:, None, : size // 2 + 1]
    return from_spectrum(modes, white.shape), fine / level


def correlated_noise(rng: Generator, size: int, cutoff: float) -> Image:
    """Draw one periodic image of such noise."""
    return correlate(rng.standard_normal((1, size, size)), np.array([cutoff]), np.array([8.0]))[0][0]
