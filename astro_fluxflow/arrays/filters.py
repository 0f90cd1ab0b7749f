"""Short separable filters and quantiles, a few times faster than SciPy's and NumPy's own."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .parallel import each_strip
from .types import Array


def _along_rows(values: Array, taps: Sequence[float], step: int) -> Array:
    length = len(values) - len(taps) + 1
    total = taps[0] * values[:length:step]
    for at, tap in enumerate(taps[1:], 1):
        total += tap * values[at : at + length : step]
    return total


def filtered(
    image: Array, taps: Sequence[float], edges: Literal["constant", "symmetric"], step: int = 1
) -> Array:
    """Correlate along both axes with an odd number of ``taps``, at every ``step`` pixels."""
    reach = len(taps) // 2
    result = np.empty([-(-side // step) for side in image.shape], image.dtype)

    def fill(rows: slice) -> None:
        top = rows.start * step - reach
        bottom = (rows.stop - 1) * step + 1 + reach
        beyond = max(-top, 0), max(bottom - len(image), 0)
        padded = np.pad(image[max(top, 0) : bottom], (beyond, (reach, reach)), edges)
        result[rows] = _along_rows(_along_rows(padded, taps, step).T, taps, step).T

    each_strip(fill, (len(result), step * image.shape[1]))
    return result


def quantile(values: Array, fraction: float) -> float:
    """Return `numpy.quantile` of a list without NaN, by a partition at one rank, which is vectorised."""
    rank, remainder = divmod(fraction * (len(values) - 1), 1)
    parted = np.partition(values, int(rank))[int(rank) :]
    low = float(parted[0])
    return low + remainder * (float(parted[1:].min()) - low) if remainder else low
