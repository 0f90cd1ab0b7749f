"""Represent feature maps and weights by 8-bit integers."""

from dataclasses import dataclass

import numpy as np

from ...arrays.types import Array

#: The code of a channel's centre, and the furthest that a code or a weight lies from it.
MIDDLE = 128
LARGEST = 127
# The share of sample images that may pass one limit of a channel. On simulated sky, a third of it or three
# times it gives larger errors: from coarser steps, or from clipping.
_CLIPPED = 0.003
# A channel that never changed still needs a step.
_LEAST_REACH = 1e-3
# Of the mean variance: keeps the rounding from relying on inputs that hardly varied in the sample.
_DAMPING = 1e-3


def _limits(extremes: Array) -> tuple[Array, Array]:
    return np.quantile(extremes[:, 0], _CLIPPED, axis=0), np.quantile(extremes[:, 1], 1 - _CLIPPED, axis=0)


@dataclass(frozen=True)
class Coding:
    """Each channel's value is ``centre + step * (code - MIDDLE)``.

    ``extremes`` are those of `activations.Activations`.
    """

    centre: Array
    step: Array

    @classmethod
    def spanning(cls, low: Array, high: Array) -> "Coding":
        """Spread the codes between each channel's limits."""
        return cls((low + high) / 2, np.maximum((high - low) / 2, _LEAST_REACH) / LARGEST)

    @classmethod
    def of(cls, extremes: Array) -> "Coding":
        """Spread the codes over nearly all the values that were seen."""
        return cls.spanning(*_limits(extremes))

    @classmethod
    def rectified(cls, extremes: Array) -> "Coding":
        """Give zero the lowest code, so that clipping does the work of a ReLU."""
        step = np.maximum(_limits(extremes)[1], _LEAST_REACH) / (MIDDLE + LARGEST)
        return cls(MIDDLE * step, step)

    def stretched(self, extremes: Array, centre: Array = None) -> "Coding":
        """Multiply all the steps by one factor, to hold other values. Only such codes can be added."""
        if centre is None:
            centre = self.of(extremes).centre
        reach = abs(extremes - centre).clip(_LEAST_REACH) / self.step
        return Coding(centre, self.step * np.quantile(reach, 1 - _CLIPPED) / LARGEST)

    def over(self, other: "Coding") -> float:
        """Return the factor by which this is `stretched` from the ``other``."""
        return float(self.step[0] / other.step[0])


def rounded_weights(weights: Array, covariance: Array) -> tuple[Array, Array]:
    """Return integer weights, and the unit of each row.

    The inputs are taken in turn. Each one's rounding error is made up for by the weights of those that
    correlate with it (GPTQ; Frantar et al. 2023).
    """
    unit = abs(weights).max(axis=1).clip(1e-20) / LARGEST
    remaining = weights.T / unit
    damped = covariance + _DAMPING * max(covariance.diagonal().mean(), 1) * np.eye(len(covariance))
    factor = np.linalg.cholesky(np.linalg.inv(damped))
    integers = np.empty(remaining.shape, np.int8)
    for index, exact in enumerate(remaining):
        integers[index] = exact.round().clip(-LARGEST, LARGEST)
        shares = factor[index + 1 :, index] / factor[index, index]
        remaining[index + 1 :] -= np.outer(shares, exact - integers[index])
    return integers.T, unit
