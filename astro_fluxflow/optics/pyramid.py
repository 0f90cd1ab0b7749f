"""Flux-conserving moves between the fine grid and the survey grid.

`reduce` is a fifth-order binomial filter followed by decimation. Unlike plain binning it lets
almost no fine detail alias into the band that the seeing passes, so the PSF can be applied
on the survey grid. Both functions treat images as periodic.
"""

from .arrays import Array, namespace

#: How far `reduce` and `expand` reach, in survey pixels.
REACH = 2


def _halve(image: Array, axis: int) -> Array:
    xp = namespace(image)
    rest = (slice(None),) * (-1 - axis)
    even, odd = (image[(..., slice(first, None, 2), *rest)] for first in (0, 1))
    before, after = xp.roll(even + 5 * odd, 1, axis=axis), xp.roll(5 * even + odd, -1, axis=axis)
    return (10 * (even + odd) + before + after) / 16


def _double(image: Array, axis: int) -> Array:
    xp = namespace(image)
    part = image / 16
    centre, before, after = 10 * part, xp.roll(part, 1, axis=axis), xp.roll(part, -1, axis=axis)
    shape = list(image.shape)
    shape[axis] *= 2
    pair = [centre + 5 * before + after, centre + before + 5 * after]
    return xp.reshape(xp.stack(pair, axis=axis), tuple(shape))


def reduce(image: Array, scale: int) -> Array:
    """Gather the flux of a fine image onto a grid ``scale`` (a power of two) times coarser."""
    for _ in range(scale.bit_length() - 1):
        image = _halve(_halve(image, -2), -1)
    return image


def expand(image: Array, scale: int) -> Array:
    """Apply the adjoint of `reduce`, an interpolation that keeps pixel values."""
    for _ in range(scale.bit_length() - 1):
        image = _double(_double(image, -1), -2)
    return image


def repeat(image: Array, scale: int) -> Array:
    """Give each fine pixel the value of the coarse pixel that holds it."""
    xp = namespace(image)
    *batch, rows, columns = image.shape
    blocks = xp.broadcast_to(image[..., :, None, :, None], (*batch, rows, scale, columns, scale))
    return xp.reshape(blocks, (*batch, rows * scale, columns * scale))


def to_channels(image: Array, scale: int) -> Array:
    """Rearrange ``(batch, H s, W s)`` fine pixels as ``(batch, s * s, H, W)``."""
    xp = namespace(image)
    batch, rows, columns = image.shape[0], image.shape[1] // scale, image.shape[2] // scale
    blocks = xp.permute_dims(xp.reshape(image, (batch, rows, scale, columns, scale)), (0, 2, 4, 1, 3))
    return xp.reshape(blocks, (batch, scale * scale, rows, columns))


def from_channels(channels: Array, scale: int) -> Array:
    """Invert `to_channels`."""
    xp = namespace(channels)
    batch, _, rows, columns = channels.shape
    blocks = xp.permute_dims(xp.reshape(channels, (batch, scale, scale, rows, columns)), (0, 3, 1, 4, 2))
    return xp.reshape(blocks, (batch, rows * scale, columns * scale))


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
        places = ((index + 0.5) / scale - 0.5 for index in range(scale))
        phases = [sum(_cubic(abs(offset - place)) * tap for offset, tap in taps.items()) for place in places]
        shape = list(image.shape)
        shape[axis] *= scale
        image = xp.reshape(xp.stack(phases, axis=axis), tuple(shape))
    return image
