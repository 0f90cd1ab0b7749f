"""The error of an image, from the scatter of posterior samples about it."""

from collections.abc import Iterable

from ..optics.arrays import Array, namespace

#: The Euler steps of each sample.
SAMPLE_STEPS = 8
# So few steps give samples that are too alike. This factor makes up for it on simulated sky.
_SPREAD = 1.4


def standard_deviation(image: Array, samples: Iterable[Array]) -> Array:
    """Return the RMS error of each pixel."""
    squares, count = 0, 0
    for sample in samples:
        squares, count = squares + (sample - image) ** 2, count + 1
    return _SPREAD * namespace(image).sqrt(squares / count)
