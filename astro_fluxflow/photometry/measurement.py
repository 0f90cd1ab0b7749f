"""Turn fitted sources into measurements with errors, checked against the pixels that the fit leaves."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from astropy.stats import gaussian_fwhm_to_sigma
from scipy import ndimage, special

from ..arrays.fourier import radii
from ..arrays.parallel import in_threads
from ..arrays.types import Array, Image, Mask
from ..optics.psf import STAMP_SIZE
from ..optics.psf_field import PSFField
from .cutouts import Columns, Cutouts, batches, squared_distance
from .fitting import Estimates
from .growth import Rings, missed_light, ring_of, ring_sums
from .model import SIZES, ImageModel, Sources, couplings
from .profiles import (
    ELONGATION,
    INDEX,
    LOG_RADIUS,
    NUCLEUS,
    PARAMETERS,
    POSITION,
    Kind,
    enclosed,
    half_light_ellipse,
    modes_within,
    point_fraction,
    sersic_index,
    transforms,
)
from .shear import estimate_shear

#: The signal-to-noise ratio that supports a source.
LEAST_SNR = 5.0
# What must remain of it when the level around the source is taken off.
_LEAST_CONTRAST = 3.3
# The fractional error of the light that is subtracted for neighbours outside a source's group.
_NEIGHBOUR_ERROR = 0.03
# The fraction of the light that two galaxies share which their profiles give to the wrong one. It was
# measured on simulated fields and lenses.
_DIVISION_ERROR = 0.7
# In half-light radii: the ellipse within which the fit's residual is added to a galaxy's flux.
_RESIDUAL_REACH = 3.2
# How far a nucleus's fraction of the flux differs between bands.
_NUCLEUS_COLOUR = 0.15
# A source that is more surely a star than this has no size, profile or shear.
_SURELY_STAR = 0.95
# The PSF is checked on between so many stars of at least this S/N, which can bring the floor down to this.
_FEWEST_CHECKS = 10
_MOST_CHECKS = 200
_CHECK_SNR = 15
_CHECKED_FLOOR = 0.007
# In FWHM: a star that is fitted as a galaxy has a smaller radius than this.
_LARGEST_CHECK = 0.4
# With a width alone, the fluxes of stars of Moffat index 2.2 and 3.5 are this far off, either way.
_FLOOR_OF_A_WIDTH = 0.07
# Such a PSF's wings are also wrong beyond the circle that is checked, which makes the error this much larger.
_UNCHECKED_WINGS = 1.7
# The bands' wings are alike, so they share any part of a floor that is above this.
_BAND_FLOOR = 0.02
# The fractional errors of flux, radius and axis ratio, and that of the centre in radii, for each unit
# of RMS misfit. They were measured on simulated spirals.
_MISFIT_FLUX = 0.1
_MISFIT_SHAPE = 2.5
_MISFIT_CENTRE = 1.2
# A smoothed residual is structure where it exceeds this many sigma, plus this fraction of the light for
# the error of the PSF. A galaxy of less S/N cannot show any.
_STRUCTURE_SIGMA = 2.5
_STRUCTURE_FRACTION = 0.03
_STRUCTURE_SNR = 25
# The profile bends to take up part of an arc. Simulated arcs add about this many times what it leaves.
_LIGHT_PER_STRUCTURE = 2.0
# In seeing discs: what an arc and the gaps beside it cover. No one intruder explains wider structure.
_ARC_AREA = 5


def usual_error_floor(psf: PSFField) -> float:
    """Return the least fractional error of a flux, which comes from doubt about the PSF's wings."""
    if psf.source in ("file", "extension"):
        # About as much light as this ring holds lies beyond the stamp.
        ring = abs(radii(STAMP_SIZE) - 23.5) < 3.5
        return float(np.clip(psf.stamps[0][ring].sum(), 0.001, 0.02))
    return 0.01 if psf.source == "stars" else _FLOOR_OF_A_WIDTH


def _combined(snr: Image) -> Image:
    """Return the S/N of all bands together, or of the best band less an allowance for the choice."""
    bands = snr.shape[-1]
    return np.maximum(snr.sum(axis=-1) / np.sqrt(bands), snr.max(axis=-1) - 0.2 * np.log(bands))


