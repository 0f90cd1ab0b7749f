"""Decide which fitted sources are only parts of a galaxy: its bulge, arms or knots."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy import ndimage, spatial, special

from ..arrays.mesh import Mesh, cell_counts, cell_quantiles
from ..arrays.types import Array, Image, Mask
from .model import ImageModel, Sources
from .profiles import INDEX, POSITION, Kind, half_light_ellipse, point_fraction, sersic_index

# Sources are one if they end up closer than this many FWHM, or than this fraction of the brighter one's
# half-light radius. The fractions are for a point, which is then its nucleus, and for a bulge.
_COINCIDENT = 0.25
_CENTRAL = np.array([0.1, 0.3])
# A peak must be this many times as bright as the galaxy under it to be a source of its own. The first
# row is for a point and the second for a galaxy. The first column is on a smooth galaxy, and the
# second on one with arms or knots.
_LEAST_CONTRAST = np.array([[0.1, 3.0], [0.6, 4.0]])
# A galaxy has arms or knots if its residual is this rough, or if it is a disc with several peaks on it.
_ROUGH = 0.06
_DISC_INDEX = 2.5
# In FWHM: a source of a larger radius than this is surely no star.
_DIFFUSE = 0.4
# In half-light radii: how far out a galaxy may have parts.
_HOST_REACH = 8
# A point, or a galaxy, that has this fraction of the flux of the galaxy under it is no knot.
_BRIGHTEST_KNOT = np.array([0.07, 0.5])
# A guest has under this fraction of its host's flux. The host's radius is over this many FWHM, so that
# its light is smooth on the guest's scale.
_BRIGHTEST_GUEST = 0.05
_LARGE_HOST = 2.0
# In FWHM: nearer its centre than this, a host is not smooth, and is fitted together with a source on it.
_HOST_CORE = 4.0
# A guest is smaller than the seeing, or than this fraction of its host's radius.
_LARGEST_GUEST = 0.12
# A compact guest with under this fraction of a galaxy's flux takes nothing from it by having its own row.
# It is no knot if it is this many times as bright as the light under it.
_BRIGHTEST_SPECK = 0.003
_SPECK_CONTRAST = 1.0
# A source's share of its host's flux differs between two bands by this factor, 1.5 mag, if it is a lensed
# arc. A spiral's knots are up to about 1 mag bluer than it is in g - z.
_OTHER_COLOUR = 4.0
# The fraction of a host's flux that its misfit may give to a source on it, or take.
_HOST_MISFIT = 0.005
# The PSF leaves out no more than this fraction of a star's flux.
_BRIGHTEST_HALO = 0.1
# In the units of `find_hosts`: a host's light matters above about a tenth of a pixel's noise.
_FAINTEST_HALO = 0.01
# In FWHM: the side of the cells, of which a guest fills under half of nine, and where its light ends.
_HALO_CELL = 1.7
_CLEAR_OF_SOURCE = 1.8
# Between these half-light radii the flattest Sersic profile falls by over half, and a plateau by under this.
_PLATEAU_RADII = (0.25, 1.2)
_PLATEAU_FALL = 0.25


def _surface_brightness(sources: Sources, offset: Image, fwhm: float) -> Image:
    """Approximate the observed brightness of galaxies of unit flux at (y, x) offsets from their centres."""
    blur = (0.55 * fwhm) ** 2
    ellipse = half_light_ellipse(sources.parameters) + blur * np.eye(2)
    squared = (offset[:, None] @ np.linalg.solve(ellipse, offset[..., None]))[:, 0, 0]
    area = np.sqrt(np.linalg.det(ellipse))
    index = sersic_index(sources.parameters[:, INDEX])
    slope = special.gammaincinv(2 * index, 0.5)
    peak = slope ** (2 * index) / (2 * np.pi * index * special.gamma(2 * index) * area)
    extended = 1 - point_fraction(sources.parameters, sources.kind)
    return extended * peak * np.exp(-slope * (squared + 0.3 * blur / area) ** (0.5 / index))


def find_hosts(sources: Sources, strength: Image, fwhm: float) -> tuple[Array, Image, Image]:
    """Find the brighter galaxy that gives most light at each source, or else the source itself.

    Also return the source's peak brightness, and that of the galaxies there. ``strength`` is the flux.
    """
    position = sources.position
    near = spatial.KDTree(position).query_ball_point(position, _HOST_REACH * sources.radius)
    galaxy = np.repeat(np.arange(len(sources)), [len(each) for each in near])
    guest = np.concatenate([[], *near]).astype(int)
    brighter = strength[galaxy] > strength[guest]
    galaxy = galaxy[brighter]
    guest = guest[brighter]
    light = strength[galaxy] * _surface_brightness(sources[galaxy], position[guest] - position[galaxy], fwhm)
    order = np.argsort(light)
    host = np.arange(len(sources))
    host[guest[order]] = galaxy[order]
    beneath = np.full(len(sources), 1e-30)
    np.add.at(beneath, guest, light)
    own = half_light_ellipse(sources.parameters) * (sources.kind != Kind.STAR)[:, None, None]
    # A Gaussian of this half-light ellipse has about the peak of the observed source.
    area = np.pi / np.log(2) * np.sqrt(np.linalg.det(0.7 * own + (0.57 * fwhm) ** 2 * np.eye(2)))
    return host, strength / area, beneath


def _roots(parent: Array) -> Array:
    """Follow each index to one that is its own ``parent``."""
    while (parent[parent] != parent).any():
        parent = parent[parent]
    return parent


def _level_on(model: ImageModel, centre: Image, axes: Image, quantile: float) -> Image:
    """Return a quantile of the light on the ellipses into which ``axes`` turn a unit circle."""
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    ring = centre[..., None] + axes @ np.array([np.sin(angles), np.cos(angles)])
    last = np.subtract(model.light.shape[1:], 1)[:, None]
    rows, columns = np.rint(ring).clip(0, last).astype(int).swapaxes(0, 1)
    return model.strength(np.quantile(model.light[:, rows, columns], quantile, axis=-1).T)


def _ring_level(model: ImageModel, sources: Sources, host: Array) -> Image:
    """Return the light that most of the ellipse around each source's host has, where it passes the source."""
    centre = sources.position[host]
    root = np.linalg.cholesky(half_light_ellipse(sources.parameters[host]))
    radius = np.linalg.norm(np.linalg.solve(root, (sources.position - centre)[..., None]), axis=1)
    return _level_on(model, centre, radius[..., None] * root, 0.3)


