"""Gaussian smoothing with kernels that end, and filling of unknown pixels."""

from functools import lru_cache
from typing import Any

import numpy as np
from array_api_compat import device, is_numpy_array
from numpy.lib.stride_tricks import sliding_window_view

from .fourier import from_spectrum, radii, spectrum, taper, transfer
from .types import Array, Shape, namespace, on_device

#: How far `fill` reaches, in pixels.
FILL_REACH = 12
# In pixels: with its margins, a block is 64 wide.
_BLOCK = 40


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


def _continued(image: Array, known: Array) -> Array:
    """Estimate every pixel from the known ones around it."""
    xp = namespace(image)
    weight = xp.astype(known, image.dtype)
    estimate = xp.zeros_like(image)
    spectra = [spectrum(image * weight), spectrum(weight)]
    for sigma in (FILL_REACH / 3, 1.0):
        total, count = (_smoothed(modes, image, sigma) for modes in spectra)
        # Each finer scale takes over wherever it has data of its own.
        estimate = (total + 0.02 * estimate) / (count + 0.02)
    return estimate


def _blocks(image: Array) -> Array:
    """View a periodic image as rows and columns of blocks, each with a margin of `FILL_REACH`."""
    widths = [(FILL_REACH, FILL_REACH + -side % _BLOCK) for side in image.shape[-2:]]
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + widths, "wrap")
    side = _BLOCK + 2 * FILL_REACH
    return sliding_window_view(padded, (side, side), (-2, -1))[..., ::_BLOCK, ::_BLOCK, :, :]


def _continued_into_holes(image: Array, known: Array) -> Array:
    """Do the same for the unknown pixels of NumPy's image, in only the blocks where they meet known ones."""
    inner = np.s_[..., FILL_REACH:-FILL_REACH, FILL_REACH:-FILL_REACH]
    masks = _blocks(np.broadcast_to(known, image.shape))
    wanted = masks.any(axis=(-2, -1)) & ~masks[inner].all(axis=(-2, -1))
    if masks[wanted].size > image.size:
        return _continued(image, known)
    *batch, rows, columns = wanted.shape
    estimate = np.zeros((*batch, rows, _BLOCK, columns, _BLOCK), image.dtype)
    estimate.swapaxes(-2, -3)[wanted] = _continued(_blocks(image)[wanted], masks[wanted])[inner]
    return estimate.reshape(*batch, rows * _BLOCK, -1)[..., : image.shape[-2], : image.shape[-1]]


def fill(image: Array, known: Array) -> Array:
    """Continue an image into its unknown pixels, fading to zero beyond `FILL_REACH`."""
    xp = namespace(image)
    if xp.all(known):
        return image
    estimate = _continued_into_holes(image, known) if is_numpy_array(image) else _continued(image, known)
    return xp.where(known, image, estimate)
