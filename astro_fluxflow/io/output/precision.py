"""The precision to which a compressed file keeps a band.

The catalogue reads every output at this precision, so that it does not depend on how the output was stored.
"""

from dataclasses import dataclass

import numpy as np

from ...arrays.out_of_core import ImageLike, View, mapped
from ...arrays.types import Image

# An inverse variance keeps the sign, the exponent and seven more bits of a float32.
_DROPPED_BITS = 16


@dataclass(frozen=True)
class Steps:
    """The steps between the values of a band's sharpened ``image``, ``observed`` pixels and ``residual``."""

    image: float
    observed: float
    residual: float

    @classmethod
    def of(cls, noise: float, scale: int) -> "Steps":
        """Suit the steps to the input's ``noise``."""
        # The sharpened sky is smooth, and rounding must not add to its slight structure.
        return cls(image=noise / 256 / scale**2, observed=noise / 32, residual=1 / 8)


def levels(values: Image, step: float) -> Image:
    """Return the nearest whole number of steps to each value."""
    counts = np.divide(values, step, dtype=np.float32)
    return np.rint(counts, out=counts)


def rounded(image: ImageLike, step: float) -> View:
    """Round an image to multiples of a step as it is read."""

    def nearest(values: Image) -> Image:
        counts = levels(values, step)
        return np.multiply(counts, np.float32(step), out=counts)

    return mapped(image, np.float32, nearest)


def rounded_weights(invvar: ImageLike, noise: float) -> View:
    """Round inverse variances by under 0.4% as they are read, alike in any unit of flux."""
    variance = np.float32(noise**2)

    def nearest(values: Image) -> Image:
        bits = np.multiply(values, variance, dtype=np.float32).view(np.int32)
        bits += 1 << (_DROPPED_BITS - 1)
        bits &= -1 << _DROPPED_BITS
        return bits.view(np.float32) / variance

    return mapped(invvar, np.float32, nearest)
