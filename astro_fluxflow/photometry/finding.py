"""Find the sources that the observed pixels support."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import spatial

from ..arrays.out_of_core import loaded
from ..arrays.types import Array, Image, Mask
from ..arrays.windows import holds, whole
from ..io.output.bands import Flag
from ..optics import psf
from ..psf.peaks import cutouts
from .detection import detect, stack_bands
from .frame import Frame
from .scene import Scene
from .segments import Footprints
from .shapes import adaptive_moments
from .sky import Sky
from .sources import Sources
from .support import is_supported


@dataclass(frozen=True)
class Found:
    """Rows to measure. ``moments`` are their adaptive covariances, and ``footprints`` their pixels.

    The second axis of ``moments`` runs over the image and then its posterior samples.
    """

    sources: Sources
    supported: Mask
    moments: Image
    footprints: Footprints

    def select(self, chosen: Array) -> "Found":
        """Keep the rows with the ``chosen`` indices, in that order."""
        new = np.full(len(self.sources), -1)
        new[chosen] = np.arange(len(chosen))
        return Found(
            self.sources[chosen],
            self.supported[chosen],
            self.moments[chosen],
            self.footprints.reassigned(new),
        )


def seeing_pixels(frame: Frame) -> float:
    """Return the typical FWHM of the input, in survey pixels."""
    return float(np.median([psf.fwhm(band.psf.stamps[0]) for band in frame.bands]))


def _candidates(frame: Frame, skies: Sequence[Sky], stack: Image, found: Footprints) -> Sources:
    zoom = frame.zoom
    centre, covariance = found.moments(stack)
    position, area = (centre + 0.5) / zoom - 0.5, found.total() / zoom**2
    flux = [
        np.maximum(
            found.total(found.values(band.image)) - area * sky.level.sample(position),
            sky.sigma.sample(position),
        )
        for band, sky in zip(frame.bands, skies, strict=True)
    ]
    return Sources(
        position, covariance / zoom**2 + np.eye(2) * (0.5 if zoom > 1 else 1.0), np.transpose(flux)
    )


def _sample_moments(frame: Frame, skies: Sequence[Sky], number: int, sources: Sources, flux: Image) -> Image:
    bands = tuple(replace(band, image=loaded(band.samples[number])) for band in frame.bands)
    return adaptive_moments(stack_bands(replace(frame, bands=bands), skies), frame.zoom, sources, flux)[1]


def find_sources(frame: Frame, skies: Sequence[Sky]) -> Found:
    """Detect, test and centre the sources. Those that fail the test claim no light."""
    stack, zoom, seeing = stack_bands(frame, skies), frame.zoom, seeing_pixels(frame)
    footprints = detect(stack, zoom, seeing)
    sources = _candidates(frame, skies, stack, footprints)
    sums = [Scene(frame, index, sky, sources).sums(sources) for index, sky in enumerate(skies)]
    supported = is_supported(sums, sources, seeing)
    # A peak on the last pixel of the data may be the wing of a source beyond it.
    covered = np.logical_or.reduce([band.flags & Flag.NO_DATA == 0 for band in frame.bands])
    supported &= cutouts(covered, sources.position, 1).all(axis=(1, 2))

    flux = footprints.total(footprints.values(stack)).clip(0) / zoom**2 * supported
    position, moments = adaptive_moments(stack, zoom, sources, flux)
    # A fit that wanders has found a neighbour.
    settled = np.hypot(*(position - sources.position).T) < 1.5 * sources.axes[:, 1]
    settled &= holds(whole(frame.survey_shape), position)
    position = np.where(settled[:, None], position, sources.position)
    del stack
    drawn = (
        _sample_moments(frame, skies, each, sources, flux) for each in range(len(frame.bands[0].samples))
    )
    moments = np.stack([moments, *drawn], axis=1)
    moments[~settled] = np.nan
    sources = Sources(position, sources.covariance, sources.flux * supported[:, None])
    return Found(sources, supported, moments, footprints).select(np.lexsort(position.T[::-1]))


def at_positions(found: Found, positions: Image, seeing: float) -> Found:
    """Give each (y, x) position the supported source within half the ``seeing`` FWHM, or else a point."""
    known = found.select(np.flatnonzero(found.supported))
    places = Sources.places(positions.copy(), known.sources.flux.shape[1])
    distance, nearest = spatial.KDTree(known.sources.position).query(positions)
    matched = distance < seeing / 2
    moments = np.full((len(places), *known.moments.shape[1:]), np.nan)
    moments[matched] = known.moments[nearest[matched]]
    for name, values in vars(known.sources[nearest[matched]]).items():
        getattr(places, name)[matched] = values
    return replace(known, sources=places, supported=matched, moments=moments)
