"""Gaussian smoothing with kernels that end, and filling of unknown pixels."""

from functools import lru_cache
from typing import Any

import numpy as np
from array_api_compat import device

from .fourier import from_spectrum, radii, spectrum, taper, transfer
from .types import Array, Shape, namespace, on_device

#: How far `fill` reaches, in pixels.
FILL_REACH = 12


@lru_cache(maxsize=16)
def _gaussian_transfer(sigma: float, shape: Shape, dtype: Any, xp: Any, device_name: str) -> Array:
    reach = int(3 * sigma)
    radius = radii(2 * reach + 1)
    kernel = np.exp(-0.5 * (radius / sigma) ** 2) * taper(radius, 2 * sigma, reach + 1)
    return xp.astype(xp.real(transfer(on_device(kernel / kernel.sum(), xp, device_name), shape)), dtype)


def _smoothed(modes: Array, like: Array, sigma: float) -> Array:
    gain = _gaussian_transfer(sigma, tuple(like.shape[-2:]), like.dtype, namespace(like), str(device(like)))
    return from_spectrum(modes * gain, like.shape)


def smooth(image: Array, sigma: float) -> Array:
    """Convolve periodically with a Gaussian that ends at three ``sigma`` pixels."""
    return _smoothed(spectrum(image), image, sigma)


def fill(image: Array, known: Array) -> Array:
    """Continue an image into its unknown pixels, fading to zero beyond `FILL_REACH`."""
    xp = namespace(image)
    if xp.all(known):
        return image
    weight = xp.astype(known, image.dtype)
    estimate = xp.zeros_like(image)
    spectra = [spectrum(image * weight), spectrum(weight)]
    for sigma in (FILL_REACH / 3, 1.0):
        total, count = (_smoothed(modes, image, sigma) for modes in spectra)
        # Each finer scale takes over wherever it has data of its own.
        estimate = (total + 0.02 * estimate) / (count + 0.02)
    return xp.where(known, image, estimate)
