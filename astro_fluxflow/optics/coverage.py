"""Where the data can support sharpening: edges, holes and saturated cores."""

import numpy as np
from scipy import ndimage

from .arrays import Image, Mask, taper

# In units of the noise: unknown pixels beside light this bright hide a core.
_BRIGHT = 100.0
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


def hidden_cores(significance: Image, known: Mask, blank: Mask) -> tuple[Mask, Image]:
    """Find the unknown pixels that lie under bright light, and the nearest known value at each.

    ``blank`` pixels that reach the border are beyond the data's edge, not under a source.
    """
    cores, nearest = np.zeros(known.shape, bool), np.zeros(known.shape, np.float32)
    seeds = grow(known & (significance > _BRIGHT), 1) & ~known
    if not seeds.any():
        return cores, nearest
    labels, _ = ndimage.label(blank)
    labels, _ = ndimage.label(~known & (labels != labels[0, 0]))
    boxes = ndimage.find_objects(labels)
    for label in np.unique(labels[seeds & (labels > 0)]):
        box = _widened(boxes[label - 1], 1)
        source = ndimage.distance_transform_edt(~known[box], return_distances=False, return_indices=True)
        beside = significance[box][tuple(source)]
        hidden = (labels[box] == label) & (beside > _BRIGHT)
        cores[box] |= hidden
        nearest[box][hidden] = beside[hidden]
    return cores, nearest


def sharpness(cores: Mask, width: float) -> Image:
    """Map how far sharpening is trusted: 0 around saturated ``cores``, rising to 1 away from them.

    ``width`` is the seeing FWHM in pixels. A larger core has a larger halo that no PSF describes.
    """
    result = np.ones(cores.shape, np.float32)
    if cores.any():
        labels, _ = ndimage.label(cores)
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            inner = 1.5 * width + 1.5 * np.sqrt(np.count_nonzero(labels[box] == label) / np.pi)
            box = _widened(box, int(inner + 2 * width) + 1)
            distance = ndimage.distance_transform_edt(labels[box] != label)
            result[box] = np.minimum(result[box], 1 - taper(distance, inner, inner + 2 * width))
    return result
