"""Which parts of an image are measured at once, and which of their sources are fitted in full."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import spatial

from ..arrays import windows
from ..arrays.types import Image, Mask
from ..arrays.windows import Tile, Window, corner, holds, overlap, shape_of, shifted, widened
from ..optics.psf import SURVEY_PIXEL
from .frame import Frame
from .model import SIZES

#: Takes (y, x) positions, and says how far each is from what is to be measured.
Distance = Callable[[Image], Image]

#: In survey pixels: an image with no longer side is fitted whole, however few the positions on it are.
SMALL_SIDE = 1024
# In survey pixels. A source that reaches further than this past a panel's edge is cut there.
_MARGIN = 256
# Around a position, there is room for the largest cutout of a galaxy whose own cutout holds the position.
_POSITION_MARGIN = SIZES[-1]
# A survey pixel's bytes in the detection image, and in each band's light, weight, model and flags.
_DETECTION_BYTES = 16
_BAND_BYTES = 13
# A brick of this many bands fills the memory. With fewer, detection takes most of it.
_BRICK_BANDS = 4


def _aperture_reach(radii: Sequence[float]) -> int:
    return int(1.05 * max(radii, default=0) / SURVEY_PIXEL) + 2


def _panels(frame: Frame, radii: Sequence[float]) -> list[Tile]:
    """Return the fewest panels that fit in memory with their margins."""
    margin = max(_MARGIN, _aperture_reach(radii))
    usual, ours = (_DETECTION_BYTES + _BAND_BYTES * count for count in (_BRICK_BANDS, len(frame.bands)))
    most_pixels = windows.PANEL_SIDE**2 * usual / max(usual, ours)
    count = 1
    while True:
        side = math.ceil(max(frame.survey_shape) / count)
        panels = windows.panels(frame.survey_shape, margin, side)
        # Apertures so wide that they would leave little core may take more memory instead.
        if side < margin or all(math.prod(shape_of(each.window)) <= most_pixels for each in panels):
            return panels
        count += 1


def tiles_with_data(frame: Frame, radii: Sequence[float]) -> Iterator[Tile]:
    """Divide a frame into panels, whose margins hold apertures of ``radii`` arcsec."""
    return (tile for tile in _panels(frame, radii) if _has_data(frame, tile.core))


def _has_data(frame: Frame, window: Window) -> bool:
    # The first strip nearly always has some.
    strips = ((rows, slice(0, shape_of(window)[1])) for rows in windows.strips(shape_of(window)))
    return any(
        band.has_data(shifted(strip, corner(window))).any() for strip in strips for band in frame.bands
    )


def _boxes(positions: Image, least_gap: int) -> Iterator[Window]:
    """Yield the smallest windows that hold positions, parted wherever a wide band is empty."""
    if not len(positions):
        return
    pixels = np.sort(np.floor(positions + 0.5).astype(int), axis=0)
    gaps = np.diff(pixels, axis=0)
    if gaps.max(initial=0) <= least_gap:
        rows, columns = map(slice, pixels[0].tolist(), (pixels[-1] + 1).tolist())
        yield rows, columns
        return
    last, axis = np.unravel_index(gaps.argmax(), gaps.shape)
    is_before = positions[:, axis] < pixels[last, axis] + least_gap / 2
    yield from _boxes(positions[is_before], least_gap)
    yield from _boxes(positions[~is_before], least_gap)


def is_small(frame: Frame) -> bool:
    """Say whether a frame is fitted whole for any positions on it."""
    return max(frame.survey_shape) <= SMALL_SIDE


def tiles_around(frame: Frame, radii: Sequence[float], positions: Image) -> Iterator[Tile]:
    """Yield panels whose cores hold, once each, the (y, x) positions that may have data."""
    if is_small(frame):
        if len(positions):
            yield from tiles_with_data(frame, radii)
        return
    margin = max(_POSITION_MARGIN, _aperture_reach(radii))
    for panel in _panels(frame, radii):
        for core in _boxes(positions[holds(panel.core, positions)], 2 * margin):
            if _has_data(frame, core):
                origin = corner(panel.window)
                inside = overlap(shifted(widened(core, margin), -origin), shape_of(panel.window))[0]
                yield Tile(core, shifted(inside, origin))


def from_window(window: Window) -> Distance:
    """Measure distances from the nearest pixel of a window."""
    first = corner(window)
    last = first + shape_of(window) - 1
    return lambda positions: np.linalg.norm(positions - positions.clip(first, last), axis=1)


def from_points(points: Image) -> Distance:
    """Measure distances from the nearest of some (y, x) points."""
    tree = spatial.KDTree(points)
    return lambda positions: tree.query(positions)[0]


def with_neighbours(is_chosen: Mask, positions: Image, reach: Image) -> Mask:
    """Add to some sources those that may share pixels with them, if each has pixels out to its ``reach``."""
    chosen = positions[is_chosen]
    # Two that overlap are closer than twice the reach of the larger.
    is_wanted = from_points(chosen)(positions) < 2 * reach
    for neighbours in spatial.KDTree(positions).query_ball_point(chosen, 2 * reach[is_chosen]):
        is_wanted[neighbours] = True
    return is_wanted
