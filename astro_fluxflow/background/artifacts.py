"""Find the pixels that no mask marks but that no sky can give: saturation, and leaks from holes."""

import numpy as np
from scipy import ndimage, special

from ..arrays.masks import TOUCHING, grow, islands, marked
from ..arrays.parallel import by_strips
from ..arrays.types import Array, Image, Mask

# In units of the noise: no fainter peak has a flat top, and no fainter pixel is the survey's fill of
# 10 nanomaggies, even in a shallow z band.
_LOWEST_TOP = 300.0
_LOWEST_FILL = 200.0
# The eighth difference, whose gain is 1 at the pixel scale and 0.06 at twice that.
_ROUGHNESS = special.comb(8, np.arange(9)) * (-1) ** np.arange(9) / 256
# As fractions of the nearby peak. In 600 simulated stars, blends and nuclei in seeing of 0.65" or
# worse, the roughness stayed under 0.046, and no bright pixel had a neighbour under 0.17 of itself.
_ROUGHEST = 0.055
_STEEPEST = 0.08
# A summit is the pixels over this fraction of the nearby peak. That of a star in seeing under 0.7",
# which is rough by nature, has fewer pixels than a saturated one.
_SUMMIT = 0.3
_FEWEST_IN_SUMMIT = 12
# In pixels: how far Lanczos-3 rings by more than 3% of a step.
_RINGING = 2
# In units of the noise: the error of a hole's value that leaks no source, and the one whose last
# ring, 2.4% of it, still could.
_HARMLESS = 10.0
_FAR_REACHING = 30.0
_NEIGHBOURS = ndimage.generate_binary_structure(2, 1)


def flat_tops(significance: Image, known: Mask) -> Mask:
    """Find bright peaks with a plateau or a crater."""
    found = np.zeros(significance.shape, bool)
    for box, island in islands(
        known & (significance > _LOWEST_TOP / 10), significance > _LOWEST_TOP, 0, TOUCHING
    ):
        light = significance[box] * island
        peak = light.max()
        top = light > 0.6 * peak
        core = ndimage.binary_fill_holes(top)
        plateau = np.count_nonzero(light > 0.85 * peak)
        body = np.count_nonzero(light > 0.1 * peak)
        # A Gaussian has 7% of its body's area within 15% of its peak, and a winged profile less.
        if plateau > 4 + 0.14 * body or np.count_nonzero(core & ~top) > 1:
            found[box] |= core
    return found


def _too_sharp(light: Image, known: Mask, peak: Image) -> Mask:
    """Say where light changes from pixel to pixel faster than any seeing lets it."""
    measured = np.where(known, light, np.nan)
    sharp = ndimage.minimum_filter(np.where(known, light, np.inf), footprint=_NEIGHBOURS) < _STEEPEST * light
    for axis in (0, 1):
        roughness = ndimage.convolve1d(measured, _ROUGHNESS, axis, mode="constant", cval=np.nan)
        sharp |= abs(roughness) > _ROUGHEST * peak
    return sharp


def filled_cores(significance: Image, known: Mask) -> Mask:
    """Find the saturated cores and bleed trails that were filled with one value, resampled or not.

    The fill meets the sky in a step, which the seeing would have blurred. That holds in any unit.
    """
    found = np.zeros(known.shape, bool)
    bright = known & (significance > _LOWEST_FILL)
    for box, island in islands(bright, bright, len(_ROUGHNESS) // 2, TOUCHING):
        if np.count_nonzero(island) < _FEWEST_IN_SUMMIT:
            continue
        light = significance[box] * known[box]
        peak = ndimage.maximum_filter(light, len(_ROUGHNESS))
        summits = island & (light > _SUMMIT * peak)
        steps = summits & _too_sharp(light, known[box], peak)
        if not steps.any():
            continue
        # A galaxy under the star may be bright too, but is fainter than the steps.
        high = ndimage.binary_fill_holes(island & (light > _SUMMIT * np.median(light[steps])))
        for inner, core in islands(high, steps, _RINGING, TOUCHING):
            if np.count_nonzero(core) >= _FEWEST_IN_SUMMIT:
                found[box][inner] |= grow(core, _RINGING)
    return found & known


def _surroundings(image: Array, positions: Array, reach: int) -> Array:
    """Return the square of pixels around each (y, x) position, repeating the image's last ones."""
    rows, columns = (
        (at[:, None] + np.arange(-reach, reach + 1)).clip(0, length - 1)
        for at, length in zip(positions.T, image.shape, strict=True)
    )
    return image[rows[:, :, None], columns[:, None]]


def _is_spike(lines: Image) -> Mask:
    """Say which lines of seven pixels have a peak or a pit of 5 sigma without the wings of a star."""
    near = (lines[:, 1] + lines[:, 5]) / 2
    height = lines[:, 3] - near
    wings = near - (lines[:, 0] + lines[:, 6]) / 2
    stands_out = abs(height) > np.maximum(5 * np.sqrt(1.5), 0.6 * np.ptp(lines, axis=1))
    # A star in 0.7" seeing has wings of a quarter of its height.
    return stands_out & (wings * np.sign(height) < 0.05 * abs(height))


def _dips(invvar: Image) -> Mask:
    """Find the rims of holes in a weight map, and the narrow dips that resampling makes of small ones."""
    found = (invvar == 0) & grow(invvar > 0, 1)
    for weights, view in ((invvar, found), (invvar.T, found.T)):
        # A hole of one pixel, shifted by half a pixel both ways, takes 37% of the weight of four.
        view[2:-2] |= weights[2:-2] < 0.7 * np.minimum(weights[:-4], weights[4:])
    return found


def leaks(significance: Image, invvar: Image) -> Mask:
    """Find where resampling has spread the bad value of a hole, and given the hole weight."""
    found = np.zeros(invvar.shape, bool)
    positions = marked(by_strips(_dips, invvar, reach=2))
    if not len(positions):
        return found
    around = _surroundings(significance, positions, 3)
    weights = _surroundings(invvar, positions, 3)
    fraction = weights / np.quantile(weights, 0.9, axis=(1, 2), keepdims=True).clip(np.finfo(np.float32).tiny)
    sound = fraction > 0.7
    low = around.min(axis=(1, 2), where=sound, initial=np.inf)
    high = around.max(axis=(1, 2), where=sound, initial=-np.inf)
    error = np.maximum(around[:, 3, 3] - high, low - around[:, 3, 3])
    # A hole that was never resampled has no pixels of partial or raised weight around it.
    near = fraction[:, 1:-1, 1:-1]
    is_resampled = ((near > 0) & (abs(near - 1) > 0.05)).any(axis=(1, 2))
    # Weights that include a star's photons dip too, but smoothly, and its peak is little above its sides.
    is_hole = fraction[:, 3, 3] <= 0.1 * fraction[:, 2:5, 2:5].max(axis=(1, 2))
    is_wrong = sound.any(axis=(1, 2)) & (error > np.maximum(_HARMLESS, (high - low) / 2))
    bad = (is_hole & is_wrong) | _is_spike(around[:, 3]) | _is_spike(around[:, :, 3])
    for least, reach in ((0, _RINGING), (_FAR_REACHING, _RINGING + 1)):
        offsets = np.argwhere(np.hypot(*np.mgrid[-4:5, -4:5]) < reach + 0.7) - 4
        pixels = positions[bad & is_resampled & (error > least), None] + offsets
        found[*pixels.reshape(-1, 2).clip(0, np.subtract(invvar.shape, 1)).T] = True
    return found
