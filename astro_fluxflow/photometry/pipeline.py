"""From a frame of any size to rows of measurements, a panel at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import spatial

from ..arrays.types import Array, Image, Mask
from ..arrays.windows import Window, corner, holds, scaled, widened
from ..io.wcs import pixel_arcsec
from ..runtime.allocator import release_freed_memory
from ..runtime.band_threads import map_bands
from .apertures import aperture_fluxes
from .background import measure_background
from .cutouts import Cutouts
from .deblending import find_guests, find_parents, following_hosts, is_plateau, is_swollen
from .detection import Candidates, Footprints, detect, detection_image
from .fitting import Estimates
from .flags import OFF_IMAGE, SourceFlag, cut_off, on_artefact, pixel_faults
from .frame import Frame
from .measurement import LEAST_SNR, Measurements, error_floors, measure_sources, possible_checks, screen
from .model import ImageModel, Sources
from .profiles import Kind
from .shapes import adaptive_moments
from .tiling import (
    Distance,
    from_points,
    from_window,
    is_small,
    tiles_around,
    tiles_with_data,
    with_neighbours,
)

# In survey pixels: two panels agree this well on where a source is, and two positions this close are one.
_SAME_SOURCE = 1
_SAME_POSITION = 0.4
# In FWHM: a position this close to a detected source is that source.
_MATCH = 0.5
# In survey pixels: how far from a position its nearest source is sought, well inside the panel's margin.
_MATCH_REACH = 230
_BLENDED = 0.05
# A star that saturates has many times this S/N. Fainter peaks on saturated pixels are in its bleed trail.
_SATURATING = 50
# The RMS residual, as a fraction of the light, beyond what arms and knots leave.
_POOR_FIT = 0.3
# Smooth simulated galaxies stay under 0.02. An arc that leaves this much adds about 0.04 mag.
_IRREGULAR = 0.04
_OF_THE_FIT = SourceFlag.BLENDED | SourceFlag.IRREGULAR
# A point at a given position needs less than a detection does, since only one position was tried.
_POINT_SNR = 4


@dataclass(frozen=True)
class Rows(Measurements):
    """Measurements, with what a catalogue adds to them.

    ``circles`` is (source, flux or error, band, radius), around ``centre``. ``moments`` are the adaptive
    covariances in the image and then in each of its posterior samples.
    """

    centre: Image
    circles: Image
    moments: Image
    flags: Array

    @classmethod
    def of(cls, measured: Measurements, frame: Frame, radii: Sequence[float]) -> "Rows":
        """Start rows that have no apertures, shapes or flags yet."""
        count = len(measured)
        return cls(
            **vars(measured),
            centre=measured.position.copy(),
            circles=np.full((count, 2, len(frame.bands), len(radii)), np.nan),
            moments=np.full((count, 1 + len(frame.bands[0].samples), 2, 2), np.nan),
            flags=np.zeros(count, int),
        )

    def move(self, by: Array) -> None:
        """Add (y, x) to the coordinates."""
        self.centre[:] += by
        self.position[:] += by


def _on_data(frame: Frame, positions: Image, margin: int = 0) -> Mask:
    """Say, as (position, band), where the nearest pixel and those within ``margin`` of it have data."""
    cutouts = Cutouts(np.arange(len(positions)), positions, 2 * margin + 1)
    return np.transpose([cutouts.cut(band.has_data()).all(axis=(1, 2)) for band in frame.bands])


def _point_snr(flux_point: Image) -> Image:
    """Return the significance of (source, flux or error, band) in the bands that have data."""
    flux, error = flux_point.swapaxes(0, 1)
    return np.sqrt(np.nansum((flux.clip(0) / np.where(error > 0, error, np.inf)) ** 2, axis=1))


class Panel:
    """A frame that fits in memory, with its sources detected, deblended and fitted.

    ``sources`` are those that the observed pixels support, in the order of a catalogue. They make up
    ``model``. ``parent`` gives, for each of the ``candidates``, the candidate that it is a part of.

    With a ``distance`` from what is to be measured, the sources that have no bearing on it are fitted only
    once, which is enough to calibrate the noise, and are not measured.
    """

    def __init__(self, frame: Frame, distance: Distance | None = None) -> None:
        self.frame = frame
        self._distance = distance
        backgrounds = map_bands(measure_background, frame.bands)
        self._image = detection_image(frame, backgrounds)
        self.candidates: Candidates = detect(frame, backgrounds, self._image)
        if not is_small(frame):
            release_freed_memory()
        self.model = ImageModel(frame, backgrounds)
        self.parent = np.arange(self.candidates.segments.count)
        self.sources = self.model.start(
            self.candidates.position, self.candidates.covariance, self.candidates.flux
        )

        # A guest's segment holds its host's light too.
        self.sources.flux[find_guests(self.model, self.sources)[0]] = 0
        self.model.render(self.sources)
        self._fit()
        self.model.calibrate_noise()
        self._fit(choose=True, only=self._wanted())
        # A galaxy that has been made whole may claim more of its parts.
        for is_last in (False, True):
            affected = self._prune(is_last=is_last)
            self._fit(only=affected & self._wanted())
        self.sources.allowed[:, Kind.ABSENT] = False
        self.sources = self.sources[np.lexsort(self.sources.position.T[::-1])]
        self._is_measured = self._wanted()
        self.estimates = self._fit(choose=True, only=self._is_measured)
        self._floor = error_floors(self.model, self.sources[self._is_measured])

    def _wanted(self) -> Mask:
        if self._distance is None:
            return np.ones(len(self.sources), bool)
        reach = self.model.reach(self.sources)
        is_needed = self._distance(self.sources.position) < reach
        is_needed[possible_checks(self.model, self.sources)] = True
        return with_neighbours(is_needed, self.sources.position, reach)

    def _fit(self, *, choose: bool = False, only: Mask | bool = True) -> Estimates:
        """Fit the sources, and last the guests of large galaxies, on the light that is really under them."""
        sources = self.sources
        guests, hosts = find_guests(self.model, sources)
        is_guest = np.isin(np.arange(len(sources)), guests)
        estimates = self.model.fit(sources, choose=choose, only=only & ~is_guest)
        with following_hosts(self.model, sources.position[guests], hosts):
            estimates[guests] = self.model.fit(sources, choose=choose, only=only & is_guest)[guests]
        return estimates

    def _prune(self, *, is_last: bool) -> Mask:
        """Drop unsupported sources and merge parts into their galaxies; say which others that affects.

        The profiles of a large galaxy's parts can hide a guest, and a star's halo can draw a source away.
        Unless this ``is_last``, such a source starts again as a point.
        """
        model = self.model
        sources = self.sources
        supported, roughness = screen(model, sources)
        guests, hosts = find_guests(model, sources)
        with following_hosts(model, sources.position[guests], hosts):
            supported[guests] = screen(model, sources[guests])[0]
        # A saturated star may have no usable pixels in its core.
        supported |= model.is_saturated(sources.position) & (model.strength(sources.flux) > _SATURATING)
        # A peak on the last pixel of the data may be the wing of a source beyond it.
        supported &= _on_data(self.frame, sources.position, 1).any(axis=1) & (sources.kind != Kind.ABSENT)
        swollen = is_swollen(model, sources)
        supported &= ~swollen
        parent = np.arange(len(sources))
        real = np.flatnonzero(supported)
        parent[real] = real[find_parents(model, sources[real], roughness[real])]
        is_part = parent != np.arange(len(sources))
        renamed = np.arange(len(self.parent))
        renamed[sources.label] = sources.label[parent]
        self.parent = renamed[self.parent]

        offset = np.linalg.norm(sources.position - sources.position[parent], axis=1)
        np.maximum.at(sources.largest, parent, np.maximum(sources.largest, offset))
        model.add(sources[is_part | ~supported], -1)
        waiting = (swollen | np.isin(np.arange(len(sources)), guests)) & (not is_last)
        again = waiting & ~supported
        sources.largest[swollen] = model.fwhm / 2
        sources.kind[again] = Kind.STAR
        sources.flux[again] = 0
        sources.parameters[again] = sources.mean[again]
        gone = is_part | ~(supported | waiting)
        self.sources = sources[~gone]
        model.update_priors(self.sources)
        distance = spatial.KDTree(sources.position[gone]).query(self.sources.position)[0]
        return (distance < model.reach(self.sources)) | waiting[~gone]

    def segments(self, labels: Array) -> Footprints:
        """Return the pixels of some candidates, with those of their parts."""
        row = np.full(len(self.parent), -1)
        row[labels] = np.arange(len(labels))
        return self.candidates.segments.reassigned(row[self.parent], len(labels))

    def _rows(self, sources: Sources, estimates: Estimates, extent: Image, radii: Sequence[float]) -> Rows:
        """Measure sources of the model, and flag them by the pixels within their covariance ``extent``."""
        rows = Rows.of(measure_sources(self.model, sources, estimates, self._floor), self.frame, radii)
        empty = ~_on_data(self.frame, sources.position)
        for fluxes in (rows.flux, rows.flux_point):
            fluxes.mT[empty] = np.nan
        rows.snr[empty.all(axis=1)] = np.nan
        rows.flags[:] = pixel_faults(self.model, sources.position, extent)
        rows.flags[rows.blending > _BLENDED] |= SourceFlag.BLENDED
        rows.flags[rows.misfit > _POOR_FIT] |= SourceFlag.POOR_FIT
        rows.flags[rows.irregularity > _IRREGULAR] |= SourceFlag.IRREGULAR
        rows.flags[empty.any(axis=1)] |= SourceFlag.NO_DATA
        return rows

    def _rows_of(self, chosen: Array, estimates: Estimates, extent: Image, radii: Sequence[float]) -> Rows:
        """Measure the ``chosen`` of ``sources``, with the guests on the light that they were fitted on."""
        sources = self.sources[chosen]
        estimates = estimates[chosen]
        rows = self._rows(sources, estimates, extent, radii)
        guests, hosts = find_guests(self.model, self.sources)
        ours = np.isin(chosen, guests)
        if ours.any():
            with following_hosts(self.model, self.sources.position[guests], hosts):
                rows[ours] = self._rows(sources[ours], estimates[ours], extent[ours], radii)
        return rows

    def _rough_shapes(self) -> tuple[Image, Image]:
        """Return the covariance and the flux of each source's segment in the detection image."""
        zoom = self.frame.zoom
        segments = self.segments(self.sources.label)
        values = segments.values(self._image)
        extent = segments.moments(values)[1] / zoom**2 + np.eye(2) / zoom
        return extent, segments.total(values).clip(0) / zoom**2

    def _moments(self, extent: Image, flux: Image) -> Image:
        """Return `Rows.moments`, and free the detection image for the stages that follow."""
        zoom = self.frame.zoom

        def moments(image: Image) -> Image:
            return adaptive_moments(image, zoom, self.sources.position, extent, flux, self._is_measured)

        shapes = [moments(self._image)]
        del self._image
        for sample in range(len(self.frame.bands[0].samples)):
            shapes.append(moments(detection_image(self.frame, self.model.backgrounds, sample)))
        return np.stack(shapes, axis=1)

    def detected_rows(self, radii: Sequence[float]) -> Rows:
        """Measure ``sources``, once. Those that are not wanted get little but their positions."""
        extent, flux = self._rough_shapes()
        moments = self._moments(extent, flux)
        measured = np.flatnonzero(self._is_measured)
        rows = blank_rows(self.frame, self.sources.position, radii)
        rows[measured] = self._rows_of(measured, self.estimates, extent[measured], radii)
        rows.flags[cut_off(self.model, self.sources)] |= SourceFlag.EDGE
        artefacts = on_artefact(self.model, self.sources) | is_plateau(self.model, self.sources)
        rows.flags[artefacts] |= SourceFlag.ARTEFACT
        rows.moments[:] = moments
        return rows

    def _point_rows(self, count: int, estimates: Estimates, radii: Sequence[float]) -> Rows:
        """Measure the last ``count`` sources, which are points at fixed positions."""
        last = np.arange(len(self.sources) - count, len(self.sources))
        rows = self._rows_of(last, estimates, np.tile(np.eye(2) / 2, (count, 1, 1)), radii)
        rows.p_star[:] = rows.position_covariance[:] = np.nan
        return rows

    def unsupported_rows(self, radii: Sequence[float]) -> tuple[Rows, Array]:
        """Measure, as points, the candidates that are no sources; return their rows and labels."""
        labels = np.setdiff1d(self.parent, self.sources.label)
        points = Sources.points(self.candidates.position[labels], len(self.frame.bands))
        added = slice(len(self.sources), None)
        self.sources = Sources.joined([self.sources, points])
        rows = self._point_rows(len(points), self.model.fit(self.sources, choose=True, only=added), radii)
        rows.flags[:] |= SourceFlag.UNSUPPORTED
        return rows, labels

    def forced_rows(self, detected: Rows, positions: Image, radii: Sequence[float]) -> Rows:
        """Fit a point at each position, together with the others and with the sources around it.

        A position on a ``detected`` source gets that source's row but for its ``flux_point``, unless the
        fit shows the source to be a blend. A galaxy's row leaves out the points at other positions on it.
        """
        first = [min(near) for near in spatial.KDTree(positions).query_ball_point(positions, _SAME_POSITION)]
        unique, inverse = np.unique(np.array(first, int), return_inverse=True)
        points = Sources.points(positions[unique], len(self.frame.bands))
        tree = spatial.KDTree(points.position)
        match = _MATCH * self.model.fwhm
        sources = self.sources
        distance, nearest = tree.query(sources.position)
        claimed = distance < match

        # A point takes the place of a star or a nucleus, and may show that a neighbour is no source.
        replaced = claimed & (sources.kind == Kind.STAR)
        np.add.at(points.flux, nearest[replaced], sources.flux[replaced])
        sources.kind[claimed] = np.where(replaced[claimed], Kind.ABSENT, Kind.GALAXY)
        sources.allowed[claimed] = np.arange(len(Kind)) == sources.kind[claimed, None]
        sources.allowed[distance < 3 * match, Kind.ABSENT] = True
        affected = np.concatenate([distance < self.model.reach(sources), np.ones(len(points), bool)])
        self.sources = Sources.joined([sources, points])
        self.model.render(self.sources)
        for _ in range(3):
            estimates = self._fit(choose=True, only=affected)
        rows = self._point_rows(len(points), estimates, radii)
        rows.flags[~(rows.snr > LEAST_SNR)] |= SourceFlag.UNSUPPORTED

        point, source = self._unblended(detected, points.position)
        is_galaxy = self.sources.kind[source] != Kind.ABSENT
        offset = np.linalg.norm(self.sources.position[source] - points.position[point], axis=1)
        least = np.full(len(detected), np.inf)
        np.minimum.at(least, source, offset)
        is_centre = is_galaxy & (offset == least[source])
        # Any other point that is real, and is no detected source, may be in a galaxy's light.
        is_added = _point_snr(rows.flux_point) > _POINT_SNR
        is_added[point[is_centre | ~is_galaxy]] = False
        is_added[nearest[replaced]] = False
        complete = self._without_points(
            detected, source[is_centre], point[is_centre], points.position[is_added]
        )

        point, source, offset, is_galaxy = (
            each[~is_added[point]] for each in (point, source, offset, is_galaxy)
        )
        flux_point = rows.flux_point[point]
        rows[point] = complete[source]
        rows.flux_point[point] = flux_point
        # A point that stays in a galaxy's row is no nucleus if it is off centre, or was listed besides it.
        listings = np.bincount(source, np.bincount(inverse)[point], len(detected))[source]
        is_foreign = (listings > 1) | (offset > _SAME_POSITION)
        together = np.zeros_like(detected.flux)
        np.add.at(together, source, flux_point)
        is_bright = (together[:, 0] > _BLENDED * complete.flux[:, 0]).any(axis=1)
        is_bright &= _point_snr(np.stack([together[:, 0], detected.flux_point[:, 1]], axis=1)) > _POINT_SNR
        rows.flags[point[is_galaxy & is_foreign & is_bright[source]]] |= SourceFlag.BLENDED
        rows = rows[inverse]
        rows.centre[:] = positions
        return rows

    def _without_points(self, detected: Rows, galaxies: Array, centres: Array, added: Image) -> Rows:
        """Return the ``detected`` rows, with those of ``galaxies`` measured again if points were ``added``.

        ``centres`` index the points that stand in for their nuclei, which they now take back.
        """
        sources = self.sources
        reach = self.model.reach(sources[galaxies])
        is_host = spatial.KDTree(added).query(sources.position[galaxies])[0] < reach
        if not is_host.any():
            return detected
        hosts = galaxies[is_host]
        nuclei = len(detected) + centres[is_host]
        sources.kind[nuclei] = Kind.ABSENT
        sources.flux[nuclei] = 0
        sources.allowed[nuclei] = np.arange(len(Kind)) == Kind.ABSENT
        sources.allowed[hosts] = np.isin(np.arange(len(Kind)), [Kind.GALAXY, Kind.NUCLEATED])
        self.model.render(sources)
        distance, nearest = spatial.KDTree(sources.position[hosts]).query(sources.position)
        for _ in range(2):
            estimates = self.model.fit(sources, choose=True, only=distance < reach[is_host][nearest])
        again = self._rows(sources[hosts], estimates[hosts], np.tile(np.eye(2) / 2, (len(hosts), 1, 1)), [])
        rows = detected[np.arange(len(detected))]
        for column in fields(Measurements):
            getattr(rows, column.name)[hosts] = getattr(again, column.name)
        rows.flags[hosts] = rows.flags[hosts] & ~int(_OF_THE_FIT) | again.flags
        return rows

    def _unblended(self, detected: Rows, positions: Image) -> tuple[Array, Array]:
        """Pair positions with the detected sources that they lie on and that hide no other position."""
        match = _MATCH * self.model.fwhm
        distance, source = spatial.KDTree(detected.position).query(positions)
        point = np.flatnonzero(distance < match)
        strays = spatial.KDTree(positions[distance >= match])
        alone = np.bincount(source[point], minlength=len(detected))[source[point]] == 1
        # A galaxy is still a galaxy beside a transient, but two stars may have passed for one source.
        is_galaxy = self.sources.kind[source[point]] != Kind.ABSENT
        moved = np.linalg.norm(self.sources.position[source[point]] - positions[point], axis=1) > match
        clear = strays.query(positions[point])[0] > 4 * match + 2 * np.nan_to_num(
            detected.structure[source[point], 0, 0]
        )
        point = point[np.where(is_galaxy, ~moved, alone & clear)]
        return point, source[point]

    def finish(self, rows: Rows, radii: Sequence[float]) -> None:
        """Add the apertures, whose radii are in arcsec, and flag the rows that have no shape."""
        pixels = [radius / np.sqrt(np.prod(pixel_arcsec(self.frame.wcs))) for radius in radii]
        rows.circles[:] = aperture_fluxes(self.model, rows.centre, pixels)
        rows.flags[np.isnan(rows.moments[:, 0, 0, 0])] |= SourceFlag.NO_SHAPE


