"""Flux-conserving moves between the fine grid and the survey grid.

`reduce` is a fifth-order binomial filter followed by decimation. Unlike plain binning it lets
almost no fine detail alias into the band that the seeing passes, so the PSF can be applied
on the survey grid. Both functions treat images as periodic.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from array_api_compat import device, is_torch_array

from .types import Array, namespace

#: How far `reduce` and `expand` reach, in survey pixels.
REACH = 2


def _along(image: Array, axis: int, *span: int | None) -> Array:
    return image[(..., slice(*span), *(slice(None),) * (-1 - axis))]


def _wrapped(image: Array, axis: int, margin: int) -> Array:
    pieces = [_along(image, axis, -margin, None), image, _along(image, axis, margin)]
    return namespace(image).concat(pieces, axis=axis)


def _interleaved(phases: Sequence[Array], axis: int) -> Array:
    xp = namespace(phases[0])
    shape = list(phases[0].shape)
    shape[axis] *= len(phases)
    return xp.reshape(xp.stack(phases, axis=axis), tuple(shape))


def _halve(image: Array, axis: int) -> Array:
    wrapped = _wrapped(image, axis, 2)
    length = image.shape[axis]
    taps = [_along(wrapped, axis, first, first + length - 1, 2) for first in range(6)]
    # Weights of 1, 5, 10, 10, 5, 1 sixteenths, with no temporary arrays.
    total = taps[2] + taps[3]
    for factor, first in ((2, 1), (5, 0)):
        total *= factor
        total += taps[first]
        total += taps[5 - first]
    total *= 1 / 16
    return total


def _double(image: Array, axis: int) -> Array:
    quarter = _wrapped(image, axis, 1) * 0.25
    before = _along(quarter, axis, -2)
    after = _along(quarter, axis, 2, None)
    shared = (before + after) * 0.25
    shared += 0.625 * image
    return _interleaved([shared + before, shared + after], axis)


def _halved(image: Array, scale: int, axes: Sequence[int] = (-2, -1)) -> Array:
    for axis in tuple(axes) * (scale.bit_length() - 1):
        image = _halve(image, axis)
    return image


@lru_cache(maxsize=8)
def _matrix(length: int, scale: int, xp: Any, its_device: Any) -> Array:
    """Return `reduce` along one axis of fine ``length``, as a matrix."""
    return xp.asarray(_halved(np.eye(length, dtype=np.float32), scale, [-2]), device=its_device)


def _matrices(like: Array, fine_shape: Sequence[int], scale: int) -> list[Array]:
    xp = namespace(like)
    return [xp.astype(_matrix(side, scale, xp, device(like)), like.dtype, copy=False) for side in fine_shape]


def _is_training(image: Array) -> bool:
    """Say if this is torch's. Its images are small, and the gradient of a slice costs a whole array."""
    return is_torch_array(image)


def reduce(image: Array, scale: int) -> Array:
    """Gather the flux of a fine image onto a grid ``scale`` (a power of two) times coarser."""
    if _is_training(image):
        down, across = _matrices(image, image.shape[-2:], scale)
        return down @ (image @ across.T)
    return _halved(image, scale)


def expand(image: Array, scale: int) -> Array:
    """Apply the adjoint of `reduce`, an interpolation that keeps pixel values."""
    if _is_training(image):
        down, across = _matrices(image, [side * scale for side in image.shape[-2:]], scale)
        return down.T @ image @ across
    for _ in range(scale.bit_length() - 1):
        image = _double(_double(image, -1), -2)
    return image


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
