"""A model of the observed pixels as a sum of sources, and its refinement a group at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress

import numpy as np
from astropy.stats import gaussian_fwhm_to_sigma
from scipy import spatial

from ..arrays.mesh import Mesh
from ..arrays.parallel import each_strip, in_threads
from ..arrays.types import Array, Image, Mask
from ..io.output.bands import Flag
from ..runtime.band_threads import map_bands
from .background import Background, blank_sky_noise
from .cutouts import Columns, Cutouts, batches
from .fitting import Estimates, Problem, classify, solve
from .frame import Frame, FrameBand
from .profiles import (
    ELONGATION,
    INDEX,
    LOG_RADIUS,
    NUCLEUS,
    PARAMETERS,
    POSITION,
    Kind,
    Modes,
    major_radius,
    modes_within,
    sersic_index,
    summed_transforms,
    transforms,
    weighted_sums,
)

#: The sides of cutouts, which are quick to transform.
SIZES = (32, 48, 64, 96, 128, 192, 256, 384, 512)
_DRAWN_SIZES = (*SIZES, 768, 1024)
# Few cutouts are larger than this, and the transforms of all PSF stamps at their sizes would take 0.1 GB.
_LARGEST_CACHED = 256
# Modes that the PSF damps below this hold under 0.1% of a star's information.
_LEAST_TRANSFER = 0.02
# Sources are fitted together if their fluxes would correlate by more than this.
_LEAST_COUPLING = 0.02
# A group's cost grows with its members and its cutout, so this limits their number times its side.
_GROUP_BUDGET = 400
_MOST_MEMBERS = 6
# Of one member in one band, for `batches`. A search's last steps hold the GIL, so few large batches are best.
_FIT_COST = 0.3
# In pixels of all members and bands. Two threads were slower than one on batches under this.
_SMALL_BATCH = 400_000
_MOST_WEIGHT = 1.3
# In sigma: a change of flux that is not worth making.
_SETTLED = 0.15
# The fractional error of the PSF in its wings, which are all that a saturated star shows.
_WING_ERROR = 0.15
# The side of a cutout that is large enough to hold other groups.
_LARGE = 96
# The fraction by which the level of other sources' light under a group may be wrong.
_HALO_ERROR = 0.2
# The fraction by which their light may be wrong in each pixel.
_PIXEL_ERROR = 0.12

# The widths of the priors. Those of shape, and the trend of size with S/N, are set around COSMOS galaxies'.
_PRIOR_WIDTH = np.array([2.0, 2.0, 0.75, 0.55, 0.55, 1.25, 1.1])
_TYPICAL_NUCLEUS = -0.4
_TYPICAL_INDEX = 0.5
_TYPICAL_RADIUS = 1.15
_TYPICAL_SNR = 7.0
_RADIUS_SLOPE = 0.27
# Nuclei are not sought in fainter galaxies, which cannot show one.
_NUCLEUS_SNR = 25
# In survey pixels: the RMS width of a star's segment, without the image's PSF.
_LARGEST_STAR = 0.7
# Bright galaxies that are as small as the error of a PSF are rare.
_STARS_PER_COMPACT_GALAXY = 20
# The usual RMS change of a star's pixels by an unresolved companion.
_BLEND_CHANGE = 0.25
# In FWHM: a blend of stars that has a larger radius than this would have been separated.
_LARGEST_BLEND = 0.4
_NEAREST_STARS = 16
# Small galaxies bright enough to be told from stars, a survey pixel: five a square arcminute.
_GALAXY_DENSITY = 1e-4
# A galaxy is no larger than this many times its segment, or it could swell to fit the halo of a star.
_ROOM_TO_GROW = 3.5


@dataclass(frozen=True)
class Sources(Columns):
    """The profile, `Kind` and flux in each band of each source.

    ``mean`` and ``width`` give the prior of the parameters, ``largest`` a limit to its radius, and
    ``allowed`` the kinds that it may be. ``disguises`` are the ways in which it might be a star that
    looks like a galaxy, as `fitting.classify` takes them. ``label`` identifies its segment.
    """

    parameters: Image
    kind: Array
    flux: Image
    mean: Image
    width: Image
    largest: Image
    allowed: Mask
    disguises: Image
    label: Array

    @classmethod
    def points(cls, positions: Image, bands: int) -> "Sources":
        """Return point sources of zero flux that stay at (y, x) ``positions``."""
        count = len(positions)
        parameters = np.zeros((count, PARAMETERS))
        parameters[:, POSITION] = positions
        return cls(
            parameters=parameters,
            kind=np.full(count, Kind.STAR),
            flux=np.zeros((count, bands)),
            mean=parameters.copy(),
            width=np.zeros((count, PARAMETERS)),
            largest=np.zeros(count),
            allowed=np.tile(np.arange(len(Kind)) == Kind.STAR, (count, 1)),
            disguises=np.ones((count, 2, 3)),
            label=np.arange(count),
        )

    @property
    def position(self) -> Image:
        """The (y, x) centres."""
        return self.parameters[..., POSITION]

    @property
    def radius(self) -> Image:
        """The half-light radii along the major axis, which are zero for stars."""
        return major_radius(self.parameters, self.kind)


def psf_fractions(band: FrameBand, positions: Image) -> Image:
    """Return the fraction of each of a band's PSF stamps at each position."""
    if len(band.psf.stamps) == 1:
        return np.ones((len(positions), 1), np.float32)
    start, stop = np.transpose([(span.start, span.stop) for span in band.psf_window])
    meshes = (Mesh(values, tuple(stop - start)) for values in band.psf.fractions)
    return np.stack([mesh.sample(positions - start) for mesh in meshes], axis=1).astype(np.float32)


