"""Divide a field into tiles of one shape that leave no seams.

A tile is computed inside a halo wider than any operation reaches and only its core is kept.
The origin of a network's tile is a multiple of its stride.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from scipy.fft import next_fast_len

from ..arrays import windows
from ..arrays.out_of_core import WritableImage
from ..arrays.types import Array, Shape
from ..arrays.windows import Window, corner, cut, paste, scaled, shape_of, shifted


def round_up(value: float, multiple: int) -> int:
    """Return the least multiple that is no less than ``value``."""
    return math.ceil(value / multiple) * multiple


@dataclass(frozen=True)
class Tile(windows.Tile):
    """A tile, with its ``index`` in a `Tiling`."""

    index: int


@dataclass(frozen=True)
class Tiling:
    """Those ``tiles`` of an ``area`` that hold data, and the shapes of their cores and their windows."""

    area: Window
    tiles: list[Tile]
    core: Shape
    window: Shape

    def moved(self, by: Array) -> "Tiling":
        """Move every tile by (y, x) pixels."""
        tiles = [Tile(shifted(tile.core, by), shifted(tile.window, by), tile.index) for tile in self.tiles]
        return replace(self, area=shifted(self.area, by), tiles=tiles)


def _spans(span: slice, stride: int, halo: int, tile_size: int) -> list[tuple[slice, slice]]:
    """Divide one axis into the spans of cores and of their windows."""
    first = span.start // stride * stride
    length = span.stop - first
    side = round_up(length / math.ceil(length / tile_size), stride)
    padded = stride * next_fast_len((side + 2 * halo) // stride, real=True)
    return [
        (slice(at, at + side), slice(at - halo, at - halo + padded)) for at in range(first, span.stop, side)
    ]


def divide(
    area: Window, is_wanted: Callable[[Window], bool], tile_size: int, reach: int, stride: int = 1
) -> Tiling:
    """Cover ``area`` with the fewest equal tiles of up to about ``tile_size``, and keep the wanted cores."""
    down, across = (_spans(span, stride, round_up(reach, stride), tile_size) for span in area)
    tiles: list[Tile] = []
    for (rows, outer_rows), (columns, outer_columns) in itertools.product(down, across):
        if is_wanted((rows, columns)):
            tiles.append(Tile((rows, columns), (outer_rows, outer_columns), len(tiles)))
    return Tiling(area, tiles, shape_of(tiles[0].core), shape_of(tiles[0].window))


@dataclass
class TiledImage:
    """The ``pixels`` of a tiling's ``area``, ``scale`` times finer than the survey's. It is zero elsewhere.

    Windows are in the field's survey pixels, and their values have a first axis of length one.
    ``light`` is the image reduced to the survey grid, once something has needed it.
    """

    area: Window
    scale: int
    pixels: WritableImage
    light: "TiledImage | None" = None

    def _among_pixels(self, window: Window) -> Window:
        return scaled(shifted(window, -corner(self.area)), self.scale)

    def cut(self, window: Window) -> Array:
        """Copy a window."""
        return cut(self.pixels, self._among_pixels(window))[None]

    def paste(self, window: Window, values: Array) -> None:
        """Replace a window."""
        paste(self.pixels, self._among_pixels(window), values[0])