def _ratio(numerator: Image, denominator: Image) -> Image:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _sum(*factors: Image) -> Image:
    """Sum the product of (source, band, y, x) arrays over their pixels."""
    return np.einsum(",".join(["...yx"] * len(factors)) + "->...", *factors).astype(float)


@dataclass(frozen=True)
class _Pixels:
    """Cutouts as (source, band, y, x): each source's ``profile`` of unit flux, and its ``own`` model."""

    cutouts: Cutouts
    sources: Sources
    weight: Image
    residual: Image
    profile: Image
    own: Image
    neighbours: Image
    sky_error: Image

    @classmethod
    def cut(cls, model: ImageModel, sources: Sources, cutouts: Cutouts) -> "_Pixels":
        chosen = sources[cutouts.index]
        weight = cutouts.cut(model.weight)
        everything = cutouts.cut(model.model)
        profile = model.draw(sources, cutouts)
        own = profile * chosen.flux[..., None, None].astype(np.float32)
        residual = (cutouts.cut(model.light) - everything) * (weight > 0)
        return cls(
            cutouts, chosen, weight, residual, profile, own, everything - own, model.local_sky_error(cutouts)
        )

    def __getitem__(self, rows: Mask) -> "_Pixels":
        cutouts, *columns = vars(self).values()
        cutouts = Cutouts(cutouts.index[rows], cutouts.centres[rows], cutouts.size)
        return _Pixels(cutouts, *(column[rows] for column in columns))

    def filtered(self, template: Image) -> tuple[Image, Image, Image]:
        """Return the source's signal under a template, its noise, and the neighbours' signal."""
        weighted = template * self.weight
        variance = _sum(weighted, template) + (self.sky_error * _sum(weighted)) ** 2
        return _sum(weighted, self.own + self.residual), np.sqrt(variance), _sum(weighted, self.neighbours)

    def misfit(self, region: Mask) -> Image:
        """Return the RMS of the residual in a ``region`` as a fraction of the light, without the noise.

        Pixels that are two apart share structure at the scale of the seeing, but hardly any noise.
        """
        weight = (self.weight * region)[..., 2:, 2:]
        shared = _sum(weight, self.residual[..., 2:, 2:], self.residual[..., :-2, :-2]).sum(axis=1)
        chance = 3 * np.sqrt(np.count_nonzero(weight, axis=(1, 2, 3)))
        light = (self.own + self.neighbours)[..., 2:, 2:]
        return np.sqrt(_ratio((shared - chance).clip(0), _sum(weight, light, light).sum(axis=1)))

    def distance(self, fwhm: float) -> Image:
        """Return the squared distance from each source, in its observed half-light radii."""
        extended = (self.sources.kind != Kind.STAR)[:, None, None]
        ellipse = half_light_ellipse(self.sources.parameters) * extended + (0.6 * fwhm) ** 2 * np.eye(2)
        return squared_distance(*self.cutouts.offsets(), ellipse)[:, None]


def _screen_batch(model: ImageModel, sources: Sources, cutouts: Cutouts) -> tuple[Array, Mask, Image]:
    pixels = _Pixels.cut(model, sources, cutouts)
    # Less a wider template of the same volume, it passes no flat or tilted sky.
    distance = pixels.distance(model.fwhm)
    wide = np.exp(-distance.clip(max=200) / 8)
    volume = _ratio(_sum(pixels.profile, pixels.weight), _sum(wide, pixels.weight)).astype(np.float32)
    supported = np.ones(len(cutouts.index), bool)
    for template, least in (
        (pixels.profile, LEAST_SNR),
        (pixels.profile - wide * volume[..., None, None], _LEAST_CONTRAST),
    ):
        signal, noise, neighbours = pixels.filtered(template)
        supported &= _combined(_ratio(signal, np.hypot(noise, _NEIGHBOUR_ERROR * neighbours))) > least
    return cutouts.index, supported, pixels.misfit((distance > 0.25) & (distance < 6))


