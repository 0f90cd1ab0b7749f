"""Labelled footprints of sources: SEP's segmentation, and sums over it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sep
from numpy.typing import NDArray

from ..arrays.types import Array, Image

Labels = NDArray[np.int32]


def extract(image: Image, threshold: float, **options: Any) -> tuple[Array, Labels]:
    """Run SEP with room for however crowded ``image`` is, and leave its limits as they were."""
    image = np.require(image, np.float32, ["C", "W"])
    limits = sep.get_extract_pixstack(), sep.get_sub_object_limit()
    stack, children = limits
    try:
        while True:
            try:
                return sep.extract(image, threshold, segmentation_map=True, **options)
            except Exception as error:  # SEP raises no narrower class.
                if "pixel buffer full" in str(error) and stack <= image.size:
                    sep.set_extract_pixstack(stack := min(4 * stack, image.size + 1000))
                elif "deblending overflow" in str(error) and children <= image.size:
                    sep.set_sub_object_limit(children := 8 * children)
                else:
                    raise
    finally:
        sep.set_extract_pixstack(limits[0])
        sep.set_sub_object_limit(limits[1])


@dataclass(frozen=True)
class Footprints:
    """The pixels of ``count`` sources, each with the index of its ``owner``."""

    rows: Array
    columns: Array
    owner: Array
    count: int

    @classmethod
    def from_labels(cls, labels: Labels, count: int) -> "Footprints":
        """List the pixels labelled 1 to ``count``."""
        rows, columns = (axis.astype(np.int32) for axis in np.nonzero(labels))
        return cls(rows, columns, labels[rows, columns] - 1, count)

    def values(self, image: Array) -> Array:
        """Return an image's value at each listed pixel."""
        return image[self.rows, self.columns]

    def total(self, values: Array = None) -> Image:
        """Sum a value of each pixel over each source, or count its pixels."""
        return np.bincount(self.owner, values, self.count).astype(float)

    def reassigned(self, new: Array, count: int | None = None) -> "Footprints":
        """Give each source's pixels to source ``new`` of it, or to none where that is negative."""
        owner = new.astype(np.int32)[self.owner]
        kept = owner >= 0
        count = int(new.max(initial=-1)) + 1 if count is None else count
        return Footprints(self.rows[kept], self.columns[kept], owner[kept], count)

    def moments(self, values: Image) -> tuple[Image, Image]:
        """Return each source's (y, x) centroid and covariance, weighted by positive ``values``."""
        weight = values.clip(0).astype(float)
        weight[self.total(weight)[self.owner] == 0] = 1
        weight /= self.total(weight)[self.owner]
        centre = np.array([self.total(weight * axis) for axis in (self.rows, self.columns)])
        offsets = self.rows - centre[0, self.owner], self.columns - centre[1, self.owner]
        covariance = np.array([[self.total(weight * a * b) for a in offsets] for b in offsets])
        return centre.T, covariance.transpose(2, 0, 1)
