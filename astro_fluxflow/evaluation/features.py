"""Decide by rule whether an image shows a close pair or an arc.

Offsets on the image are complex numbers, x + iy, in arcsec.
"""

import numpy as np
from scipy import ndimage

from ..arrays.out_of_core import ImageLike
from ..arrays.types import Array, Image, Mask
from ..arrays.windows import cut, square
from ..optics.psf import SURVEY_PIXEL

#: The radii in arcsec, and the angles from +x, of the map that `ridges` returns.
RADII = np.arange(0.3, 3.2, 0.05)
ANGLES = 2 * np.pi * np.arange(72) / 72
#: In arcsec: the reach of a stamp that holds all of `RADII`.
RIDGE_REACH = 3.5
#: In arcsec: a second peak within this of a source makes it a pair.
PAIR_REACH = 1.5

# The eye takes a fainter peak for a part of the brighter one.
_LEAST_PEAK = 0.25
# In arcsec: a little more than an output pixel at x2.
_PEAK_TOLERANCE = 0.15
# A shorter ridge is a neighbour or a knot. The first is in degrees, and the second in arcsec.
_LEAST_ANGLE = 40
_LEAST_LENGTH = 1.0
# A ridge is the added arc if it is this near its middle, in degrees, and its radius, in arcsec.
_ANGLE_TOLERANCE = 22.5
_RADIUS_TOLERANCE = 0.3


def stamp_around(
    image: ImageLike, position: Image, scale: int, reach: float, pixel: float = SURVEY_PIXEL
) -> tuple[Image, Array]:
    """Return the pixels within ``reach`` arcsec of a (y, x) survey position, and their offsets from it.

    The image has ``scale`` pixels to a survey pixel of ``pixel`` arcsec.
    """
    y, x = scale * (position + 0.5) - 0.5
    window = square(np.array([y, x]), 2 * round(reach / pixel * scale) + 1)
    rows, columns = np.ogrid[window]
    return cut(image, window), (columns - x + 1j * (rows - y)) * pixel / scale


def shows_pair(stamp: Image, offsets: Array, end: complex = 0) -> bool:
    """Say whether a stamp has just two peaks, which lie at ``end`` and opposite it unless that is 0."""
    is_peak = (stamp == ndimage.maximum_filter(stamp, 3)) & (stamp > _LEAST_PEAK * stamp.max())
    # A neighbour's wing rises to the stamp's edge, and is no peak.
    peaks = offsets[1:-1, 1:-1][is_peak[1:-1, 1:-1]]
    if len(peaks) != 2:
        return False
    tolerance = max(_PEAK_TOLERANCE, abs(end) / 2)
    return not end or all(abs(peaks - each).min() < tolerance for each in (end, -end))


def ridges(stamp: Image, offsets: Array, noise: float, contrast: float = 1.3, floor: float = 0.3) -> Mask:
    """Map, by `ANGLES` and `RADII`, the ridges that run along a circle around a stamp's centre.

    A ridge is ``contrast`` times as bright as the valley inside it, and brighter by ``floor`` times the
    ``noise`` of a survey pixel.
    """
    pixel = abs(offsets[0, 1] - offsets[0, 0])
    at = (np.exp(1j * ANGLES)[:, None] * RADII - offsets[0, 0]) / pixel
    polar = ndimage.map_coordinates(stamp, [at.imag, at.real], order=1) * (SURVEY_PIXEL / pixel) ** 2
    valley = np.minimum.accumulate(polar, axis=1)
    is_crest = polar == ndimage.maximum_filter1d(polar, 5)
    stands_out = polar > np.maximum(contrast * valley, valley + floor * noise)
    # A crest may wander by a tenth of an arcsec either way.
    ridge = ndimage.maximum_filter1d(is_crest & stands_out, 5)
    angles = np.maximum(np.radians(_LEAST_ANGLE), _LEAST_LENGTH / RADII)
    lengths = np.ceil(angles / ANGLES[1]).astype(int)
    return np.transpose(
        [
            ndimage.minimum_filter1d(circle, length, mode="wrap")
            for circle, length in zip(ridge.T, lengths, strict=True)
        ]
    )


def shows_arc(stamp: Image, offsets: Array, noise: float, middle: complex = 0) -> bool:
    """Say whether a stamp has one of `ridges`, which passes through ``middle`` unless that is 0."""
    found = ridges(stamp, offsets, noise)
    if middle:
        turn = np.angle(np.exp(1j * ANGLES) / middle, deg=True)
        found = found[abs(turn) < _ANGLE_TOLERANCE][:, abs(RADII - abs(middle)) < _RADIUS_TOLERANCE]
    return bool(found.any())
