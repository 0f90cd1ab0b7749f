"""Smooth maps over a whole field, stored as one value a cell."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from .types import Image, Shape


@dataclass(frozen=True)
class Mesh:
    """Values at the centres of equal cells that cover an image of ``shape``."""

    values: Image
    shape: Shape

    def at(self, rows: slice, columns: slice) -> Image:
        """Interpolate bilinearly over a window, which may reach outside the image."""
        result = self.values.astype(np.float32)
        for axis, span in ((1, columns), (0, rows)):
            cells = self.values.shape[axis]
            position = (np.arange(span.start, span.stop) + 0.5) * cells / self.shape[axis] - 0.5
            below, fraction = np.divmod(position.clip(0, cells - 1), 1)
            steps = np.diff(result, axis=axis, append=result.take([-1], axis))
            index = below.astype(int)
            along = np.expand_dims(fraction.astype(np.float32), 1 - axis)
            result = result.take(index, axis)
            steps = steps.take(index, axis)
            steps *= along
            result += steps
        return result

    def sample(self, positions: Image) -> Image:
        """Interpolate bilinearly at (y, x) pixel positions."""
        cells = (positions + 0.5) * np.divide(self.values.shape, self.shape) - 0.5
        return ndimage.map_coordinates(self.values, cells.T, order=1, mode="nearest")

    def full(self) -> Image:
        """Interpolate over the whole image."""
        return self.at(slice(0, self.shape[0]), slice(0, self.shape[1]))


def cell_counts(shape: Shape, side: int = 64) -> Shape:
    """Count the rows and columns of cells about ``side`` pixels wide that cover ``shape``."""
    return tuple(max(round(length / side), 1) for length in shape)


def cell_quantiles(samples: Image, cells: Shape, quantile: float | list[float]) -> Image:
    """Return one or more quantiles of the samples, NaN where unknown, in each of ``cells``.

    A cell with under a quarter of the samples of the fullest takes its nearest neighbour's value.
    """
    indices = []
    for length, count in zip(samples.shape, cells, strict=True):
        size = -(-length // count)
        indices.append(np.linspace(0, length - size, count).round().astype(int)[:, None] + np.arange(size))
    blocks = samples[indices[0]][:, :, indices[1]].transpose(0, 2, 1, 3).reshape(*cells, -1)
    blocks = np.sort(blocks, axis=-1)  # NaN sorts last.
    counts = np.count_nonzero(~np.isnan(blocks), axis=-1)
    values = blocks[*np.indices(cells), np.multiply.outer(quantile, counts).astype(int)]
    sparse = counts < counts.max() / 4
    return values[..., *ndimage.distance_transform_edt(sparse, return_distances=False, return_indices=True)]
