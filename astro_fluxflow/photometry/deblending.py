"""Decide which peaks are sources of their own, before the fit and after it."""

import numpy as np
from scipy import sparse, spatial, special

from ..arrays.types import Array, Image
from .model import Sources
from .profiles import INDEX, Kind, half_light_ellipse, point_fraction, sersic_index
from .segments import Footprints, Labels

# In errors of a star's flux: what a peak must hold above the threshold, and above the saddle to a
# brighter peak, at least and however close.
_LEAST_ALONE = 1.5
_LEAST_BESIDE = 2.5
_ENOUGH_BESIDE = 12

# In pixels of a sharpened image, 0.131" each: a star's core, and the least offset of a galaxy under it.
_CORE = 3.5
_LEAST_OFFSET = 3.0
# Up to this many peaks, linked by steps of these many pixels, may share a galaxy.
_MOST_IN_CLUSTER = 4
_CLUSTER = 14
# A sharpened star has this fraction of its core's light outside the core, or less.
_STAR_WINGS = 0.08
# In errors of a star's flux: the least light of a hidden galaxy, and of the star that hides it.
_LEAST_HIDDEN = 10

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
# A point, or a galaxy, that has this fraction of the flux of the galaxy under it is no knot.
_BRIGHTEST_KNOT = np.array([0.07, 0.5])


def _borders(found: Footprints, labels: Labels, image: Image) -> tuple[Array, Array, Image]:
    """List each pair of touching pixels of two segments, both ways round, with the lower value."""
    pairs = []
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        rows = (found.rows + down).clip(max=labels.shape[0] - 1)
        columns = (found.columns + across).clip(0, labels.shape[1] - 1)
        other = labels[rows, columns] - 1
        at = np.flatnonzero((other >= 0) & (other != found.owner))
        level = np.minimum(image[found.rows[at], found.columns[at]], image[rows[at], columns[at]])
        pairs += [(found.owner[at], other[at], level), (other[at], found.owner[at], level)]
    first, second, levels = map(np.concatenate, zip(*pairs, strict=True))
    return first, second, levels


def _peaks(found: Footprints, values: Image) -> tuple[Image, Image]:
    """Return each segment's highest value and its (y, x)."""
    peak = np.zeros(found.count, values.dtype)
    np.maximum.at(peak, found.owner, values)
    top = values == peak[found.owner]
    summit = np.zeros((found.count, 2))
    summit[found.owner[top]] = np.transpose([found.rows[top], found.columns[top]])
    return peak, summit


def merge_peaks(
    found: Footprints,
    labels: Labels,
    image: Image,
    threshold: float,
    depth: float,
    error: float,
    close: float,
) -> Footprints:
    """Merge peaks that are weak or whose saddle is above ``depth`` of them. Drop weak, lone ones.

    ``error`` is that of a star's flux. Within ``close`` pixels, only a fourth moment tells two sources
    from one long one, so the weaker must be brighter by the fourth power of their closeness.
    """
    first, second, levels = _borders(found, labels, image)
    values = found.values(image)
    while True:
        peak, summit = _peaks(found, values)
        uphill = np.flatnonzero(peak[second] > peak[first])
        uphill = uphill[np.argsort(levels[uphill])]
        saddle = np.full(found.count, threshold)
        saddle[first[uphill]] = levels[uphill]
        parent = np.arange(found.count)
        parent[first[uphill]] = second[uphill]
        held = found.total((values - saddle[found.owner]).clip(0)) / error
        beside = parent != np.arange(found.count)
        closeness = close / np.hypot(*(summit - summit[parent]).T).clip(1)
        least = (_LEAST_BESIDE * closeness**4).clip(_LEAST_BESIDE, _ENOUGH_BESIDE)
        merging = np.flatnonzero(beside & ((held < least) | (saddle > depth * peak)))
        if not len(merging):
            weak = held < _LEAST_ALONE
            return found.reassigned(np.where(weak, -1, np.cumsum(~weak) - 1))
        group = _linked(found.count, merging, parent[merging])
        found = found.reassigned(group)
        first = group[first]
        second = group[second]