def _level_around(model: ImageModel, sources: Sources) -> Image:
    """Return the median light on a circle just outside each source."""
    radius = _CLEAR_OF_SOURCE * model.fwhm + 2 * sources.radius
    return _level_on(model, sources.position, radius[:, None, None] * np.eye(2), 0.5)


def is_plateau(model: ImageModel, sources: Sources) -> Mask:
    """Say which large sources are as bright outside as at their centres, like a raised patch of sky."""
    large = np.flatnonzero(sources.radius > _LARGE_HOST * model.fwhm)
    axes = np.linalg.cholesky(half_light_ellipse(sources.parameters[large]))
    inner, outer = (_level_on(model, sources.position[large], size * axes, 0.5) for size in _PLATEAU_RADII)
    return np.isin(np.arange(len(sources)), large[abs(inner - outer) < _PLATEAU_FALL * inner])


def is_swollen(model: ImageModel, sources: Sources) -> Mask:
    """Say which sources have left their peaks and outgrown their segments in a saturated star's halo."""
    strength = model.strength(sources.flux)
    stars = np.flatnonzero(model.is_saturated(sources.position))
    has_moved = (abs(sources.parameters - sources.mean) > 2 * sources.width)[:, POSITION].any(axis=1)
    large = np.flatnonzero(has_moved & (sources.radius > sources.largest))
    distance = spatial.distance.cdist(sources.position[large], sources.position[stars])
    outshone = strength[large, None] < _BRIGHTEST_HALO * strength[stars]
    in_halo = (outshone & (distance < model.reach(sources)[large, None])).any(axis=1)
    return np.isin(np.arange(len(sources)), large[in_halo])


def find_guests(model: ImageModel, sources: Sources) -> tuple[Array, Array]:
    """Index the small, faint sources that lie in the fitted light of a large galaxy, and their hosts."""
    strength = model.strength(sources.flux)
    host, _, beneath = find_hosts(sources, strength, model.fwhm)
    is_guest = (sources.radius[host] > _LARGE_HOST * model.fwhm) & (beneath > _FAINTEST_HALO)
    is_guest &= sources.radius < np.maximum(model.fwhm, _LARGEST_GUEST * sources.radius[host])
    # The host may be only an arm of the galaxy.
    is_guest &= strength < _BRIGHTEST_GUEST * strength[_roots(host)]
    is_guest &= np.linalg.norm(sources.position - sources.position[host], axis=1) > _HOST_CORE * model.fwhm
    return np.flatnonzero(is_guest), host[is_guest]