def screen(model: ImageModel, sources: Sources) -> tuple[Mask, Image]:
    """Say which sources stand out from the noise, from their neighbours and from an uneven sky.

    Also return how rough each is outside its centre, as the RMS residual over the light.
    """
    supported = np.zeros(len(sources), bool)
    roughness = np.zeros(len(sources))
    work = batches(sources.position, 2 * model.reach(sources), SIZES, cost=len(model.light))
    for index, *found in in_threads(partial(_screen_batch, model, sources), work):
        supported[index], roughness[index] = found
    return supported, roughness


def possible_checks(model: ImageModel, sources: Sources) -> Array:
    """Index the brightest sources that may prove to be the stars on which `error_floors` checks the PSF."""
    strength = model.strength(sources.flux)
    compact = np.flatnonzero((sources.radius < _LARGEST_CHECK * model.fwhm) & (strength > _CHECK_SNR))
    return compact[np.argsort(-strength[compact])[: 3 * _MOST_CHECKS // 2]]


def error_floors(model: ImageModel, sources: Sources) -> Image:
    """Return each band's least fractional error of a flux, after checking the PSF on the field's stars.

    Light that the PSF leaves around them raises the usual floor. If there is none, it may be lower.
    """
    usual = np.array([usual_error_floor(band.psf) for band in model.frame.bands])
    strength = model.strength(sources.flux)
    stars = np.flatnonzero(
        (sources.kind == Kind.STAR) & (strength > _CHECK_SNR) & ~model.is_saturated(sources.position)
    )
    stars = stars[np.argsort(-strength[stars])[:_MOST_CHECKS]]
    if not len(stars):
        return usual
    pixels = _Pixels.cut(model, sources, Cutouts(stars, sources.position[stars], SIZES[1]))
    circle = (pixels.distance(model.fwhm) < _RESIDUAL_REACH**2).astype(np.float32)
    # What is left around a star on a brighter source says more about that source than about the PSF.
    is_clear = model.strength(_sum(pixels.neighbours, circle)) < strength[stars]
    stars = stars[is_clear]
    if len(stars) < _FEWEST_CHECKS:
        return usual
    missed = _ratio(_sum(pixels.residual, circle), pixels.sources.flux)[is_clear]
    low, middle, high = np.quantile(missed, [0.1587, 0.5, 0.8413], axis=0)
    is_width = [band.psf.source not in ("file", "extension", "stars") for band in model.frame.bands]
    low, middle, high = np.where(is_width, _UNCHECKED_WINGS, 1) * [low, middle, high]
    doubt = 1.25 * (high - low) / 2 / np.sqrt(len(stars))
    least = usual.clip(max=_CHECKED_FLOOR)
    return np.sqrt(np.hypot(least, doubt).clip(max=usual) ** 2 + (middle**2 - doubt**2).clip(0))


@dataclass(frozen=True)
class Measurements(Columns):
    """What the fit says of each source, in survey pixels and along the pixel axes.

    ``flux`` and ``flux_point`` are (source, value or error, band), and ``flux_covariance`` is between
    bands. ``structure`` is (source, value or error, quantity), for the major half-light radius, the
    Sersic index, the axis ratio, and the major axis's angle from +x in radians. ``blending`` is the
    neighbours' fraction of the light, and ``misfit`` the RMS residual beyond the noise as a fraction of it.
    ``irregularity`` is the fraction of the flux in structure that the profile leaves, in the worst band.
    """

    position: Image
    position_covariance: Image
    flux: Image
    flux_point: Image
    flux_covariance: Image
    structure: Image
    p_star: Image
    shear: Image
    shear_weight: Image
    snr: Image
    blending: Image
    misfit: Image
    irregularity: Image
    error_floor: Image

    @classmethod
    def blank(cls, count: int, bands: int) -> "Measurements":
        """Return rows of NaN."""
        shapes = (
            (2,),
            (2, 2),
            (2, bands),
            (2, bands),
            (bands, bands),
            (2, 4),
            (),
            (2,),
            (),
            (),
            (),
            (),
            (),
            (bands,),
        )
        return cls(*(np.full((count, *shape), np.nan) for shape in shapes))


def _mixture(probability: Image, values: Image, covariance: Image) -> tuple[Image, Image]:
    """Return the mean and covariance over the kinds, which run along the second axis."""
    mean = np.einsum("nk,nki->ni", probability, values)
    offset = values - mean[:, None]
    return mean, np.einsum("nk,nkij->nij", probability, covariance + offset[..., None] * offset[..., None, :])


def _errors(covariance: Image) -> Image:
    return np.sqrt(covariance.diagonal(axis1=-2, axis2=-1).clip(0))


def _if_extended(estimates: Estimates) -> Image:
    """Return the probability of each kind, on the condition that the source is no star."""
    probability = estimates.probability.copy()
    probability[:, Kind.STAR] = 0
    probability[:, Kind.GALAXY] += 1e-30
    return probability / probability.sum(axis=1, keepdims=True)


def _point_flux(estimates: Estimates) -> tuple[Image, Image]:
    """Return a probable star's flux in each band, or else the flux of the nucleus, and its error."""
    is_star = estimates.probability[:, [Kind.STAR]] > 0.5
    probability = np.where(is_star, np.arange(Kind.ABSENT) == Kind.STAR, _if_extended(estimates))
    flux = estimates.values[..., PARAMETERS:]
    fraction = point_fraction(estimates.values, np.arange(Kind.ABSENT))[..., None]
    gradient = np.zeros((*flux.shape, estimates.values.shape[-1]))
    gradient[..., NUCLEUS] = flux * fraction * (1 - fraction)
    gradient[..., PARAMETERS:] = fraction[..., None] * np.eye(flux.shape[-1])
    mean, covariance = _mixture(probability, fraction * flux, gradient @ estimates.covariance @ gradient.mT)
    return mean, _errors(covariance)


def _structure(estimates: Estimates, psf_doubt: float) -> Image:
    """Return the extended light's structure, on the condition that there is any.

    ``psf_doubt`` is the error of the PSF's squared half-light radius.
    """
    mean, covariance = _mixture(_if_extended(estimates), estimates.values, estimates.covariance)
    vector = mean[:, ELONGATION]
    angle = np.arctan2(vector[:, 1], vector[:, 0])
    along = np.transpose([np.cos(angle), np.sin(angle)])
    # The rows give the logarithm of the major radius, INDEX, and the elongation along and across itself.
    gradient = np.zeros((len(mean), 4, mean.shape[1]))
    gradient[:, 0, LOG_RADIUS] = gradient[:, 1, INDEX] = 1
    gradient[:, 0, ELONGATION] = along / 2
    gradient[:, 2, ELONGATION] = along
    gradient[:, 3, ELONGATION] = along[:, ::-1] * [-1, 1]
    log_radius_error, index_error, elongation_error, across_error = _errors(
        gradient @ covariance @ gradient.mT
    ).T
    # The length of an uncertain vector is expected to exceed that of its mean.
    elongation = np.hypot(np.hypot(*vector.T), across_error)
    radius = np.exp(mean[:, LOG_RADIUS] + elongation / 2)
    index = sersic_index(mean[:, INDEX])
    ratio = np.exp(-elongation)
    errors = [
        np.hypot(radius * log_radius_error, psf_doubt / (2 * np.hypot(radius, psf_doubt**0.5))),
        (sersic_index(mean[:, INDEX] + index_error) - sersic_index(mean[:, INDEX] - index_error)) / 2,
        ratio * elongation_error,
        np.arctan2(across_error, np.hypot(*vector.T)) / 2,
    ]
    return np.transpose([[radius, index, ratio, angle / 2], errors], (2, 0, 1))


def _profile_variance(estimates: Estimates, rms: Image) -> Image:
    """Return the squared fractional error of a galaxy's flux that comes from its radius and index."""
    galaxy = estimates[:, Kind.GALAXY]
    profile = [LOG_RADIUS, INDEX]
    shared = galaxy.covariance[:, profile, PARAMETERS:] @ (1 / rms)
    variance = (
        shared[:, None] @ np.linalg.pinv(galaxy.covariance[:, profile][:, :, profile]) @ shared[..., None]
    )[:, 0, 0]
    return galaxy.probability * _ratio(variance, (galaxy.values[:, PARAMETERS:] @ (1 / rms)) ** 2).clip(
        max=0.1
    )


def _aperture_size(model: ImageModel, sources: Sources) -> Image:
    """Return how far a residual is summed, in half-light radii. Bright wings are checked further out."""
    depth = np.log10(model.strength(sources.flux).clip(100, 10000) / 100)
    return _RESIDUAL_REACH + 0.6 * depth * sersic_index(sources.parameters[:, INDEX]).clip(1, 4)


def _aperture(model: ImageModel, pixels: _Pixels, distance: Image) -> Image:
    """Return each source's fraction of the residual in each pixel, which is its fraction of the model."""
    edge = _aperture_size(model, pixels.sources)[:, None, None, None] ** 2
    own = pixels.own.sum(axis=1, keepdims=True).clip(1e-30)
    fraction = own / (own + pixels.neighbours.sum(axis=1, keepdims=True).clip(0))
    return fraction * (distance < edge) * (pixels.weight > 0)


def _unfitted_structure(model: ImageModel, pixels: _Pixels, aperture: Image) -> tuple[Image, Image]:
    """Return the flux of the arcs, arms and knots that each galaxy's profile leaves, and of the gaps between.

    Also return the fraction of it that one arc could be. The pixels do not say whose light it is.
    """
    sigma = gaussian_fwhm_to_sigma * model.fwhm
    smoothed = ndimage.gaussian_filter(pixels.residual, sigma, mode="constant", truncate=3, axes=(2, 3))
    disc = 4 * np.pi * sigma**2
    noise = (disc * pixels.weight.clip(1e-30)) ** -0.5
    light = pixels.own + pixels.neighbours
    excess = abs(smoothed) - _STRUCTURE_SIGMA * noise - _STRUCTURE_FRACTION * abs(light)
    excess = excess.clip(0) * aperture
    structure = _sum(excess)
    return structure, _ratio(_ARC_AREA * disc * _sum(excess, excess), structure**2).clip(max=1)


def _missed_light(
    model: ImageModel, pixels: _Pixels, distance: Image, aperture: Image
) -> tuple[Image, Image, Image]:
    """Return the light that each profile misses, its covariance, and the part in the half-light radius."""
    sources = pixels.sources
    flux = sources.flux.clip(0)
    # The light beyond a cutout was drawn wrapped around it, about evenly.
    side = pixels.cutouts.size
    edge = side / np.sqrt(np.pi) / np.exp(sources.parameters[:, LOG_RADIUS])
    beyond = 1 - enclosed(edge, sersic_index(sources.parameters[:, INDEX]))
    beyond *= 1 - point_fraction(sources.parameters, sources.kind)
    profile = (pixels.profile - (beyond / side**2).astype(np.float32)[:, None, None, None]).clip(0)
    # A pixel's residual is the source's by its fraction, and the mean over a ring is weighted by it again.
    weight = aperture**2
    total = partial(ring_sums, ring_of(distance))
    rings = Rings(
        model=total(aperture * profile) * flux[..., None],
        residual=total(weight * pixels.residual),
        variance=total(weight**2 / pixels.weight.clip(1e-30)),
        sky=total(weight) * pixels.sky_error[..., None],
    )
    fractions = total(profile)
    fractions[..., -1] += 1 - fractions.sum(axis=-1)
    missed, covariance, inner = missed_light(rings, fractions, flux / model.rms**2)
    return missed * flux, covariance * flux[:, :, None] * flux[:, None, :], inner * flux


def _nucleus_colour(model: ImageModel, pixels: _Pixels) -> tuple[Image, Image]:
    """Return how much brighter each band's residual makes the central point, and the variance of that."""
    points = Sources.points(pixels.sources.position, len(model.light))
    cutouts = Cutouts(np.arange(len(points)), points.position, pixels.cutouts.size)
    change = model.draw(points, cutouts) - pixels.profile
    weighted = change * pixels.weight
    information = _sum(weighted, change) - _ratio(
        _sum(weighted, pixels.profile) ** 2, _sum(pixels.profile, pixels.weight * pixels.profile)
    )
    prior = (_NUCLEUS_COLOUR * pixels.sources.flux) ** 2
    variance = prior / (1 + prior * information.clip(0))
    extended = 1 - point_fraction(pixels.sources.parameters, pixels.sources.kind)[:, None]
    return extended * variance * _sum(weighted, pixels.residual), extended**2 * variance


def _shear(model: ImageModel, pixels: _Pixels) -> tuple[Image, Image]:
    """Add the bands as suits each source's colour, deconvolve the sum and estimate its shear."""
    cutouts = pixels.cutouts
    modes = modes_within(cutouts.size, model.bandwidth)
    transfer = model.transfer(modes, cutouts.centres)
    squared = pixels.profile**2
    weight = _ratio(_sum(squared, pixels.weight), _sum(squared))[..., None]
    flux = pixels.sources.flux.clip(0) + 1e-3 * model.rms
    colour = (flux / flux.sum(axis=1, keepdims=True))[..., None]
    power = (weight * colour**2 * abs(transfer) ** 2).sum(axis=1).clip(1e-30)
    data = (weight * colour * transfer.conj() * modes.of(pixels.own + pixels.residual)).sum(axis=1) / power
    centres = Sources.points(cutouts.centres - cutouts.corners, 0)
    data *= transforms(centres.parameters, centres.kind, modes).conj()
    return estimate_shear(data, cutouts.size**2 / power, modes, model.bandwidth)


def _disputed_light(model: ImageModel, sources: Sources) -> Image:
    """Return the flux in each band that a galaxy shares with others, whose profiles alone divide it."""
    first, second, coupling = couplings(sources, model.fwhm)
    pairs, once = np.unique(np.sort([first, second], axis=0), axis=1, return_index=True)
    extended = sources.flux.clip(0) * (1 - point_fraction(sources.parameters, sources.kind))[:, None]
    shared = (coupling[once] * (pairs[0] != pairs[1]))[:, None] * extended[pairs].min(axis=0)
    disputed = np.zeros_like(extended)
    np.add.at(disputed, pairs, shared)
    return disputed


def _measure_batch(
    model: ImageModel, sources: Sources, estimates: Estimates, floor: Image, disputed: Image, cutouts: Cutouts
) -> tuple[Array, Measurements]:
    pixels = _Pixels.cut(model, sources, cutouts)
    estimates = estimates[cutouts.index]
    p_star = estimates.probability[:, Kind.STAR]
    mean, covariance = _mixture(estimates.probability, estimates.values, estimates.covariance)
    fit_error = _errors(covariance)[:, PARAMETERS:]
    # An uncertain profile scales the flux, so the expected flux is above the most probable one.
    flux = mean[:, PARAMETERS:]
    flux = flux * (1 + _profile_variance(estimates, model.rms) / 2)[:, None]
    structure = _structure(estimates, model.frame.psf_error * (model.fwhm / 2) ** 2)
    point, point_error = _point_flux(estimates)
    if flux.shape[1] > 1 and estimates.probability[:, Kind.NUCLEATED].any():
        change, variance = estimates.probability[:, Kind.NUCLEATED, None] * _nucleus_colour(model, pixels)
        point += change
        point_error = np.sqrt(point_error**2 + variance)

    distance = pixels.distance(model.fwhm)
    extended = 1 - p_star[:, None]
    missed, inner, unfitted, doubtful = np.zeros((4, *flux.shape))
    missed_covariance = np.zeros_like(covariance[:, PARAMETERS:, PARAMETERS:])
    bright = (pixels.sources.kind != Kind.STAR) & (model.strength(pixels.sources.flux) > _STRUCTURE_SNR)
    if bright.any():
        galaxies = pixels[bright]
        aperture = _aperture(model, galaxies, distance[bright])
        missed[bright], missed_covariance[bright], inner[bright] = _missed_light(
            model, galaxies, distance[bright], aperture
        )
        unfitted[bright], doubtful[bright] = _unfitted_structure(model, galaxies, aperture)
    missed *= extended
    inner *= extended
    missed_covariance *= extended[..., None]
    # The half-light radius follows the missed light along the profile's curve of growth.
    index = structure[:, 0, 1]
    growth = _ratio((missed / 2 - inner) @ (1 / model.rms), (flux - point) @ (1 / model.rms))
    half, moved = special.gammaincinv(2 * index, [np.full(len(index), 0.5), 0.5 + growth.clip(-0.3, 0.3)])
    structure[:, :, 0] *= ((moved / half) ** index)[:, None]
    flux = flux + missed

    # Where the profile fits badly, what it measures is less well defined than its noise says.
    misfit = pixels.misfit(distance < 4)
    rough = (1 - p_star) * misfit.clip(max=0.15)
    structure[:, 1, :3] = np.hypot(structure[:, 1, :3], _MISFIT_SHAPE * rough[:, None] * structure[:, 0, :3])
    covariance[:, POSITION, POSITION] += (_MISFIT_CENTRE * rough * structure[:, 0, 0])[
        :, None, None
    ] ** 2 * np.eye(2)
    shared = np.hypot(_MISFIT_FLUX * rough[:, None] * flux, _DIVISION_ERROR * disputed[cutouts.index])
    band_floor = floor.clip(max=_BAND_FLOOR)
    shared = np.hypot(shared, np.sqrt(floor**2 - band_floor**2) * flux)
    covariance[:, PARAMETERS:, PARAMETERS:] += shared[:, :, None] * shared[:, None, :] + missed_covariance

    signal, noise, neighbours = pixels.filtered(pixels.profile)
    weighted = pixels.profile * pixels.weight
    doubt = _NEIGHBOUR_ERROR * _ratio(neighbours, _sum(weighted, pixels.profile))
    variance = doubt**2 + (band_floor * flux) ** 2
    # What is within the flux's other errors is of no account, and may be noise.
    other_errors = np.sqrt(fit_error**2 + _errors(missed_covariance) ** 2 + doubt**2)
    irregularity = extended * _ratio(unfitted * (unfitted > other_errors), abs(flux))
    intruding = doubtful * irregularity
    # An arc that shows in one band has light in the others too.
    variance += (
        np.maximum(_LIGHT_PER_STRUCTURE * intruding, intruding.max(axis=1, keepdims=True)) * flux
    ) ** 2
    flux_covariance = covariance[:, PARAMETERS:, PARAMETERS:] + variance[..., None] * np.eye(len(floor))
    point_error = np.sqrt(point_error**2 + (p_star[:, None] * doubt) ** 2 + (floor * point) ** 2)
    # A galaxy with no sign of a nucleus may still hide one that is as faint as the noise.
    point_error = np.maximum(point_error, (p_star[:, None] <= 0.5) * model.point_noise)

    shear, shear_weight = _shear(model, pixels)
    is_star = p_star > _SURELY_STAR
    structure[is_star] = shear[is_star] = np.nan
    return cutouts.index, Measurements(
        position=mean[:, POSITION],
        position_covariance=covariance[:, POSITION, POSITION],
        flux=np.stack([flux, _errors(flux_covariance)], axis=1),
        flux_point=np.stack([point, point_error], axis=1),
        flux_covariance=flux_covariance,
        structure=structure,
        p_star=p_star,
        shear=shear,
        shear_weight=shear_weight * ~is_star,
        snr=_combined(_ratio(signal, noise)),
        blending=_ratio(neighbours, np.maximum(signal, LEAST_SNR * noise)).max(axis=1),
        misfit=misfit,
        irregularity=irregularity.max(axis=1),
        error_floor=np.broadcast_to(floor, flux.shape),
    )


def measure_sources(model: ImageModel, sources: Sources, estimates: Estimates, floor: Image) -> Measurements:
    """Measure sources that are part of the ``model``. ``floor`` is from `error_floors`."""
    measured = Measurements.blank(*sources.flux.shape)
    reach = np.maximum(model.reach(sources), _aperture_size(model, sources) * sources.radius)
    work = batches(sources.position, 2 * reach, SIZES, cost=len(model.light))
    measure = partial(_measure_batch, model, sources, estimates, floor, _disputed_light(model, sources))
    for index, found in in_threads(measure, work):
        measured[index] = found
    return measured
