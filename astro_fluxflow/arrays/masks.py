"""Find and grow the marked pixels of a mask, most of which is blank, many times faster than SciPy does."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from .parallel import by_strips
from .types import Array, Mask
from .windows import Window, corner, scaled, shifted, strips

#: Joins pixels that share a side or a corner.
TOUCHING = np.ones((3, 3), bool)
# In pixels: the side of the blocks that `numpy.packbits` summarises.
_BLOCK = 8


def marked(mask: Mask) -> Array:
    """List the (y, x) of the marked pixels, as `numpy.argwhere` does."""
    return np.stack(np.divmod(np.flatnonzero(mask), mask.shape[1]), axis=1)


def bounds(mask: Array) -> Window:
    """Return the least window that holds the marked pixels of an array or an out-of-core image."""
    rows = np.zeros(mask.shape[0], bool)
    columns = np.zeros(mask.shape[1], bool)
    for strip in strips(mask.shape):
        values = mask[strip]
        rows[strip] = values.any(axis=1)
        columns |= values.any(axis=0)
    down, across = (slice(int(used[0]), int(used[-1]) + 1) for used in map(np.flatnonzero, (rows, columns)))
    return down, across


def grow(mask: Mask, reach: int, axes: Sequence[int] = (0, 1)) -> Mask:
    """Dilate a mask by a square, or by a line along one axis."""

    def grown(strip: Mask) -> Mask:
        strip = strip.copy()
        for view in (strip.swapaxes(0, axis) for axis in axes):
            done = 0
            while done < reach:
                step = min(done + 1, reach - done)
                view[step:] |= view[:-step].copy(order="K")
                view[:-step] |= view[step:].copy(order="K")
                done += step
        return strip

    return by_strips(grown, mask, reach=reach)


def closed(mask: Mask, reach: int) -> Mask:
    """Fill the gaps of a mask that are up to twice ``reach`` wide."""
    return ~grow(~grow(mask, reach), reach)


def opened(mask: Mask, reach: int, axes: Sequence[int] = (0, 1)) -> Mask:
    """Clear the parts of a mask that are up to twice ``reach`` wide along any of ``axes``."""
    return grow(~grow(~mask, reach, axes), reach, axes)


def widened_box(box: tuple[slice, ...], margin: int) -> Window:
    """Add a margin to a box, as far as the image goes."""
    rows, columns = (slice(max(span.start - margin, 0), span.stop + margin) for span in box)
    return rows, columns


def _blocks(mask: Mask) -> Mask:
    """Say which blocks have a marked pixel."""
    return np.packbits(np.packbits(mask, axis=1), axis=0) != 0


def _seeded(labels: Array, seeds: Mask, margin: int) -> Iterator[tuple[Window, Mask]]:
    boxes = ndimage.find_objects(labels)
    for label in np.unique(labels[seeds]):
        box = widened_box(boxes[label - 1], margin)
        yield box, labels[box] == label


def boxes_around(mask: Mask, margin: int) -> list[Window]:
    """Return a few boxes, in one of which each marked pixel has at least this ``margin``."""
    groups, _ = ndimage.label(grow(_blocks(mask), -(-margin // _BLOCK)))
    return [scaled(box, _BLOCK) for box in ndimage.find_objects(groups)]


def islands(
    mask: Mask, seeds: Mask, margin: int = 0, structure: Mask | None = None
) -> Iterator[tuple[Window, Mask]]:
    """Yield a box around each connected region of a mask that holds a seed, and the region in that box."""
    seeds = seeds & mask
    if not seeds.any():
        return
    groups, _ = ndimage.label(_blocks(mask), TOUCHING)
    for blocks, group in _seeded(groups, _blocks(seeds), -(-margin // _BLOCK)):
        area = scaled(blocks, _BLOCK)
        rows, columns = mask[area].shape
        own = mask[area] & group.repeat(_BLOCK, 0).repeat(_BLOCK, 1)[:rows, :columns]
        for box, island in _seeded(ndimage.label(own, structure)[0], seeds[area] & own, margin):
            yield shifted(box, corner(area)), island
