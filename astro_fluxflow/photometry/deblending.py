"""Decide which fitted sources are only parts of a galaxy: its bulge, arms or knots."""

import numpy as np
from scipy import spatial, special

from ..arrays.types import Array, Image
from .model import ImageModel, Sources
from .profiles import INDEX, Kind, half_light_ellipse, point_fraction, sersic_index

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


def _ring_level(model: ImageModel, sources: Sources, host: Array) -> Image:
    """Return the light that most of the ellipse around each source's host has, where it passes the source."""
    centre = sources.position[host]
    root = np.linalg.cholesky(half_light_ellipse(sources.parameters[host]))
    radius = np.linalg.norm(np.linalg.solve(root, (sources.position - centre)[..., None]), axis=1)
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    ring = centre[..., None] + radius[..., None] * root @ np.array([np.sin(angles), np.cos(angles)])
    last = np.subtract(model.light.shape[1:], 1)[:, None]
    rows, columns = np.rint(ring).clip(0, last).astype(int).swapaxes(0, 1)
    return model.strength(np.quantile(model.light[:, rows, columns], 0.3, axis=-1).T)


def find_parents(model: ImageModel, sources: Sources, roughness: Image) -> Array:
    """Index the source that each is a part of: the galaxy of a bulge, an arm or a knot, or else itself."""
    fwhm = model.fwhm
    strength = model.strength(sources.flux)
    host, peak, beneath = find_hosts(sources, strength, fwhm)
    # A ring is no part of a Sersic profile, and has been fitted as many sources.
    ring = _ring_level(model, sources, host) * (host != np.arange(len(sources)))
    on_ring = ring > 2 * beneath
    contrast = peak / np.maximum(beneath, ring)

    is_extended = (sources.kind != Kind.STAR).astype(int)
    may_be_knot = contrast < _LEAST_CONTRAST[is_extended, 1]
    may_be_knot &= strength < _BRIGHTEST_KNOT[is_extended] * strength[host]
    is_disc = sersic_index(sources.parameters[:, INDEX]) < _DISC_INDEX
    is_clumpy = (roughness > _ROUGH) | (is_disc & (np.bincount(host, may_be_knot, len(sources)) > 1))
    is_clumpy |= np.bincount(host, may_be_knot & on_ring & is_extended, len(sources)) > 1
    is_knot = may_be_knot & (is_clumpy[host] | (contrast < _LEAST_CONTRAST[is_extended, 0]))
    offset = np.linalg.norm(sources.position - sources.position[host], axis=1)
    is_central = offset < _CENTRAL[is_extended] * sources.radius[host]
    # A lopsided or clumpy galaxy may have been fitted as two that overlap, of any ratio of fluxes.
    is_diffuse = (sources.radius > _DIFFUSE * fwhm) & (contrast < _LEAST_CONTRAST[1, 1])
    is_central |= is_diffuse & (offset < np.maximum(sources.radius, sources.radius[host]))
    parent = np.where(is_knot | is_central, host, np.arange(len(sources)))

    pairs = spatial.KDTree(sources.position).query_pairs(_COINCIDENT * fwhm, output_type="ndarray")
    fainter, brighter = np.take_along_axis(pairs, np.argsort(strength[pairs], axis=1), axis=1).T
    parent[fainter] = brighter
    while (parent[parent] != parent).any():
        parent = parent[parent]
    return parent
