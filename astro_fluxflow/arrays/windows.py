"""Rectangles of pixels, and ways to divide an image into them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .types import Array, Mask, Shape, namespace

Window = tuple[slice, slice]

#: The longest side of what is held in memory at once, in survey pixels. A brick fits.
PANEL_SIDE = 3700


@dataclass(frozen=True)
class Tile:
    """The pixels that a tile keeps, and the wider ``window`` that it computes."""

    core: Window
    window: Window

    @property
    def inner(self) -> Window:
        """The core's pixels in the window."""
        return shifted(self.core, -corner(self.window))


def whole(shape: Shape) -> Window:
    """Return the window of a whole image."""
    return slice(0, shape[0]), slice(0, shape[1])


def square(position: Array, side: int) -> Window:
    """Return the square of whole pixels whose middle is nearest a (y, x) position."""
    return shifted(whole((side, side)), np.floor(np.add(position, 1 - side / 2)))


def corner(window: Window) -> Array:
    """Return a window's first (y, x)."""
    return np.array([span.start for span in window])


def shape_of(window: Window) -> Shape:
    """Count a window's rows and columns."""
    return tuple(span.stop - span.start for span in window)


def shifted(window: Window, by: Array) -> Window:
    """Move a window by (y, x) pixels."""
    rows, columns = (
        slice(s.start + int(step), s.stop + int(step)) for s, step in zip(window, by, strict=True)
    )
    return rows, columns


def scaled(window: Window, scale: int) -> Window:
    """Return a window's pixels on a grid ``scale`` times finer."""
    rows, columns = (slice(span.start * scale, span.stop * scale) for span in window)
    return rows, columns


def coarsened(window: Window, scale: int) -> Window:
    """Return the pixels that hold a window, on a grid ``scale`` times coarser."""
    rows, columns = (slice(span.start // scale, -(-span.stop // scale)) for span in window)
    return rows, columns


def widened(window: Window, margin: int) -> Window:
    """Add a margin on every side."""
    rows, columns = (slice(span.start - margin, span.stop + margin) for span in window)
    return rows, columns


def enclosing(windows: Sequence[Window]) -> Window:
    """Return the smallest window that holds all of these."""
    rows, columns = (
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*windows, strict=True)
    )
    return rows, columns


def holds(window: Window, positions: Array) -> Array:
    """Say which (y, x) positions fall on a window's pixels."""
    offsets = positions + 0.5 - corner(window)
    return ((offsets >= 0) & (offsets < shape_of(window))).all(axis=-1)


def overlap(window: Window, shape: Shape) -> tuple[Window, Window]:
    """Index the pixels of ``window`` inside ``shape``: first in the image, then in the window."""
    inner = []
    outer = []
    for span, length in zip(window, shape, strict=True):
        start, stop = (min(max(end, 0), length) for end in (span.start, span.stop))
        inner.append(slice(start, stop))
        outer.append(slice(start - span.start, stop - span.start) if stop > start else slice(0, 0))
    return (inner[0], inner[1]), (outer[0], outer[1])


def cut(image: Array, window: Window, outside: float = 0) -> Array:
    """Copy a window, which may reach outside it, out of an array or an out-of-core image."""
    inner, outer = overlap(window, image.shape)
    if inner == tuple(window) and isinstance(image, np.ndarray):
        return image[window].copy()
    if inner == tuple(window) and getattr(image, "gives_copies", False):
        return image[window]
    values = namespace(image).full(shape_of(window), outside, dtype=image.dtype)
    if all(shape_of(inner)):
        values[outer] = image[inner]
    return values


def squares_inside(corners: Array, side: int, shape: Shape) -> Mask:
    """Say which squares, given by their first (y, x), lie wholly on an image of ``shape``."""
    return ((corners >= 0) & (corners + side <= shape)).all(axis=1)


def cut_squares(image: Array, corners: Array, side: int) -> Array:
    """Stack squares of an image or a cube, given by their first (y, x), with zeros outside it."""
    shape = image.shape[-2:]
    if side > min(shape):
        squares = np.empty((len(corners), *image.shape[:-2], side, side), image.dtype)
    else:
        every = np.moveaxis(sliding_window_view(image, (side, side), (-2, -1)), (-4, -3), (0, 1))
        squares = np.ascontiguousarray(every[*corners.clip(0, np.subtract(shape, side)).T])
    for row in np.flatnonzero(~squares_inside(corners, side, shape)):
        inner, outer = overlap(shifted(whole((side, side)), corners[row]), shape)
        squares[row] = 0
        squares[row, ..., *outer] = image[..., *inner]
    return squares


def paste(image: Array, window: Window, values: Array) -> None:
    """Store the part of ``values`` that falls inside an array or an out-of-core image."""
    inner, outer = overlap(window, image.shape)
    image[inner] = values[outer]


def strips(shape: Shape, pixels: int = 1 << 20) -> Iterator[slice]:
    """Divide an image's rows into strips of about so many ``pixels``."""
    step = max(pixels // shape[1], 1)
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def panels(shape: Shape, margin: int, side: int | None = None) -> list[Tile]:
    """Divide an image into the fewest equal panels that fit in memory, each with a margin inside it.

    No core is longer than ``side``, which is by default `PANEL_SIDE`.
    """
    side = side or PANEL_SIDE
    edges = (np.linspace(0, length, -(-length // side) + 1).astype(int).tolist() for length in shape)
    down, across = ([slice(*ends) for ends in itertools.pairwise(each)] for each in edges)
    return [Tile(core, overlap(widened(core, margin), shape)[0]) for core in itertools.product(down, across)]
