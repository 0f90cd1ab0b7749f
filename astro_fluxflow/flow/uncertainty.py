"""The error of an image, from the scatter of posterior samples about it."""

from collections.abc import Iterable

from ..optics.arrays import Array, namespace

#: The Euler steps of each sample.
SAMPLE_STEPS = 8
# So few steps give samples that are too alike. This factor makes up for it on simulated sky.
_SPREAD = 1.4
# In units of the input's noise. All samples get the same smoothed residual, with this much noise in it.
_SHARED_NOISE = 0.15


def standard_deviation(image: Array, samples: Iterable[Array], noise: Array) -> Array:
    """Return the RMS error of each pixel. ``noise`` is that of a survey pixel, shared among its fine ones."""
    squares, count = 0, 0
    for sample in samples:
        squares, count = squares + (sample - image) ** 2, count + 1
    return namespace(image).sqrt(_SPREAD**2 * squares / count + (_SHARED_NOISE * noise) ** 2)
