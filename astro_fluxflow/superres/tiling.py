"""Divide a field into tiles of one shape that leave no seams.

A tile is computed inside a halo wider than any operation reaches and only its core is kept.
Its origin is a multiple of the network's stride.
"""

import itertools
import math
from dataclasses import dataclass

from scipy.fft import next_fast_len

from ..flow import conservation, corrections, faithful
from ..io.planes import Plane
from ..io.windows import Tile, Window, cut
from ..optics.arrays import Shape
from ..runtime.card import ModelCard

DEFAULT_TILE_SIZE = 504


def round_up(value: float, multiple: int) -> int:
    """Return the least multiple that is no less than ``value``."""
    return math.ceil(value / multiple) * multiple


@dataclass(frozen=True)
class Tiling:
    """The ``tiles`` that hold data, and the shapes of their cores and their windows."""

    tiles: list[Tile]
    core: Shape
    window: Shape


def divide(area: Window, modelled: Plane, card: ModelCard, tile_size: int) -> Tiling:
    """Cover ``area`` with the fewest equal tiles of up to about ``tile_size``, and keep the ``modelled``."""
    stride = card.stride
    halo = round_up(max(faithful.FEATURE_REACH + card.reach, corrections.REACH, conservation.REACH), stride)
    axes = []
    for span in area:
        length = span.stop - (first := span.start // stride * stride)
        side = round_up(length / math.ceil(length / tile_size), stride)
        whole = stride * next_fast_len((side + 2 * halo) // stride, real=True)
        starts = range(first, span.stop, side)
        axes.append(
            (side, whole, [(slice(at, at + side), slice(at - halo, at - halo + whole)) for at in starts])
        )
    core, window, (down, across) = zip(*axes, strict=True)
    tiles = (Tile((y[0], x[0]), (y[1], x[1])) for y, x in itertools.product(down, across))
    return Tiling([tile for tile in tiles if cut(modelled, tile.core).any()], core, window)
