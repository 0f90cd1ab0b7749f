"""Square cutouts around many sources at once, and arrays that have a row for each source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays.types import Array, Image
from ..arrays.windows import Window, overlap

# Cutouts of this many pixels in all are worked on at once.
_BATCH_PIXELS = 1 << 19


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

    def windows(self, zoom: int = 1) -> list[Window]:
        """Return each cutout's pixels on a grid ``zoom`` times finer than the survey's."""
        side = self.size * zoom
        return [(slice(y, y + side), slice(x, x + side)) for y, x in (self.corners * zoom).tolist()]

    def cut(self, image: Array, zoom: int = 1) -> Array:
        """Cut the squares out of an image or a cube, with zeros beyond its edges."""
        side = self.size * zoom
        squares = np.zeros((len(self.index), *image.shape[:-2], side, side), image.dtype)
        for square, (inner, outer) in zip(squares, self._overlaps(image, zoom), strict=True):
            square[..., *outer] = image[..., *inner]
        return squares

    def add(self, image: Image, squares: Image, zoom: int = 1) -> None:
        """Add ``squares`` to an image or a cube."""
        for square, (inner, outer) in zip(squares, self._overlaps(image, zoom), strict=True):
            image[..., *inner] += square[..., *outer]

    def offsets(self, zoom: int = 1) -> tuple[Image, Image]:
        """Return how far each row and each column is from its centre, in survey pixels."""
        steps = (np.arange(self.size * zoom) + 0.5) / zoom - 0.5
        y, x = (steps - (self.centres - self.corners).T[..., None]).astype(np.float32)
        return y, x

    def _overlaps(self, image: Array, zoom: int) -> Iterator[tuple[Window, Window]]:
        shape = image.shape[-2:]
        inside = ((self.corners >= 0) & ((self.corners + self.size) * zoom <= shape)).all(axis=1)
        for window, is_inside in zip(self.windows(zoom), inside.tolist(), strict=True):
            yield (window, (slice(None), slice(None))) if is_inside else overlap(window, shape)


def batches(centres: Image, needed: Image, sizes: Sequence[int], cost: int = 1) -> Iterator[Cutouts]:
    """Batch cutouts by the smallest of ``sizes`` that is as large as ``needed``, or else the largest.

    Batches are smaller for work that takes ``cost`` times the usual memory.
    """
    ranks = np.searchsorted(sizes[:-1], needed)
    for rank, size in reversed(list(enumerate(sizes))):
        members = np.flatnonzero(ranks == rank)
        step = max(_BATCH_PIXELS // (cost * size**2), 1)
        for start in range(0, len(members), step):
            index = members[start : start + step]
            yield Cutouts(index, centres[index], size)


def squared_distance(y: Image, x: Image, covariance: Image) -> Image:
    """Return each cutout's Mahalanobis distances, squared, from the offsets of its rows and columns."""
    (yy, xy), (_, xx) = np.linalg.inv(covariance).astype(np.float32).transpose(1, 2, 0)[..., None]
    return (yy * y * y)[:, :, None] + (xx * x * x)[:, None, :] + (2 * xy * y)[:, :, None] * x[:, None, :]