@contextmanager
def following_hosts(model: ImageModel, positions: Image, hosts: Array) -> Iterator[None]:
    """Add the smooth part of the residual around guests at ``positions`` to the model, for a while.

    A Sersic profile may put more light outside a real galaxy than a faint source there has.
    """
    cell = round(_HALO_CELL * model.fwhm)
    added = []
    for host in np.unique(hosts):
        guests = positions[hosts == host]
        low = (guests.min(axis=0) - 4 * cell).clip(0).astype(int) // cell * cell
        high = (guests.max(axis=0) // cell + 5).clip(1).astype(int) * cell
        window = tuple(map(slice, low, high))
        for light, weight, image in zip(model.light, model.weight, model.model, strict=True):
            residual = np.where(weight[window] > 0, light[window] - image[window], np.nan)
            if np.isfinite(residual).any():
                medians = cell_quantiles(residual, cell_counts(residual.shape, cell), 0.5)
                misfit = Mesh(ndimage.median_filter(medians, 3, mode="nearest"), residual.shape).full()
                image[window] += misfit
                added.append((image[window], misfit))
    yield
    for image, misfit in added:
        image -= misfit


def _has_other_colour(model: ImageModel, sources: Sources, host: Array) -> Mask:
    """Say which sources surely differ from their hosts in colour by more than a galaxy's parts do."""
    flux = sources.flux
    # An extended source is measured under more noise than a star is.
    noise = np.hypot(1, 2 * sources.radius / model.fwhm)[:, None] * model.point_noise
    doubt = 2 * noise + _HOST_MISFIT * abs(flux[host])
    most = ((flux - doubt) / (flux[host].clip(0) + 2 * noise[host])).max(axis=1)
    least = ((flux.clip(0) + doubt) / (flux[host] - 2 * noise[host]).clip(1e-30)).min(axis=1)
    return (most > _OTHER_COLOUR * least) & ~model.is_saturated(sources.position[host])


def find_parents(model: ImageModel, sources: Sources, roughness: Image) -> Array:
    """Index the source that each is a part of: the galaxy of a bulge, an arm or a knot, or else itself."""
    fwhm = model.fwhm
    strength = model.strength(sources.flux)
    host, peak, beneath = find_hosts(sources, strength, fwhm)
    # A ring is no part of a Sersic profile, and has been fitted as many sources.
    ring = _ring_level(model, sources, host) * (host != np.arange(len(sources)))
    on_ring = ring > 2 * beneath
    # Nor does a profile end where a real disc does.
    guests, _ = find_guests(model, sources)
    beneath[guests] = _level_around(model, sources[guests]).clip(1e-30, beneath[guests])
    contrast = peak / np.maximum(beneath, ring)

    is_extended = (sources.kind != Kind.STAR).astype(int)
    may_be_knot = contrast < _LEAST_CONTRAST[is_extended, 1]
    may_be_knot &= strength < _BRIGHTEST_KNOT[is_extended] * strength[host]
    is_speck = (sources.radius < fwhm) & (strength < _BRIGHTEST_SPECK * strength[_roots(host)])
    is_speck &= (contrast > _SPECK_CONTRAST) & np.isin(np.arange(len(sources)), guests)
    is_foreign = is_speck | _has_other_colour(model, sources, host)
    may_be_knot &= ~is_foreign
    is_disc = sersic_index(sources.parameters[:, INDEX]) < _DISC_INDEX
    is_clumpy = (roughness > _ROUGH) | (is_disc & (np.bincount(host, may_be_knot, len(sources)) > 1))
    is_clumpy |= np.bincount(host, may_be_knot & on_ring & is_extended, len(sources)) > 1
    is_knot = may_be_knot & (is_clumpy[host] | (contrast < _LEAST_CONTRAST[is_extended, 0]))
    offset = np.linalg.norm(sources.position - sources.position[host], axis=1)
    is_central = offset < _CENTRAL[is_extended] * sources.radius[host]
    # A lopsided or clumpy galaxy may have been fitted as two that overlap, of any ratio of fluxes.
    is_diffuse = (sources.radius > _DIFFUSE * fwhm) & (contrast < _LEAST_CONTRAST[1, 1])
    is_central |= is_diffuse & ~is_foreign & (offset < np.maximum(sources.radius, sources.radius[host]))
    parent = np.where(is_knot | is_central, host, np.arange(len(sources)))

    pairs = spatial.KDTree(sources.position).query_pairs(_COINCIDENT * fwhm, output_type="ndarray")
    fainter, brighter = np.take_along_axis(pairs, np.argsort(strength[pairs], axis=1), axis=1).T
    parent[fainter] = brighter
    return _roots(parent)
