"""The noise, sky errors and missing data of real coadds, in units of the noise."""

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage

from ..optics import noise
from ..optics.arrays import Array, Image, Mask


def correlated_noise(rng: Generator, size: int, cutoff: float, order: float = 8.0) -> tuple[Image, float]:
    """Draw periodic noise of unit level that fades above ``cutoff`` cycles a pixel, with its grain.

    Resampled DECam pixels have a cutoff near 0.45 and BASS pixels near 0.28.
    """
    gain = 1 / np.sqrt(1 + (abs(fft.fftfreq(size)) / cutoff) ** order)
    level, fine = (
        np.mean(abs(gain * fft.fft(band, size)) ** 2) for band in (noise.SEEING_BAND, noise.PIXEL_BAND)
    )
    modes = fft.rfft2(rng.standard_normal((size, size))) * np.outer(gain, gain[: size // 2 + 1])
    return fft.irfft2(modes, (size, size)) / level, float(fine / level)


def random_noise(rng: Generator, size: int) -> tuple[Image, float]:
    """Draw `correlated_noise` that is white, like DECam's or like BASS's."""
    low, high = [(1.0, 2.0), (0.38, 0.6), (0.22, 0.38)][rng.choice(3, p=[0.15, 0.6, 0.25])]
    return correlated_noise(rng, size, rng.uniform(low, high), rng.uniform(4, 14))


def sky_error(rng: Generator, size: int) -> Image:
    """Draw what is left of the sky after its subtraction: an offset of either sign, and a swell."""
    level = rng.choice([0.04, 0.15, 0.7], p=[0.6, 0.28, 0.12])
    y, x = np.cos(2 * np.pi * (np.arange(size) / size + rng.random((2, 1))))
    return level * (rng.normal() + 0.5 * rng.normal() * y[:, None] + 0.5 * rng.normal() * x)


def _band(rng: Generator, size: int, width: Array) -> Mask:
    y, x = np.ogrid[:size, :size]
    along = [x + 0 * y, y + 0 * x, x + y, x - y][rng.choice(4, p=[0.4, 0.4, 0.1, 0.1])]
    return (along + rng.integers(size)) % size < width


def random_weight(rng: Generator, size: int) -> Image:
    """Draw a relative weight map with depth steps, edges, bad columns and small holes."""
    weight = np.ones((size, size))
    if rng.random() < 0.15:
        weight[_band(rng, size, rng.integers(4, size // 2))] = 10 ** rng.uniform(-0.8, 0.5)
    if rng.random() < 0.2:
        for _ in range(rng.integers(1, 3)):
            weight[_band(rng, size, rng.choice([1, 2, 4, 14, 26]))] = 0
    if rng.random() < 0.12:
        seeds = rng.random((size, size)) < 10 ** rng.uniform(-3.5, -2.3)
        weight[
            ndimage.binary_dilation(seeds, iterations=rng.integers(1, 4)) if rng.random() < 0.6 else seeds
        ] = 0
    return weight


def degrade(rng: Generator, clean: Image) -> tuple[Image, Image, float]:
    """Turn a blurred scene into ``(data, weight, grain)`` as a coadd would record it."""
    size = len(clean)
    weight = random_weight(rng, size)
    source_variance = clean.clip(0) / 10 ** rng.uniform(1.5, 3)
    variance = (1 + source_variance) / np.where(weight > 0, weight, 1)
    scatter, grain = random_noise(rng, size)
    data = clean + sky_error(rng, size) + np.sqrt(variance) * scatter
    if rng.random() < 0.25:  # Only some cameras' weights count the sources' own photons.
        weight /= 1 + source_variance
    if clean.max() > 1500 and rng.random() < 0.2:
        ceiling = max(clean.max() * 10 ** rng.uniform(-1, -0.1), 1000)
        if rng.random() < 0.7:  # A cutout without invvar does not say what saturated.
            weight[ndimage.binary_dilation(data > ceiling)] = 0
        data = data.clip(max=ceiling)
    return data * (weight > 0), weight, grain
