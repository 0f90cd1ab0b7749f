"""Fourier transforms, and the stamps and tapers of convolution kernels."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array

from .types import Array, Image, Shape, namespace


def _fft(array: Array) -> Any:
    if not is_numpy_array(array):
        return array_namespace(array).fft
    # Five times faster than NumPy's. A machine that only trains need not have it.
    import scipy.fft

    return scipy.fft


def spectrum(image: Array) -> Array:
    """Return the real-input Fourier transform over the last two axes."""
    return _fft(image).rfftn(image, axes=(-2, -1))


def from_spectrum(modes: Array, shape: Shape) -> Array:
    """Invert `spectrum` for an image of ``shape``."""
    return _fft(modes).irfftn(modes, s=tuple(shape[-2:]), axes=(-2, -1))


def transfer(kernel: Array, shape: Shape) -> Array:
    """Return the spectrum of a centred, odd-sized kernel on a periodic grid at least as large."""
    size = kernel.shape[-1]
    xp = namespace(kernel)
    its_device = device(kernel)
    offsets = xp.arange(size, device=its_device) - size // 2
    # The other rows are zero, and need no transform.
    rows = xp.zeros((*kernel.shape[:-1], shape[1]), dtype=kernel.dtype, device=its_device)
    rows[..., offsets] = kernel
    modes = _fft(rows).rfft(rows, axis=-1)
    grid = xp.zeros((*kernel.shape[:-2], shape[0], modes.shape[-1]), dtype=modes.dtype, device=its_device)
    grid[..., offsets, :] = modes
    return _fft(grid).fft(grid, axis=-2)


def centred_kernel(modes: Array, shape: Shape, size: int) -> Image:
    """Invert `transfer`, keeping the central ``size`` by ``size`` pixels."""
    offsets = np.arange(size) - size // 2
    return from_spectrum(modes, shape)[..., offsets[:, None], offsets]


def radii(size: int) -> Image:
    """Return each pixel's distance from the centre of a square stamp."""
    offsets = np.arange(size) - (size - 1) / 2
    return np.hypot(offsets[:, None], offsets)


def taper(distance: Array, start: float, end: float) -> Image:
    """Return a window that falls smoothly from 1 at ``start`` to 0 at ``end``."""
    return 0.5 + 0.5 * np.cos(np.pi * np.clip((distance - start) / (end - start), 0, 1))