def _bandwidth(stamp: Image) -> float:
    """Return the wavenumber beyond which a PSF passes less than `_LEAST_TRANSFER`."""
    modes = modes_within(64)
    passed = abs(modes.of_kernels(stamp[None])[0]) > _LEAST_TRANSFER
    return float(np.sqrt(2 * np.pi * modes.count[passed].sum() * 2 / modes.size**2))


def couplings(sources: Sources, fwhm: float) -> tuple[Array, Array, Image]:
    """List pairs of close sources, at least one way round, with about the correlation of their fluxes."""
    position = sources.position
    width = np.hypot(1.2 * gaussian_fwhm_to_sigma * fwhm, 0.75 * sources.radius)
    near = spatial.KDTree(position).query_ball_point(position, 4 * width)
    first = np.repeat(np.arange(len(sources)), [len(each) for each in near])
    second = np.concatenate([[], *near]).astype(int)
    distance = np.linalg.norm(position[first] - position[second], axis=1)
    variance = width[first] ** 2 + width[second] ** 2
    coupling = 2 * width[first] * width[second] / variance * np.exp(-(distance**2) / variance / 2)
    return first, second, coupling


def _groups(sources: Sources, fwhm: float, reach: Image, strength: Image) -> list[list[int]]:
    """Join the most strongly coupled sources first, as far as a group stays affordable."""
    position = sources.position
    first, second, coupling = couplings(sources, fwhm)
    # A much fainter source hardly moves a bright one, and is safer from its residual when fitted alone.
    disparity = abs(np.log10(strength[first].clip(5) / strength[second].clip(5)))
    least = _LEAST_COUPLING * 10 ** (disparity - 0.7).clip(0, 1.3)
    links = np.flatnonzero((coupling > least) & (first != second))
    links = links[np.argsort(-coupling[links], kind="stable")]

    groups = [[index] for index in range(len(sources))]
    for one, other in zip(first[links].tolist(), second[links].tolist(), strict=True):
        joined = groups[one] + groups[other]
        if groups[one] is groups[other] or len(joined) > _MOST_MEMBERS:
            continue
        if len(joined) == 2 or len(joined) * _box(position[joined], reach[joined])[1] <= _GROUP_BUDGET:
            for member in joined:
                groups[member] = joined
    return [group for index, group in enumerate(groups) if group[0] == index]


def _box(positions: Image, reach: Image) -> tuple[Image, Image]:
    """Return the centre and side of the square that holds each group's members out to their ``reach``."""
    low = (positions - reach[..., None]).min(axis=-2)
    high = (positions + reach[..., None]).max(axis=-2)
    return (low + high) / 2, (high - low).max(axis=-1)


