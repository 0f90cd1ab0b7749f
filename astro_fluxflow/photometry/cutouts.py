"""Square cutouts around many sources at once, and arrays that have a row for each source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays.types import Array, Image, Mask
from ..arrays.windows import cut_squares, overlap, squares_inside

# Cutouts of this many pixels in all are worked on at once. With fewer, threads wait more for the GIL.
_BATCH_PIXELS = 1 << 20


class Columns:
    """A base for dataclasses whose fields are arrays of equal length, which are indexed together."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Put the rows of several parts one after another."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Array) -> Self:
        """Select rows."""
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __setitem__(self, rows: Array, other: Self) -> None:
        """Replace rows."""
        for name, column in vars(self).items():
            column[rows] = getattr(other, name)


@dataclass(frozen=True)
class Cutouts:
    """Squares of ``size`` pixels around (y, x) ``centres``, which are the rows ``index`` of a list."""

    index: Array
    centres: Image
    size: int

    @property
    def corners(self) -> Array:
        """The first (y, x) pixel of each cutout."""
        return np.rint(self.centres).astype(int) - self.size // 2

    def cut(self, image: Array, zoom: int = 1) -> Array:
        """Cut the squares out of an image or a cube, with zeros beyond its edges."""
        return cut_squares(image, self.corners * zoom, self.size * zoom)

    def add(self, image: Image, squares: Image) -> None:
        """Add ``squares`` to an image or a cube."""
        shape = image.shape[-2:]
        inside = squares_inside(self.corners, self.size, shape).tolist()
        for square, (y, x), is_inside in zip(squares, self.corners.tolist(), inside, strict=True):
            window = slice(y, y + self.size), slice(x, x + self.size)
            inner, outer = (window, ()) if is_inside else overlap(window, shape)
            covered = image[..., *inner]
            covered += square[..., *outer]

    def offsets(self, zoom: int = 1) -> tuple[Image, Image]:
        """Return how far each row and each column is from its centre, in survey pixels."""
        steps = (np.arange(self.size * zoom) + 0.5) / zoom - 0.5
        y, x = (steps - (self.centres - self.corners).T[..., None]).astype(np.float32)
        return y, x


def batches(
    centres: Image, needed: Image, sizes: Sequence[int], cost: float = 1, only: Mask | bool = True
) -> Iterator[Cutouts]:
    """Batch cutouts by the smallest of ``sizes`` that is as large as ``needed``, or else the largest.

    Batches are smaller for work that takes ``cost`` times the usual memory. They leave out
    the centres for which ``only`` is false.
    """
    ranks = np.searchsorted(sizes[:-1], needed)
    for rank, size in reversed(list(enumerate(sizes))):
        members = np.flatnonzero((ranks == rank) & only)
        step = max(int(_BATCH_PIXELS / (cost * size**2)), 1)
        for start in range(0, len(members), step):
            index = members[start : start + step]
            yield Cutouts(index, centres[index], size)


def squared_distance(y: Image, x: Image, covariance: Image) -> Image:
    """Return each cutout's Mahalanobis distances, squared, from the offsets of its rows and columns."""
    (yy, xy), (_, xx) = np.linalg.inv(covariance).astype(np.float32).transpose(1, 2, 0)[..., None]
    return (yy * y * y)[:, :, None] + (xx * x * x)[:, None, :] + (2 * xy * y)[:, :, None] * x[:, None, :]
