"""The error of an image from the scatter of its samples, for a single-band network, which gives none."""

from collections.abc import Iterable

from ..arrays.types import Array, namespace

#: The Euler steps of each sample.
SAMPLE_STEPS = 8
# The samples' scatter is about right over all pixels, but too small on those that hold a source, the
# more so in worse seeing. A few samples also miss most sources near the limit of detection, which
# leave only a faint glow in the image. These numbers make up for both on simulated sky.
_SPREAD = 1.8
_GLOW = 0.4
_USUAL_FWHM = 1.1


def standard_deviation(image: Array, samples: Iterable[Array], noise: Array, fwhm: float) -> Array:
    """Return each pixel's error, for a seeing of ``fwhm`` arcsec.

    ``noise`` is that of a survey pixel, shared among its fine ones.
    """
    xp = namespace(image)
    squares = 0
    count = 0
    for sample in samples:
        squares = squares + (sample - image) ** 2
        count = count + 1
    variance = _SPREAD**2 * squares / count + _GLOW**2 * noise * xp.clip(image, 0, None)
    return xp.sqrt(variance * fwhm / _USUAL_FWHM)