def _turns(centres: Image, sides: Image) -> Array:
    """Return the turn in which each group is fitted, largest first. All small groups share the last.

    Two large groups that overlap would both take the same residual if they were fitted at once.
    """
    turn = np.full(len(sides), -1)
    large = np.flatnonzero(sides > _LARGE)
    for group in large[np.argsort(-sides[large])]:
        overlapping = (
            np.linalg.norm(centres[large] - centres[group], axis=1) < (sides[large] + sides[group]) / 3
        )
        turn[group] = turn[large[overlapping]].max() + 1
    return np.where(turn < 0, turn.max(initial=-1) + 1, turn)


class ImageModel:
    """The observed ``light`` of a frame, its ``weight`` and the ``model`` of it, as (band, y, x) cubes.

    ``sky_error`` is each band's error of the background.
    """

    def __init__(self, frame: Frame, backgrounds: Sequence[Background]) -> None:
        self.frame = frame
        self.backgrounds = list(backgrounds)
        self.fwhm = frame.fwhm
        self.light = np.empty((len(backgrounds), *frame.survey_shape), np.float32)
        self.weight = np.empty_like(self.light)
        self.model = np.zeros_like(self.light)
        each_strip(self._read, frame.survey_shape)
        self.rms = np.array([np.median(each.rms.values) for each in backgrounds])
        self.sky_error = np.array([each.error for each in backgrounds])
        self.bandwidth = max(_bandwidth(band.psf.stamps[0]) for band in frame.bands)
        self.point_noise = self.rms / [np.linalg.norm(band.psf.stamps[0]) for band in frame.bands]
        self._transfers: dict[Modes, list[Array]] = {}

    def _read(self, rows: slice) -> None:
        columns = slice(0, self.light.shape[2])
        for index, band in enumerate(self.frame.bands):
            self.weight[index, rows] = band.invvar[rows]
            light = self.light[index, rows]
            np.subtract(band.observed[rows], self.backgrounds[index].level.at(rows, columns), out=light)
            light[self.weight[index, rows] == 0] = 0

    def strength(self, flux: Image) -> Image:
        """Return about the S/N that a star of these fluxes would have."""
        return np.linalg.norm(flux.clip(0) / self.point_noise, axis=-1)

    def is_saturated(self, positions: Image) -> Mask:
        """Say where the nearest pixel is saturated in any band."""
        pixels = np.rint(positions).clip(0, np.subtract(self.frame.survey_shape, 1)).astype(int).T
        return np.any([band.flags[*pixels] & Flag.SATURATED for band in self.frame.bands], axis=0)

    def reach(self, sources: Sources) -> Image:
        """Return how far from each source its pixels are fitted."""
        return 2.2 * self.fwhm + 3.5 * sources.radius

    def start(self, positions: Image, covariance: Image, flux: Image) -> Sources:
        """Make sources to fit from rough positions, fluxes and second moments without the PSF."""
        sources = Sources.points(positions, flux.shape[1])
        sources.flux[:] = flux
        sources.width[:] = _PRIOR_WIDTH
        sources.allowed[:] = True
        self.update_priors(sources)
        (yy, xy), (_, xx) = covariance.transpose(1, 2, 0)
        size = np.sqrt((yy * xx - xy**2).clip(1e-4)) ** 0.5
        sources.largest[:] = _ROOM_TO_GROW * (size + 1)
        sources.width[:, POSITION] += 0.2 * size[:, None]
        sources.parameters[:, LOG_RADIUS] = np.log(size.clip(0.5))
        sources.parameters[:, ELONGATION] = np.transpose([xx - yy, 2 * xy]) / (xx + yy + 0.5)[:, None]
        sources.parameters[:, NUCLEUS] = sources.mean[:, NUCLEUS] = _TYPICAL_NUCLEUS
        sources.mean[:, INDEX] = _TYPICAL_INDEX
        saturated = self.is_saturated(positions)
        sources.kind[(size > _LARGEST_STAR) & ~saturated] = Kind.GALAXY
        by_psf, by_blend = sources.disguises.swapaxes(0, 1)
        by_psf[:] = _STARS_PER_COMPACT_GALAXY, self.frame.psf_error, _LARGEST_BLEND * self.fwhm
        by_psf[saturated, 1:] = _WING_ERROR, np.inf
        by_blend[:, 0] = self._blend_odds(sources)
        by_blend[:, 1:] = _BLEND_CHANGE, _LARGEST_BLEND * self.fwhm
        return sources

    def _blend_odds(self, sources: Sources) -> Image:
        """Return the odds that a small source is a blend of stars, from their density near it."""
        stars = sources.position[(sources.kind == Kind.STAR) & (self.strength(sources.flux) > _NUCLEUS_SNR)]
        distance = spatial.KDTree(stars).query(sources.position, [_NEAREST_STARS])[0][:, 0]
        density = _NEAREST_STARS / (np.pi * distance**2)
        # There are a few fainter stars for each of these.
        companions = 4 * density * np.pi * self.fwhm**2
        return density * companions / _GALAXY_DENSITY

    def update_priors(self, sources: Sources) -> None:
        """Suit the priors to the sources' present fluxes: brighter galaxies are larger."""
        strength = self.strength(sources.flux)
        typical = _TYPICAL_RADIUS * (strength.clip(5) / _TYPICAL_SNR) ** _RADIUS_SLOPE
        sources.mean[:, LOG_RADIUS] = np.log(typical)
        sources.allowed[:, Kind.NUCLEATED] = strength > _NUCLEUS_SNR

    def transfer(self, modes: Modes, positions: Image) -> Array:
        """Return the PSF's transform as (position, band, mode)."""
        bands = self.frame.bands
        if modes.size > _LARGEST_CACHED:
            stamps = [np.tensordot(psf_fractions(band, positions), band.psf.stamps, 1) for band in bands]
            return np.stack(list(map(modes.of_kernels, stamps)), axis=1)
        if modes not in self._transfers:
            self._transfers[modes] = [modes.of_kernels(band.psf.stamps) for band in bands]
        blends = np.empty((len(positions), len(bands), 2 * len(modes.index)), np.float32)
        for index, stamps in enumerate(self._transfers[modes]):
            weighted_sums(psf_fractions(bands[index], positions), stamps.view(np.float32), blends[:, index])
        return blends.view(np.complex64)

    def draw(self, sources: Sources, cutouts: Cutouts) -> Image:
        """Draw the profiles of unit flux in ``cutouts`` as (source, band, y, x)."""
        modes = modes_within(cutouts.size)
        parameters = sources.parameters[cutouts.index]
        parameters[:, POSITION] -= cutouts.corners
        profiles = transforms(parameters, sources.kind[cutouts.index], modes)
        return modes.images(profiles[:, None] * self.transfer(modes, cutouts.centres))

    def _drawn_side(self, sources: Sources) -> Array:
        """Return the side of the cutout that holds all of each source's light that matters."""
        # Brighter sources, and galaxies of higher index, show their wings further out.
        depth = np.log10(self.strength(sources.flux).clip(10, 1000)) - 1
        wings = 3 + sersic_index(sources.parameters[:, INDEX]) * depth
        reach = self.fwhm * (2.2 + 2 * depth) + wings * sources.radius
        return np.take(_DRAWN_SIZES, np.searchsorted(_DRAWN_SIZES[:-1], 2 * reach))

    def surroundings(self, sources: Sources) -> Iterator[Cutouts]:
        """Batch the cutouts in which sources are drawn."""
        return batches(sources.position, self._drawn_side(sources), _DRAWN_SIZES, cost=len(self.light))

    def _add_terms(self, *terms: tuple[int, Sources]) -> None:
        """Add the sum of several versions of the same sources, each with a sign, in the first's cutouts."""

        def drawn(cutouts: Cutouts) -> tuple[Cutouts, Image]:
            modes = modes_within(cutouts.size)
            chosen = [(sign, sources[cutouts.index]) for sign, sources in terms]
            flux = np.stack([sign * each.flux for sign, each in chosen], axis=1)
            kind = np.stack([each.kind for _, each in chosen], axis=1)
            parameters = np.stack([each.parameters for _, each in chosen], axis=1)
            parameters[..., POSITION] -= cutouts.corners[:, None]
            light = summed_transforms(parameters, kind, flux, modes)
            light *= self.transfer(modes, cutouts.centres)
            return cutouts, modes.images(light)

        for cutouts, images in in_threads(drawn, self.surroundings(terms[0][1])):
            cutouts.add(self.model, images)

    def add(self, sources: Sources, sign: int = 1) -> None:
        """Add sources to ``model``, or with a ``sign`` of -1 take them out again."""
        self._add_terms((sign, sources))

    def _replace(self, old: Sources, new: Sources) -> None:
        """Redraw sources. For one whose cutout stays the same, only the difference is drawn."""
        stays = (np.rint(old.position) == np.rint(new.position)).all(axis=1)
        stays &= self._drawn_side(old) == self._drawn_side(new)
        self._add_terms((1, new[stays]), (-1, old[stays]))
        self.add(old[~stays], -1)
        self.add(new[~stays])

    def render(self, sources: Sources) -> None:
        """Make ``model`` the sum of the sources."""
        self.model.fill(0)
        self.add(sources)

    def calibrate_noise(self) -> None:
        """Correct the weights, the sky and its error by what is left where the model is empty."""
        map_bands(self._calibrate_band, range(len(self.light)))

    def _calibrate_band(self, index: int) -> None:
        light = self.light[index]
        factor, error, offset = blank_sky_noise(light, self.model[index], self.weight[index], self.rms[index])
        np.subtract(light, offset, out=light, where=self.weight[index] > 0)
        level = self.backgrounds[index].level
        level = replace(level, values=level.values + offset)
        self.backgrounds[index] = replace(self.backgrounds[index], level=level)
        self.weight[index] /= factor**2
        self.sky_error[index] = max(error, self.backgrounds[index].error)

    def local_sky_error(self, cutouts: Cutouts) -> Image:
        """Return the background's error as (cutout, band)."""
        rise = [each.rise(cutouts.centres, cutouts.size) for each in self.backgrounds]
        return np.hypot(self.sky_error, np.transpose(rise))

    def _problem(self, members: Sources, cutouts: Cutouts, modes: Modes) -> Problem:
        """Pose the fit of groups whose positions count from their cutouts' corners.

        A transform needs one weight for all pixels, so the mean weight on the sources is used. The
        data are the present model plus the residual, scaled by each pixel's own weight over that
        mean. The fit then settles where it would with the true weights, masked pixels included.
        """
        model = cutouts.cut(self.model)
        every_mode = modes_within(cutouts.size)
        transfer = self.transfer(every_mode, cutouts.centres)
        own = summed_transforms(members.parameters, members.kind, members.flux, every_mode)
        others = model - every_mode.images(own * transfer)
        weight = cutouts.cut(self.weight)
        weight /= 1 + weight * (_PIXEL_ERROR * others) ** 2

        offsets = np.arange(cutouts.size) - members.position[..., None]
        width = np.hypot(self.fwhm / 2.5, 0.6 * members.radius)[..., None, None]
        down, across = np.moveaxis(np.exp(-0.5 * (offsets / width).clip(-8, 8) ** 2), 2, 0).astype(np.float32)
        on_members = (down[:, None] @ weight * across[:, None]).sum(axis=-1)
        on_members /= (down.sum(axis=-1) * across.sum(axis=-1))[:, None]
        typical = on_members.max(axis=-1)
        # A pixel of much more weight would make the fit overshoot.
        weight = np.minimum(weight / np.where(typical > 0, typical, 1)[..., None, None], _MOST_WEIGHT)
        residual = (cutouts.cut(self.light) - model) * weight
        rim = np.concatenate([residual[..., [0, -1], :], residual[..., [0, -1]].mT], axis=-2)
        offset = abs(np.median(rim.reshape(*typical.shape, -1), axis=-1))
        residual = modes.of(residual)

        transfer = transfer.take(modes.index, axis=-1)
        own = own.take(modes.index, axis=-1)
        gain = np.sqrt(typical[..., None] * modes.count) / cutouts.size
        # The level is free to follow other sources' light, and whatever the rim shows beyond its noise.
        unmodelled = (offset - 1.5 * self.rms / np.sqrt(cutouts.size)).clip(0)
        halo = _HALO_ERROR * others.mean(axis=(2, 3)).clip(0) + unmodelled
        level_error = np.hypot(self.local_sky_error(cutouts), halo)
        gain[..., 0] /= np.sqrt(1 + typical * (level_error * cutouts.size) ** 2)
        size = abs(transfer).clip(1e-12)
        data = gain * (own * size + residual * (transfer.conj() / size))
        gain = gain * size
        value_count = 2 * np.count_nonzero(gain, axis=(1, 2))
        return Problem(data, gain, members.mean, members.width, members.largest, value_count)

    def _fit_batch(
        self, sources: Sources, choose: bool, batch: tuple[Array, Cutouts]
    ) -> tuple[Array, Sources, Mask, Estimates | None]:
        rows, cutouts = batch
        members = sources[rows]
        corners = cutouts.corners[:, None]
        members.parameters[..., POSITION] -= corners
        members.mean[..., POSITION] -= corners
        modes = modes_within(cutouts.size, self.bandwidth)
        # A problem takes much less memory than the pixels from which it is posed.
        parts = batches(cutouts.centres, np.zeros(len(rows)), [cutouts.size], cost=len(self.light))
        problem = Problem.joined([self._problem(members[part.index], part, modes) for part in parts])
        best = solve(problem, modes, members.parameters, members.kind)
        estimates = None
        if choose:
            # Whether a lone source is real is a matter of its S/N.
            if rows.shape[1] == 1:
                members.allowed[..., Kind.ABSENT] = ~members.allowed[..., : Kind.ABSENT].any(axis=-1)
            best, estimates = classify(problem, modes, best, members.allowed, members.disguises)
            estimates.values[..., POSITION] += corners[:, None]
        # Drawing is slow, so a source that has hardly changed is left as it is.
        is_new = (best.parameters != members.parameters).any(axis=-1) | (best.kind != members.kind)
        is_new |= ((best.flux - members.flux.mT) ** 2 > _SETTLED**2 * best.flux_variance).any(axis=1)
        members = sources[rows]
        members.parameters[:] = best.parameters
        members.parameters[..., POSITION] += corners
        members.kind[:] = best.kind
        members.flux[:] = best.flux.mT
        return rows, members, is_new, estimates

    def _fit_batches(
        self, sources: Sources, choose: bool, work: list[tuple[Array, Cutouts]]
    ) -> list[tuple[Array, Sources, Mask, Estimates | None]]:
        """Fit in threads. The small batches share one, since two would only pass the GIL back and forth."""
        pixels = np.array([rows.size * cutouts.size**2 * len(self.light) for rows, cutouts in work])
        is_small = pixels < _SMALL_BATCH
        jobs = [list(compress(work, is_small)), *([batch] for batch in compress(work, ~is_small))]
        fit = partial(self._fit_batch, sources, choose)
        return list(chain.from_iterable(in_threads(lambda job: list(map(fit, job)), jobs, ahead=len(jobs))))

    def fit(self, sources: Sources, *, choose: bool = False, only: Array = slice(None)) -> Estimates:
        """Fit each group of the model's sources with the others subtracted, and update both.

        If asked to ``choose``, try each kind for each source and return what they give. Sources that
        ``only`` does not index are left as they are.
        """
        chosen = np.arange(len(sources))[only]
        reach = self.reach(sources)
        strength = self.strength(sources.flux)
        groups = _groups(sources[chosen], self.fwhm, reach[chosen], strength[chosen])
        counts = np.array([len(group) for group in groups], int)
        # Short groups are padded with their first member, which does not change their boxes.
        padded = [group + group[:1] * (_MOST_MEMBERS - len(group)) for group in groups]
        members = chosen[np.array(padded, int).reshape(-1, _MOST_MEMBERS)]
        centres, sides = _box(sources.position[members], reach[members])
        turns = _turns(centres, sides)

        estimates = Estimates.blank((len(sources),), len(self.light))
        for turn in np.unique(turns):
            work = []
            for count in np.unique(counts[turns == turn])[::-1]:
                alike = (turns == turn) & (counts == count)
                rows = members[alike, :count]
                rows = np.take_along_axis(rows, np.argsort(-strength[rows], axis=1), axis=1)
                cost = _FIT_COST * count * len(self.light)
                work += [
                    (rows[each.index], each) for each in batches(centres[alike], sides[alike], SIZES, cost)
                ]
            in_turn = np.unique(members[turns == turn])
            before = sources[in_turn]
            changed = np.zeros(len(sources), bool)
            for rows, fitted, is_new, found in self._fit_batches(sources, choose, work):
                sources[rows[is_new]] = fitted[is_new]
                changed[rows] = is_new
                if found is not None:
                    estimates[rows] = found
            self._replace(before[changed[in_turn]], sources[changed])
        return estimates
