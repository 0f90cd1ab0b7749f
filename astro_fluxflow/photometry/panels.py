"""Measure an image of any size, a panel at a time."""

from collections.abc import Sequence

import numpy as np
from scipy import spatial

from ..arrays.out_of_core import WritableImage
from ..arrays.types import Image
from ..arrays.windows import Tile, corner, holds, panels, scaled, widened
from ..io.output.bands import Flag
from ..optics.psf import SURVEY_PIXEL
from .finding import Found, at_positions, find_sources, seeing_pixels
from .frame import Frame
from .rows import Rows, measure_rows
from .sky import measure_sky

# In survey pixels. A source that reaches further than this past a panel's edge is cut there.
_MARGIN = 256
# In survey pixels: two panels agree this well on where a source is.
_SAME_SOURCE = 1


def _panels(frame: Frame, radii: Sequence[float]) -> list[Tile]:
    return panels(frame.survey_shape, max(_MARGIN, int(1.05 * max(radii, default=0) / SURVEY_PIXEL) + 2))


def _draw(labels: WritableImage, found: Found, first_id: int, tile: Tile, zoom: int) -> None:
    window, pixels = scaled(tile.window, zoom), found.footprints
    values = labels[window]
    values[pixels.rows, pixels.columns] = pixels.owner + first_id
    labels[window] = values


def detected_rows(
    frame: Frame, radii: Sequence[float], labels: WritableImage | None, *, include_unsupported: bool
) -> Rows:
    """Find and measure the sources, and draw their row numbers on ``labels``, a plane like the image."""
    parts: list[Rows] = []
    for tile in _panels(frame, radii):
        if parts and all((band.flags[tile.core] & Flag.NO_DATA).all() for band in frame.bands):
            continue
        part, origin = frame.cutout(tile.window), corner(tile.window)
        skies = [measure_sky(band) for band in part.bands]
        found = find_sources(part, skies)
        scene, places = found.sources[found.supported], found.sources.position + origin
        listed = np.concatenate([np.zeros((0, 2)), *(rows.position for rows in parts)])
        # A source on the edge of a core goes to the first panel that finds it.
        ours = holds(widened(tile.core, _SAME_SOURCE), places)
        ours &= spatial.KDTree(listed).query(places)[0] > _SAME_SOURCE
        found = found.select(np.flatnonzero(ours & (found.supported | include_unsupported)))
        if labels is not None:
            _draw(labels, found, len(listed) + 1, tile, frame.zoom)
        parts.append(measure_rows(part, skies, scene, found, found.sources.position, radii).moved(origin))
        del part, skies
    return Rows.joined(parts)


def forced_rows(frame: Frame, radii: Sequence[float], centres: Image) -> Rows:
    """Measure at (y, x) survey pixels, in their order."""
    nearest, order = centres.clip(0, np.subtract(frame.survey_shape, 1)), []
    parts: list[Rows] = []
    for tile in _panels(frame, radii):
        if len(chosen := np.flatnonzero(holds(tile.core, nearest))) or not (len(centres) or parts):
            part, origin = frame.cutout(tile.window), corner(tile.window)
            skies = [measure_sky(band) for band in part.bands]
            found, places = find_sources(part, skies), centres[chosen] - origin
            targets = at_positions(found, places, seeing_pixels(part))
            rows = measure_rows(part, skies, found.sources[found.supported], targets, places, radii)
            parts.append(rows.moved(origin))
            order.append(chosen)
            del part, skies
    return Rows.joined(parts)[np.argsort(np.concatenate(order))]
