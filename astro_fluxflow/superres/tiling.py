"""Divide a field into tiles of one shape that leave no seams, and store an image tile by tile.

A tile is computed inside a halo wider than any operation reaches and only its core is kept.
Its origin is a multiple of the network's stride.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import next_fast_len

from ..arrays import windows
from ..arrays.out_of_core import ImageLike, WritableImage
from ..arrays.types import Array, Shape, namespace
from ..arrays.windows import Window, corner, overlap, scaled, shape_of, shifted
from ..flow import conservation, corrections, faithful
from ..runtime.card import ModelCard


def round_up(value: float, multiple: int) -> int:
    """Return the least multiple that is no less than ``value``."""
    return math.ceil(value / multiple) * multiple


@dataclass(frozen=True)
class Tile(windows.Tile):
    """A tile, with its ``index`` in a `Tiling`."""

    index: int


@dataclass(frozen=True)
class Tiling:
    """The ``tiles`` that hold data, and the shapes of their cores and their windows."""

    tiles: list[Tile]
    core: Shape
    window: Shape

    def moved(self, by: Array) -> "Tiling":
        """Move every tile by (y, x) pixels."""
        tiles = [Tile(shifted(tile.core, by), shifted(tile.window, by), tile.index) for tile in self.tiles]
        return replace(self, tiles=tiles)


def _spans(span: slice, stride: int, halo: int, tile_size: int) -> list[tuple[slice, slice]]:
    """Divide one axis into the spans of cores and of their windows."""
    first = span.start // stride * stride
    length = span.stop - first
    side = round_up(length / math.ceil(length / tile_size), stride)
    padded = stride * next_fast_len((side + 2 * halo) // stride, real=True)
    return [
        (slice(at, at + side), slice(at - halo, at - halo + padded)) for at in range(first, span.stop, side)
    ]


def divide(area: Window, is_wanted: Callable[[Window], bool], card: ModelCard, tile_size: int) -> Tiling:
    """Cover ``area`` with the fewest equal tiles of up to about ``tile_size``, and keep the wanted cores."""
    reach = max(faithful.FEATURE_REACH + card.reach, corrections.REACH, conservation.REACH)
    halo = round_up(reach, card.stride)
    down, across = (_spans(span, card.stride, halo, tile_size) for span in area)
    tiles: list[Tile] = []
    for (rows, outer_rows), (columns, outer_columns) in itertools.product(down, across):
        if is_wanted((rows, columns)):
            tiles.append(Tile((rows, columns), (outer_rows, outer_columns), len(tiles)))
    return Tiling(tiles, shape_of(tiles[0].core), shape_of(tiles[0].window))


class TiledImage:
    """The cores of a `Tiling`, ``scale`` times finer, stacked in an image that ``allocate`` makes.

    ``light`` is the image reduced to the survey grid, once something has needed it.
    """

    def __init__(self, tiling: Tiling, scale: int, allocate: Callable[[Shape], WritableImage]) -> None:
        self._shape = tuple(side * scale for side in tiling.core)
        self._corners = np.array([corner(scaled(tile.core, scale)) for tile in tiling.tiles])
        self._cores = allocate((len(self._corners) * self._shape[0], self._shape[1]))
        self.light: ImageLike | None = None

    def _rows(self, index: int) -> slice:
        return slice(index * self._shape[0], (index + 1) * self._shape[0])

    def read(self, tile: Tile) -> Array:
        """Return a tile's core, with a first axis of length one."""
        return self._cores[self._rows(tile.index)][None]

    def write(self, tile: Tile, core: Array) -> None:
        """Replace what `read` returns."""
        self._cores[self._rows(tile.index)] = core[0]

    def cut(self, window: Window) -> Array:
        """Assemble a window of the image, which is zero outside the tiles."""
        values = namespace(self._cores).zeros(shape_of(window), dtype=self._cores.dtype)
        offsets = self._corners - corner(window)
        touching = ((offsets < values.shape) & (offsets + self._shape > 0)).all(axis=1)
        for index in np.flatnonzero(touching).tolist():
            (rows, columns), inside = overlap(shifted(window, -self._corners[index]), self._shape)
            first = self._rows(index).start
            values[inside] = self._cores[first + rows.start : first + rows.stop][:, columns]
        return values
