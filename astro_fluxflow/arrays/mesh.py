"""Smooth maps over a whole field, stored as one value a cell."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from .parallel import each_strip
from .types import Array, Image, Mask, Shape


@dataclass(frozen=True)
class Mesh:
    """Values at the centres of equal cells that cover an image of ``shape``."""

    values: Image
    shape: Shape

    def at(self, rows: slice, columns: slice) -> Image:
        """Interpolate bilinearly over a window, which may reach outside the image."""
        above, down = self._between(0, rows)
        left, fraction = self._between(1, columns)
        result = np.empty((len(above), len(left)), np.float32)
        if not result.size:
            return result
        near = self.values[above[0] : above[-1] + 2].astype(np.float32)
        across = near.take(left, 1)
        across += (near.take(left + 1, 1, mode="clip") - across) * fraction
        steps = across.take(range(1, len(across) + 1), 0, mode="clip") - across
        # The rows between two centres stay in the processor's cache.
        edges = above.searchsorted(range(above[0], above[-1] + 2)).tolist()
        for cell, (first, last) in enumerate(itertools.pairwise(edges)):
            strip = np.multiply(steps[cell], down[first:last, None], out=result[first:last])
            strip += across[cell]
        return result

    def _between(self, axis: int, span: slice) -> tuple[Array, Image]:
        """Return the centre before each pixel, and the fraction of the way to the next."""
        cells = self.values.shape[axis]
        position = (np.arange(span.start, span.stop) + 0.5) * cells / self.shape[axis] - 0.5
        position = position.clip(0, cells - 1)
        below = position.astype(int)
        return below, (position - below).astype(np.float32)

    def sample(self, positions: Image) -> Image:
        """Interpolate bilinearly at (y, x) pixel positions."""
        cells = (positions + 0.5) * np.divide(self.values.shape, self.shape) - 0.5
        return ndimage.map_coordinates(self.values, cells.T, order=1, mode="nearest")

    def full(self) -> Image:
        """Interpolate over the whole image."""
        return self.at(slice(0, self.shape[0]), slice(0, self.shape[1]))

    def applied(self, operation: np.ufunc, image: Image, out: Image | None = None) -> Image:
        """Return ``operation(image, self.full(), out=out)``, with no temporary as large."""
        result = np.empty(self.shape, np.result_type(image, np.float32)) if out is None else out
        columns = slice(0, self.shape[1])
        each_strip(lambda rows: operation(image[rows], self.at(rows, columns), out=result[rows]), self.shape)
        return result


def cell_counts(shape: Shape, side: int = 64) -> Shape:
    """Count the rows and columns of cells about ``side`` pixels wide that cover ``shape``."""
    return tuple(max(round(length / side), 1) for length in shape)


def cell_quantiles(
    samples: Image, cells: Shape, quantile: float | list[float], known: Mask | None = None
) -> Image:
    """Return one or more quantiles of the samples that are ``known``, and not NaN, in each of ``cells``.

    A cell with under a quarter of the samples of the fullest takes its nearest neighbour's value.
    """
    height, width = (-(-length // count) for length, count in zip(samples.shape, cells, strict=True))
    tops = np.linspace(0, samples.shape[0] - height, cells[0]).round().astype(int)
    lefts = np.linspace(0, samples.shape[1] - width, cells[1]).round().astype(int)
    counts = np.empty(cells, int)
    values = np.empty((*np.shape(quantile), *cells), samples.dtype)

    # A row of cells stays in the processor's cache.
    def measure(row: int) -> None:
        top = tops[row]
        strip = samples[top : top + height]
        if known is not None:
            strip = np.where(known[top : top + height], strip, np.nan)
        blocks = sliding_window_view(strip, (height, width))[0, lefts].reshape(cells[1], -1)
        blocks.sort()  # NaN sorts last.
        counts[row] = np.where(np.isnan(blocks[:, -1]), np.isnan(blocks).argmax(axis=1), blocks.shape[1])
        values[..., row, :] = blocks[
            np.arange(cells[1]), np.multiply.outer(quantile, counts[row]).astype(int)
        ]

    each_strip(
        lambda rows: list(map(measure, range(rows.start, rows.stop))), (cells[0], height * samples.shape[1])
    )
    sparse = counts < counts.max() / 4
    return values[..., *ndimage.distance_transform_edt(sparse, return_distances=False, return_indices=True)]
