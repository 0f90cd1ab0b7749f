"""Divide a field into tiles of one shape that leave no seams.

A tile is computed inside a halo wider than any operation reaches and only its core is kept.
Its origin is a multiple of the network's stride.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from scipy.fft import next_fast_len

from ..flow import conservation, corrections, faithful
from ..io import windows
from ..io.windows import Window, shape_of, shifted
from ..optics.arrays import Array, Shape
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