def blank_rows(frame: Frame, centres: Image, radii: Sequence[float]) -> Rows:
    """Return the rows of positions that have no data."""
    rows = Rows.of(Measurements.blank(len(centres), len(frame.bands)), frame, radii)
    rows.centre[:] = rows.position[:] = centres
    rows.shear_weight[:] = 0
    rows.flags[:] = OFF_IMAGE
    return rows


def _new_in(window: Window, positions: Image, listed: Image) -> Mask:
    """Say which sources in a window are not yet ``listed``. One on its edge goes to the first to find it."""
    ours = holds(widened(window, _SAME_SOURCE), positions)
    return ours & (spatial.KDTree(listed).query(positions)[0] > _SAME_SOURCE)


def detected_rows(
    frame: Frame,
    radii: Sequence[float],
    labels: Any,
    *,
    include_unsupported: bool,
) -> Rows:
    """Find and measure the sources, and draw their row numbers on ``labels``, a plane like the image."""
    listed = blank_rows(frame, np.zeros((0, 2)), radii)
    for tile in tiles_with_data(frame, radii):
        panel = Panel(frame.cutout(tile.window), from_window(tile.inner))
        rows = panel.detected_rows(radii)
        segments = panel.sources.label
        if include_unsupported:
            more_rows, more_segments = panel.unsupported_rows(radii)
            rows = Rows.joined([rows, more_rows])
            segments = np.concatenate([segments, more_segments])
        ours = _new_in(tile.core, rows.position + corner(tile.window), listed.position)
        rows = rows[ours]
        panel.finish(rows, radii)
        rows.move(corner(tile.window))
        if labels is not None:
            window = scaled(tile.window, frame.zoom)
            pixels = panel.segments(segments[ours])
            values = labels[window]
            values[pixels.rows, pixels.columns] = pixels.owner + len(listed) + 1
            labels[window] = values
        listed = Rows.joined([listed, rows])
        del panel
    return listed


def forced_rows(frame: Frame, radii: Sequence[float], centres: Image) -> tuple[Rows, Image]:
    """Measure at (y, x) pixels on the survey grid. Also return where sources were detected around them."""
    rows = blank_rows(frame, centres, radii)
    listed = np.zeros((0, 2))
    for tile in tiles_around(frame, radii, centres):
        origin = corner(tile.window)
        near = np.flatnonzero(holds(tile.window, centres))
        ours = holds(tile.core, centres[near])
        distance = from_window(tile.inner) if is_small(frame) else from_points(centres[near[ours]] - origin)
        panel = Panel(frame.cutout(tile.window), distance)
        detected = panel.detected_rows(radii)
        places = detected.position + origin
        searched = tile.core if is_small(frame) else widened(tile.core, _MATCH_REACH)
        listed = np.concatenate([listed, places[_new_in(searched, places, listed)]])
        if ours.any():
            found = panel.forced_rows(detected, centres[near] - origin, radii)[ours]
            panel.finish(found, radii)
            found.move(origin)
            rows[near[ours]] = found
        del panel
    return rows, listed
