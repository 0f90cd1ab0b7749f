"""A fine-grid image that is stored tile by tile, so that each core is one read or one write."""

from collections.abc import Callable

import numpy as np

from ..io.planes import Plane
from ..io.windows import Window, corner, overlap, scaled, shape_of, shifted
from ..optics.arrays import Array, Shape, namespace
from .tiling import Tile, Tiling


class Blocks:
    """The cores of a `Tiling`, ``scale`` times finer, in a plane that ``allocate`` makes.

    ``light`` is the image reduced to the survey grid, once something has needed it.
    """

    def __init__(self, tiling: Tiling, scale: int, allocate: Callable[[Shape], Plane]) -> None:
        self._shape = tuple(side * scale for side in tiling.core)
        self._corners = np.array([corner(scaled(tile.core, scale)) for tile in tiling.tiles])
        self._plane = allocate((len(self._corners) * self._shape[0], self._shape[1]))
        self.light: Plane = None

    def _rows(self, index: int) -> slice:
        return slice(index * self._shape[0], (index + 1) * self._shape[0])

    def read(self, tile: Tile) -> Array:
        """Return a tile's core, with a first axis of length one."""
        return self._plane[self._rows(tile.index)][None]

    def write(self, tile: Tile, core: Array) -> None:
        """Replace what `read` returns."""
        self._plane[self._rows(tile.index)] = core[0]

    def cut(self, window: Window) -> Array:
        """Assemble a window of the image, which is zero outside the tiles."""
        values = namespace(self._plane).zeros(shape_of(window), dtype=self._plane.dtype)
        offsets = self._corners - corner(window)
        touching = ((offsets < values.shape) & (offsets + self._shape > 0)).all(axis=1)
        for index in np.flatnonzero(touching).tolist():
            (rows, columns), place = overlap(shifted(window, -self._corners[index]), self._shape)
            first = self._rows(index).start
            values[place] = self._plane[first + rows.start : first + rows.stop][:, columns]
        return values
