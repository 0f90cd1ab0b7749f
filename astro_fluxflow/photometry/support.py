"""How significant a source is in the observed pixels."""

from collections.abc import Sequence

import numpy as np

from ..arrays.types import Image, Mask
from .scene import WIDTHS, Sums
from .sources import Sources

#: The signal-to-noise ratio that supports a source.
LEAST_SNR = 5.0
# What must remain of it when the level around the source is taken off.
_LEAST_CONTRAST = 3.3

_PLAIN = np.eye(len(WIDTHS))
# Each weight less a wider one of the same volume, which a flat or tilted sky does not pass.
_WIDER = np.minimum(np.arange(len(WIDTHS)) + 2, len(WIDTHS) - 1)
_COMPENSATED = (_PLAIN - _PLAIN[_WIDER] * (WIDTHS / WIDTHS[_WIDER])[:, None] ** 2)[[0, 1, 2, 3, 4, 5, 5]]


def _ratios(sums: Sums, filters: Image, caution: float) -> Image:
    variance = np.einsum("fk,nkl,fl->nf", filters, sums.covariance, filters)
    return sums.own @ filters.T / np.sqrt(variance + (caution * sums.doubt @ filters.T) ** 2)


def observed_snr(
    bands: Sequence[Sums], sources: Sources, seeing: float, filters: Image = _PLAIN, caution: float = 0
) -> Image:
    """Return the best signal-to-noise ratio under the weights that suit each source and the ``seeing``.

    In a cube it is that of all bands together, or of the best band less an allowance for the choice.
    With a ``caution`` of 1, the doubt about the neighbours counts as noise.
    """
    each = np.array([_ratios(sums, filters, caution) for sums in bands])
    ratio = np.maximum(each.sum(axis=0) / np.sqrt(len(each)), each.max(axis=0) - 0.2 * np.log(len(each)))
    widths = bands[0].size[:, None] * WIDTHS
    expected = np.hypot(sources.axes.prod(axis=1) ** 0.5, seeing / 2.355).clip(widths[:, 0], widths[:, -1])
    return np.where(abs(np.log(widths / expected[:, None])) < 0.6, ratio, -np.inf).max(axis=1)


def is_supported(bands: Sequence[Sums], sources: Sources, seeing: float) -> Mask:
    """Say which sources stand out from the noise, from their neighbours and from an uneven sky."""
    plain, contrast = (observed_snr(bands, sources, seeing, each, 1) for each in (_PLAIN, _COMPENSATED))
    return (plain > LEAST_SNR) & (contrast > _LEAST_CONTRAST)