def _linked(count: int, first: Array, second: Array) -> Array:
    """Label the sets that links between ``first`` and ``second`` make of ``count`` things."""
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def split_hidden_hosts(found: Footprints, image: Image, error: float) -> Footprints:
    """Give the light around a sharp peak, or a few close ones, its own segment if it is centred elsewhere.

    A galaxy beside a star, or among a quasar's images, has a lower peak or none and was merged into them.
    """
    values = found.values(image)
    peak, summit = _peaks(found, values)
    distance = np.hypot(found.rows - summit[found.owner, 0], found.columns - summit[found.owner, 1])
    in_core = distance < _CORE
    rim = abs(distance - _CORE) < 0.5
    core = found.total(values * in_core)
    sharp = np.flatnonzero(
        (peak * found.total(rim) > 3 * found.total(values * rim)) & (core > _LEAST_HIDDEN * error)
    )
    tree = spatial.KDTree(summit[sharp])
    cluster = np.full(found.count, -1)
    cluster[sharp] = _linked(len(sharp), *tree.query_pairs(_CLUSTER, output_type="ndarray").T)

    clusters = found.reassigned(cluster)
    outside = (values * ~in_core)[cluster[found.owner] >= 0]
    rest = clusters.total(outside) - _STAR_WINGS * np.bincount(cluster[sharp], core[sharp])
    centre, covariance = clusters.moments(outside)
    # A nucleus may be a little off the centre of a large, lopsided galaxy.
    least_offset = np.maximum(_LEAST_OFFSET, 0.25 * np.sqrt(np.trace(covariance, axis1=1, axis2=2)))
    hiding = (rest > _LEAST_HIDDEN * error) & (tree.query(centre)[0] > least_offset)
    hiding &= np.bincount(cluster[sharp]) <= _MOST_IN_CLUSTER

    host = np.append(np.where(hiding, found.count + np.cumsum(hiding) - 1, -1), -1)[cluster][found.owner]
    owner = np.where((host >= 0) & ~in_core, host, found.owner).astype(np.int32)
    return Footprints(found.rows, found.columns, owner, found.count + int(hiding.sum()))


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


def find_hosts(sources: Sources, strength: Image, fwhm: float) -> tuple[Array, Image]:
    """Find the brighter galaxy that gives most light at each source, and the source's contrast with it.

    A source on no galaxy is its own host, at an infinite contrast. ``strength`` is the flux.
    """
    position = sources.position
    near = spatial.KDTree(position).query_ball_point(position, 6 * sources.radius)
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
    return host, strength / area / beneath


def find_parents(sources: Sources, strength: Image, roughness: Image, fwhm: float) -> Array:
    """Index the source that each is a part of: the galaxy of a bulge, an arm or a knot, or else itself."""
    host, contrast = find_hosts(sources, strength, fwhm)
    is_extended = (sources.kind != Kind.STAR).astype(int)
    may_be_knot = contrast < _LEAST_CONTRAST[is_extended, 1]
    may_be_knot &= strength < _BRIGHTEST_KNOT[is_extended] * strength[host]
    is_disc = sersic_index(sources.parameters[:, INDEX]) < _DISC_INDEX
    is_clumpy = (roughness > _ROUGH) | (is_disc & (np.bincount(host, may_be_knot, len(sources)) > 1))
    is_knot = may_be_knot & (is_clumpy[host] | (contrast < _LEAST_CONTRAST[is_extended, 0]))
    offset = np.linalg.norm(sources.position - sources.position[host], axis=1)
    is_central = offset < _CENTRAL[is_extended] * sources.radius[host]
    parent = np.where(is_knot | is_central, host, np.arange(len(sources)))

    pairs = spatial.KDTree(sources.position).query_pairs(_COINCIDENT * fwhm, output_type="ndarray")
    fainter, brighter = np.take_along_axis(pairs, np.argsort(strength[pairs], axis=1), axis=1).T
    parent[fainter] = brighter
    while (parent[parent] != parent).any():
        parent = parent[parent]
    return parent
