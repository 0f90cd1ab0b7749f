"""The error of an image, from the scatter of posterior samples about it."""

from collections.abc import Iterable

from ..optics.arrays import Array, namespace

#: The Euler steps of each sample.
SAMPLE_STEPS = 8
# The samples' scatter is right on average over all pixels, but too small on those that hold a source,
# and it misses most sources too faint to detect. These make up for both on simulated sky. The second
# is in units of the input's noise.
_SPREAD, _UNDETECTED = 1.6, 0.4


def standard_deviation(image: Array, samples: Iterable[Array], noise: Array) -> Array:
    """Return the RMS error of each pixel. ``noise`` is that of a survey pixel, shared among its fine ones."""
    squares, count = 0, 0
    for sample in samples:
        squares, count = squares + (sample - image) ** 2, count + 1
    return namespace(image).sqrt(_SPREAD**2 * squares / count + (_UNDETECTED * noise) ** 2)
