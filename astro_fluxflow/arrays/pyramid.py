"""Flux-conserving moves between the fine grid and the survey grid.

`reduce` is a fifth-order binomial filter followed by decimation. Unlike plain binning it lets
almost no fine detail alias into the band that the seeing passes, so the PSF can be applied
on the survey grid. Both functions treat images as periodic.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from array_api_compat import device, is_numpy_array
from numpy.lib.stride_tricks import sliding_window_view

from .types import Array, namespace, on_device

#: How far `reduce` and `expand` reach, in survey pixels.
REACH = 2

_BINOMIAL = np.array([1, 5, 10, 10, 5, 1]) / 16
# In survey pixels. NumPy filters so many at a time by a small matrix, three times as fast as tap by tap.
_BLOCK = 4


def _interleaved(phases: Sequence[Array], axis: int) -> Array:
    xp = namespace(phases[0])
    shape = list(phases[0].shape)
    shape[axis] *= len(phases)
    return xp.reshape(xp.stack(phases, axis=axis), tuple(shape))


def _matrix(length: int, scale: int) -> Array:
    """Return `reduce` along one axis of ``length`` survey pixels, as a matrix."""
    taps = np.ones(1)
    for _ in range(scale.bit_length() - 1):
        taps = np.convolve(np.kron(taps, [1, 0])[:-1], _BINOMIAL)
    rows = np.arange(length)[:, None]
    columns = rows * scale + np.arange(len(taps)) - (len(taps) - scale) // 2
    matrix = np.zeros((length, length * scale), np.float32)
    np.add.at(matrix, (rows, columns % (length * scale)), taps)
    return matrix


@lru_cache(maxsize=8)
def _device_matrix(length: int, scale: int, xp: Any, device_name: str) -> Array:
    return on_device(_matrix(length, scale), xp, device_name)


def _matrices(like: Array, shape: Sequence[int], scale: int) -> list[Array]:
    """Return the whole matrix of each axis, which suits a GPU and has a cheap gradient."""
    xp = namespace(like)
    matrices = (_device_matrix(side, scale, xp, str(device(like))) for side in shape)
    return [xp.astype(matrix, like.dtype, copy=False) for matrix in matrices]


@cache
def _block_matrices(scale: int) -> tuple[Array, Array]:
    """Return the matrices that make one block of `reduce` and of `expand`, from it and its margins."""
    matrix = _matrix(_BLOCK + 2 * REACH, scale)
    return matrix[REACH:-REACH], matrix.T[REACH * scale : -REACH * scale].copy()


def _down(image: Array, matrix: Array, step: int) -> Array:
    """Apply a matrix to the rows that start at every ``step``."""
    blocks = sliding_window_view(image, matrix.shape[1], -2)[..., ::step, :, :]
    return (matrix @ blocks.mT).reshape(*image.shape[:-2], -1, image.shape[-1])


def _across(image: Array, matrix: Array, step: int) -> Array:
    """Apply a matrix to the columns that start at every ``step``."""
    blocks = sliding_window_view(image, matrix.shape[1], -1)[..., ::step, :]
    result = np.empty((*blocks.shape[:-1], len(matrix)), np.result_type(image, matrix))
    np.matmul(blocks.swapaxes(-2, -3), matrix.T.copy(), out=result.swapaxes(-2, -3))
    return result.reshape(*image.shape[:-1], -1)


def _in_whole_blocks(image: Array, scale: int, margin: int, mode: Any) -> Array:
    """Add a margin of so many survey pixels, and enough more at the far ends to fill the last blocks."""
    widths = [(margin * scale, margin * scale + -side % (_BLOCK * scale)) for side in image.shape[-2:]]
    return np.pad(image, [(0, 0)] * (image.ndim - 2) + widths, mode)


def _reduced_blocks(padded: Array, scale: int) -> Array:
    matrix = _block_matrices(scale)[0]
    return _across(_down(padded, matrix, _BLOCK * scale), matrix, _BLOCK * scale)


def reduce(image: Array, scale: int) -> Array:
    """Gather the flux of a fine image onto a grid ``scale`` (a power of two) times coarser."""
    rows, columns = (side // scale for side in image.shape[-2:])
    if is_numpy_array(image):
        return _reduced_blocks(_in_whole_blocks(image, scale, REACH, "wrap"), scale)[..., :rows, :columns]
    down, across = _matrices(image, (rows, columns), scale)
    return down @ (image @ across.T)


def reduce_piece(piece: Array, scale: int) -> Array:
    """Apply `reduce` to a piece of an image that is zero around it. The result is wider by `REACH`."""
    rows, columns = (side // scale + 2 * REACH for side in piece.shape[-2:])
    if is_numpy_array(piece):
        padded = _in_whole_blocks(piece, scale, 2 * REACH, "constant")
        return _reduced_blocks(padded, scale)[..., :rows, :columns]
    inner = slice(REACH * scale, -REACH * scale)
    down, across = (matrix[:, inner] for matrix in _matrices(piece, (rows, columns), scale))
    return down @ (piece @ across.T)


def expand(image: Array, scale: int) -> Array:
    """Apply the adjoint of `reduce`, an interpolation that keeps pixel values."""
    rows, columns = image.shape[-2:]
    if is_numpy_array(image):
        matrix = _block_matrices(scale)[1]
        fine = _down(_across(_in_whole_blocks(image, 1, REACH, "wrap"), matrix, _BLOCK), matrix, _BLOCK)
        return fine[..., : rows * scale, : columns * scale]
    down, across = _matrices(image, (rows, columns), scale)
    return down.T @ image @ across


def repeat(image: Array, scale: int) -> Array:
    """Give each fine pixel the value of the coarse pixel that holds it."""
    return _interleaved([_interleaved([image] * scale, -1)] * scale, -2)


def to_channels(image: Array, scale: int) -> Array:
    """Rearrange ``(batch, H s, W s)`` fine pixels as ``(batch, s * s, H, W)``."""
    xp = namespace(image)
    batch = image.shape[0]
    rows = image.shape[1] // scale
    columns = image.shape[2] // scale
    blocks = xp.permute_dims(xp.reshape(image, (batch, rows, scale, columns, scale)), (0, 2, 4, 1, 3))
    return xp.reshape(blocks, (batch, scale * scale, rows, columns))


def from_channels(channels: Array, scale: int) -> Array:
    """Invert `to_channels`."""
    pixels = namespace(channels).unstack(channels, axis=1)
    rows = (pixels[first : first + scale] for first in range(0, scale**2, scale))
    return _interleaved([_interleaved(phases, -1) for phases in rows], -2)


def bin_pixels(image: Array, factor: int) -> Array:
    """Sum blocks of ``factor`` by ``factor`` pixels; both sides must be multiples of it."""
    rows: Array = sum(image[..., first::factor, :] for first in range(factor))
    return sum(rows[..., first::factor] for first in range(factor))


def _cubic(distance: float) -> float:
    """Evaluate Keys's kernel with torch's ``a = -0.75``."""
    if distance < 1:
        return (1.25 * distance - 2.25) * distance**2 + 1
    return -0.75 * (distance - 1) * (distance - 2) ** 2 * (distance < 2)


def bicubic(image: Array, scale: int) -> Array:
    """Interpolate pixel values onto the fine grid as torch does, but periodically."""
    xp = namespace(image)
    for axis in (-1, -2):
        taps = {offset: xp.roll(image, -offset, axis=axis) for offset in range(-2, 3)}
        centres = ((index + 0.5) / scale - 0.5 for index in range(scale))
        phases = [
            sum(_cubic(abs(offset - centre)) * tap for offset, tap in taps.items()) for centre in centres
        ]
        image = _interleaved(phases, axis)
    return image
