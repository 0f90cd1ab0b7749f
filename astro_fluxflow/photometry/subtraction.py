"""Images of one source's fitted model, to subtract from the observed or the sharpened image."""

from dataclasses import dataclass

import numpy as np

from ..arrays.pyramid import bin_pixels
from ..arrays.types import Image
from ..arrays.windows import Window, corner, cut, overlap, scaled, shape_of, shifted, widened
from ..io.output.result import Result
from ..optics.psf import SURVEY_PIXEL, GaussianMixture, target_stamp
from ..runtime.band_threads import using_threads
from .cutouts import Cutouts
from .frame import frame_from_result
from .model import Sources
from .pipeline import Panel
from .profiles import LOG_RADIUS, POSITION, Kind, modes_within, point_fraction, transforms

# In survey pixels: the sky around a window that is fitted with it.
_MARGIN = 32
# A galaxy within this many survey pixels of the position is preferred to a nearer star.
_NEAR = 8
# The sharpened model is drawn on a grid this much finer than the survey's, in a cutout no wider than this.
_FINE = 4
_WIDEST = 512
_POINT_STAMP = 65


@dataclass(frozen=True)
class SourceModel:
    """One source's model over a window, as (band, y, x), and its (y, x) on the whole survey grid."""

    observed: Image
    sharpened: Image
    position: Image


def _at_target_psf(source: Sources, cutouts: Cutouts, target: GaussianMixture) -> Image:
    """Draw a source of unit flux in its cutout, `_FINE` times finer than the survey grid."""
    modes = modes_within(cutouts.size * _FINE)
    parameters = source.parameters.copy()
    parameters[:, POSITION] = (source.position - cutouts.corners + 0.5) * _FINE - 0.5
    parameters[:, LOG_RADIUS] += np.log(_FINE)
    pixel = SURVEY_PIXEL / _FINE
    blur = sum(part * np.exp(-modes.squares[0] * (sigma / pixel) ** 2 / 2) for part, sigma in target)
    blur *= np.sinc(modes.k / (2 * np.pi)).prod(axis=0)
    point = point_fraction(source.parameters, source.kind)[0]
    image = (1 - point) * modes.images(transforms(parameters, np.array([Kind.GALAXY]), modes)[0] * blur)
    # A point is too sharp for the grid's Fourier modes.
    centre = parameters[:, POSITION]
    y, x = centre[0] - np.rint(centre[0])
    stamp = point * target_stamp(target, _POINT_STAMP, pixel, (y, x))
    Cutouts(np.arange(1), centre, _POINT_STAMP).add(image, stamp[None])
    return image


def source_model(result: Result, window: Window, position: Image | None = None) -> SourceModel | None:
    """Fit the sources in a window of the survey grid, and draw the one at a (y, x) position.

    The position is by default the window's centre. Returns `None` if the window has no source.
    """
    frame = frame_from_result(result, None)
    fitted = overlap(widened(window, _MARGIN), frame.survey_shape)[0]
    origin = corner(fitted)
    if position is None:
        position = corner(window) + (np.array(shape_of(window)) - 1) / 2
    with using_threads(1):
        panel = Panel(frame.cutout(fitted))
    if not len(panel.sources):
        return None
    distance = np.linalg.norm(panel.sources.position + origin - position, axis=1)
    source = panel.sources[[np.argmin(distance + _NEAR * (panel.sources.kind == Kind.STAR))]]

    cutouts = next(panel.model.surroundings(source))
    inside = shifted(window, -origin - cutouts.corners[0])
    flux = source.flux[0, :, None, None]
    observed = [cut(band, inside) for band in panel.model.draw(source, cutouts)[0]]
    cutouts = Cutouts(cutouts.index, cutouts.centres, min(cutouts.size, _WIDEST))
    inside = shifted(window, -origin - cutouts.corners[0])
    sharpened = bin_pixels(_at_target_psf(source, cutouts, result.target), _FINE // result.scale)
    return SourceModel(
        flux * observed, flux * cut(sharpened, scaled(inside, result.scale)), source.position[0] + origin
    )
