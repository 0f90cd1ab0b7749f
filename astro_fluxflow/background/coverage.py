"""Where the data can support sharpening: edges, holes and saturated cores."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from ..arrays.fourier import taper
from ..arrays.masks import closed, grow, islands, widened_box
from ..arrays.types import Image, Mask
from ..arrays.windows import Window

#: In units of the noise: unknown pixels beside light this bright hide a core.
CORE_LEVEL = 100.0
#: In units of the noise: a wide hole in light this bright may hide its source.
HALO_LEVEL = 6.0
# In pixels: 1.5 and 2 times the survey's median seeing of 1.2".
_UNSHARPENED = 7
_TAPER = 9
# In pixels: half the width of a resampled bleed trail, which may cut a core in two.
_CORE_GAP = 5
# A bleed trail is narrower than this fraction of its star's core.
_BODY = 0.75


def _across(light: Image, known: Mask) -> Image:
    """Return the fainter of the two known values that face each other across a hole, the shorter way."""
    spans = []
    values = []
    for axis, index in enumerate(np.indices(known.shape)):
        last = known.shape[axis] - 1
        before = np.maximum.accumulate(np.where(known, index, 0), axis)
        after = np.flip(np.minimum.accumulate(np.flip(np.where(known, index, last), axis), axis), axis)
        spans.append(after - before)
        values.append(np.minimum(*(np.take_along_axis(light * known, end, axis) for end in (before, after))))
    return np.where(spans[0] < spans[1], *values)


def _joined_to_corner(mask: Mask) -> Mask:
    labels, _ = ndimage.label(mask)
    return labels == labels[0, 0]


def light_under_holes(significance: Image, known: Mask, blank: Mask) -> Image:
    """Continue the light that surrounds holes across them; the result is zero elsewhere.

    ``blank`` pixels connected to the image's first corner are beyond the data, not a hole in it.
    """
    holes = ~known & ~_joined_to_corner(blank)
    under = np.zeros(known.shape, np.float32)
    rims = holes & grow(known & (significance > HALO_LEVEL), 1)
    for box, hole in islands(holes, rims, 1):
        source = ndimage.distance_transform_edt(~known[box], return_distances=False, return_indices=True)
        # In a star that a bleed trail cuts in two, the nearest rim may be the trail's.
        light = np.maximum(significance[box][tuple(source)], _across(significance[box], known[box]))
        under[box][hole] = ndimage.uniform_filter(light, 3)[hole]
    return under


def hidden_cores(under: Image, known: Mask, saturated: Mask) -> Mask:
    """Say which unknown pixels hide bright light, given the light ``under`` holes in units of the noise."""
    cores = ~known & (saturated | (under > CORE_LEVEL))
    return ~known & closed(cores, _CORE_GAP) if cores.any() else cores


def bodies(cores: Mask) -> Iterator[tuple[Window, Mask, float]]:
    """Yield a box around each core, its round body without bleed trails, and that body's radius."""
    for box, core in islands(cores, cores):
        depth = ndimage.distance_transform_edt(np.pad(core, 1))[1:-1, 1:-1]
        radius = float(depth.max())
        # The body is what a disc of most of that radius can reach inside the core.
        reach = ndimage.distance_transform_edt(depth < _BODY * radius)
        yield box, core & (reach <= radius), radius


def fill_cores(light: Image, under: Image, cores: Mask, saturated: Mask) -> None:
    """Put in the hidden ``cores`` of ``light`` the least that they can hold, without a crater.

    ``light`` and the light ``under`` holes are in units of the noise.
    """
    # A star's saturated value is a lower limit. That of a trail on blank sky, like any other
    # unknown value, means nothing.
    light[cores] = np.where(saturated[cores], np.maximum(light[cores], under[cores]), under[cores])
    trails = cores & ~(under > CORE_LEVEL)
    for box, body, _ in bodies(cores):
        values = light[box]
        # Light rises towards the middle, so each ring is at least as bright as the one around it.
        inside = ndimage.binary_erosion(body)
        while inside.any():
            outer = ndimage.maximum_filter(np.where(body & ~inside, values, -np.inf), 3)
            values = np.where(inside, np.maximum(values, outer), values)
            inside = ndimage.binary_erosion(inside)
        light[box][body] = values[body]
        trails[box] &= ~body
    light[trails] = under[trails]


def unsharpened(cores: Mask) -> Image:
    """Map how far sharpening is distrusted: 1 around saturated ``cores``, falling to 0 away from them.

    A larger core has a larger halo that no PSF describes. The map does not depend on the seeing,
    so that a star's bands are sharpened alike and keep its colour.
    """
    result = np.zeros(cores.shape, np.float32)
    for box, body, radius in bodies(cores):
        halo = 2.5 * radius
        around = widened_box(box, int(_UNSHARPENED + halo + _TAPER) + 1)
        padding = [
            (inner.start - outer.start, min(outer.stop, length) - inner.stop)
            for inner, outer, length in zip(box, around, cores.shape, strict=True)
        ]
        distance = np.minimum(
            ndimage.distance_transform_edt(~np.pad(body, padding)) - halo,
            ndimage.distance_transform_edt(~cores[around]),
        )
        result[around] = np.maximum(result[around], taper(distance, _UNSHARPENED, _UNSHARPENED + _TAPER))
    return result
