"""What can be wrong with a catalogue row."""

from collections.abc import Sequence
from enum import IntFlag

import numpy as np
from scipy import spatial

from ..arrays.types import Array, Image, Mask
from ..background.coverage import grow
from ..io.output.bands import Flag
from .frame import FrameBand
from .sky import Sky
from .sources import Sources, batches, squared_distance


class SourceFlag(IntFlag):
    """The bits of a catalogue's ``flags``. In a cube, a fault in any band sets one."""

    #: The source is saturated, or lies in the unsharpened halo of one that is.
    SATURATED = 1
    #: The data end on or near the source.
    EDGE = 2
    #: Some of the source's pixels are unknown, and were inferred.
    MISSING_DATA = 4
    #: Neighbours give over a twentieth of the light at the source.
    BLENDED = 8
    #: The sharpened image, or every profile, fails to fit the observed pixels.
    POOR_FIT = 16
    #: The observed pixels do not show a source here.
    UNSUPPORTED = 32
    #: The shape could not be measured.
    NO_SHAPE = 64
    #: There is no data at this position.
    NO_DATA = 128


def flag_counts(flags: Array) -> dict[str, int]:
    """Count the rows that have each `SourceFlag`, leaving out the flags that none has."""
    counts = {name: int(np.count_nonzero(flags & int(flag))) for name, flag in SourceFlag.__members__.items()}
    return {name: count for name, count in counts.items() if count}


_FROM_PIXELS = {
    SourceFlag.SATURATED: Flag.SATURATED | Flag.UNSHARPENED,
    SourceFlag.EDGE: Flag.EDGE,
    SourceFlag.MISSING_DATA: Flag.FILLED,
}
_SIZES = (15, 31, 63, 125, 243)
# In half-light radii: a disc has a twentieth of its light beyond the first. The second is for a field
# without blank sky, where a galaxy's outer parts may have been taken off as sky.
_EXTENT, _EXTENT_WITHOUT_SKY = 2.8, 6.0


def cut_off(bands: Sequence[FrameBand], skies: Sequence[Sky], positions: Image, radii: Image) -> Mask:
    """Say which sources, of half-light ``radii`` in pixels, reach past the data.

    A galaxy that fills the image passes for sky in detection, so its footprint does not show this.
    """
    empty = np.logical_or.reduce([band.flags & Flag.NO_DATA != 0 for band in bands])
    to_gap = spatial.KDTree(np.argwhere(grow(~empty, 1) & empty)).query(positions)[0]
    to_frame = np.minimum(positions + 1, empty.shape - positions).min(axis=1)
    extent = _EXTENT_WITHOUT_SKY if any(sky.error for sky in skies) else _EXTENT
    return np.minimum(to_gap, to_frame) < extent * radii


def pixel_faults(band: FrameBand, sources: Sources, seeing: float) -> Array:
    """Flag what lies within two sigma of each source, at a FWHM of ``seeing`` pixels."""
    flags = np.zeros(len(sources), int)
    for stamps in batches(sources, _SIZES, 4 * np.hypot(sources.axes[:, 1], seeing / 2) + 1):
        near = squared_distance(*stamps.offsets(), stamps.sources.covariance + np.eye(2) * seeing**2 / 4) < 4
        bits = np.bitwise_or.reduce(stamps.cut(band.flags) * near, axis=(1, 2))
        found = sum(int(flag) * (bits & int(mask) != 0) for flag, mask in _FROM_PIXELS.items())
        if band.residual is not None:
            signal = stamps.cut(band.observed) ** 2 * stamps.cut(band.invvar)
            excess = ((stamps.cut(band.residual) ** 2 - 3 - 0.05**2 * signal) * near).sum(axis=(1, 2))
            found += int(SourceFlag.POOR_FIT) * (excess > 0)
        flags[stamps.index] = found
    return flags
