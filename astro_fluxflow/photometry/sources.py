"""Rough profiles of sources, which divide overlapping light among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays.types import Array, Image
from ..arrays.windows import Window, cut, overlap

# How many pixels of stamps are worked on at once.
_BATCH_PIXELS = 1 << 19


@dataclass(frozen=True)
class Sources:
    """Each source's (y, x) position and covariance in survey pixels, and its rough flux in each band.

    A source of zero flux is a place to measure, which claims no light.
    """

    position: Image
    covariance: Image
    flux: Image

    @classmethod
    def places(cls, positions: Image, bands: int) -> "Sources":
        """Return points to measure."""
        return cls(
            positions, np.tile(np.eye(2) / 2, (len(positions), 1, 1)), np.zeros((len(positions), bands))
        )

    def __getitem__(self, chosen: Array) -> "Sources":
        """Select some of the sources."""
        return Sources(*(values[chosen] for values in vars(self).values()))

    def __len__(self) -> int:
        return len(self.position)

    @property
    def axes(self) -> Image:
        """The RMS extent along the minor and the major axis."""
        return np.sqrt(np.linalg.eigvalsh(self.covariance))


@dataclass(frozen=True)
class Stamps:
    """Squares of one odd ``size`` around some ``sources``, which have ``index`` among all."""

    sources: Sources
    index: Array
    size: int

    def windows(self, zoom: int = 1) -> list[Window]:
        """Return each stamp's pixels on a grid ``zoom`` times finer than the survey's."""
        corners = (np.rint(self.sources.position).astype(int) - self.size // 2) * zoom
        return [(slice(y, y + self.size * zoom), slice(x, x + self.size * zoom)) for y, x in corners.tolist()]

    def cut(self, image: Array, zoom: int = 1) -> Array:
        """Cut the stamps out of an image, with zeros outside it."""
        return np.stack([cut(image, window) for window in self.windows(zoom)])

    def add(self, image: Image, stamps: Image) -> None:
        """Add ``stamps`` to a survey-grid image."""
        for window, stamp in zip(self.windows(), stamps, strict=True):
            inner, outer = overlap(window, image.shape)
            image[inner] += stamp[outer]

    def offsets(self, zoom: int = 1) -> tuple[Image, Image]:
        """Return how far each row and each column is from its source, in survey pixels."""
        steps = (np.arange(self.size * zoom) + 0.5) / zoom - self.size / 2
        position = self.sources.position
        y, x = (steps - (position - np.rint(position)).T[..., None]).astype(np.float32)
        return y, x

    def profiles(self, flux: Image) -> Image:
        """Draw each source as a Moffat profile of index 3 that has its covariance and ``flux``."""
        covariance = self.sources.covariance
        peak = (flux / (np.pi * np.sqrt(np.linalg.det(covariance)))).astype(np.float32)
        base = 1 + squared_distance(*self.offsets(), covariance) / 2
        return peak[:, None, None] / (base * base * base)


def squared_distance(y: Image, x: Image, covariance: Image) -> Image:
    """Return each stamp's Mahalanobis distances, squared, from the offsets of its rows and columns."""
    (yy, xy), (_, xx) = np.linalg.inv(covariance).astype(np.float32).transpose(1, 2, 0)[..., None]
    return (yy * y * y)[:, :, None] + (xx * x * x)[:, None, :] + (2 * xy * y)[:, :, None] * x[:, None, :]


def batches(sources: Sources, sizes: Sequence[int], needed: Image) -> Iterator[Stamps]:
    """Group sources by the smallest of ``sizes`` that is as large as ``needed``, or else the largest."""
    group = np.searchsorted(sizes[:-1], needed)
    for rank, size in enumerate(sizes):
        members, step = np.flatnonzero(group == rank), max(_BATCH_PIXELS // size**2, 1)
        for start in range(0, len(members), step):
            index = members[start : start + step]
            yield Stamps(sources[index], index, size)
