"""Where the data can support sharpening: edges, holes and saturated cores."""

import numpy as np
from scipy import ndimage

from .arrays import Image, Mask, taper

#: In units of the noise: unknown pixels beside light this bright hide a core.
CORE_LEVEL = 100.0
#: In units of the noise: a wide hole in light this bright may hide its source.
HALO_LEVEL = 6.0
# In units of the noise: no fainter peak can be saturated.
_LOWEST_CEILING = 300.0


def grow(mask: Mask, reach: int) -> Mask:
    """Dilate a mask by a square; many times faster than `scipy.ndimage` on a whole brick."""
    grown = mask.copy()
    for view in (grown, grown.T):
        for _ in range(reach):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
    return grown


def _widened(box: tuple[slice, ...], margin: int) -> tuple[slice, ...]:
    return tuple(slice(max(span.start - margin, 0), span.stop + margin) for span in box)


def flat_tops(significance: Image) -> Mask:
    """Find saturated cores that no mask marks: bright peaks with a plateau or a crater."""
    found = np.zeros(significance.shape, bool)
    labels, _ = ndimage.label(significance > _LOWEST_CEILING / 10)
    tall = np.unique(labels[significance > _LOWEST_CEILING])
    boxes = ndimage.find_objects(labels)
    for label in tall:
        box = boxes[label - 1]
        light = np.where(labels[box] == label, significance[box], 0)
        peak = light.max()
        top = light > 0.6 * peak
        core = ndimage.binary_fill_holes(top)
        plateau, body = np.count_nonzero(light > 0.85 * peak), np.count_nonzero(light > 0.1 * peak)
        # A Gaussian has 7% of its body's area within 15% of its peak, and a winged profile less.
        if plateau > 4 + 0.14 * body or np.count_nonzero(core & ~top) > 1:
            found[box] |= core
    return found


def light_under_holes(significance: Image, known: Mask, blank: Mask) -> Image:
    """Continue the light that surrounds holes across them; the result is zero elsewhere.

    ``blank`` pixels connected to the image's first corner are beyond the data, not a hole in it.
    """
    under = np.zeros(known.shape, np.float32)
    labels, _ = ndimage.label(blank)
    holes = ~known & (labels != labels[0, 0])
    rims = holes & grow(known & (significance > HALO_LEVEL), 1)
    if rims.any():
        labels, _ = ndimage.label(holes)
        boxes = ndimage.find_objects(labels)
        for label in np.unique(labels[rims]):
            box = _widened(boxes[label - 1], 1)
            source = ndimage.distance_transform_edt(~known[box], return_distances=False, return_indices=True)
            hole = labels[box] == label
            under[box][hole] = ndimage.uniform_filter(significance[box][tuple(source)], 3)[hole]
    return under


def sharpness(cores: Mask, width: float) -> Image:
    """Map how far sharpening is trusted: 0 around saturated ``cores``, rising to 1 away from them.

    ``width`` is the seeing FWHM in pixels. A larger core has a larger halo that no PSF describes.
    """
    result = np.ones(cores.shape, np.float32)
    if cores.any():
        labels, _ = ndimage.label(cores)
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            inner = 1.5 * width + 2.5 * np.sqrt(np.count_nonzero(labels[box] == label) / np.pi)
            box = _widened(box, int(inner + 2 * width) + 1)
            distance = ndimage.distance_transform_edt(labels[box] != label)
            result[box] = np.minimum(result[box], 1 - taper(distance, inner, inner + 2 * width))
    return result
