"""Pick the stars among round, isolated peaks: the narrow edge of the sizes, however the seeing varies."""

import numpy as np
from scipy import spatial

from ..arrays.types import Array, Image, Mask
from .peaks import Peaks

# How many peaks make a neighbourhood, which is then nearly sure to hold a star.
_NEIGHBOURHOOD = 30
# So many galaxies side by side hardly ever share one size.
_FEWEST_AGREEING = 4
# In log width. A group wider than its neighbours by more is likelier to be galaxies than a patch of seeing,
# unless it lies apart from them and each side has so many peaks.
_GREATEST_STEP = 0.25
_FEWEST_APART = 8


def nearest(positions: Image, points: Image, count: int) -> Array:
    """Index the ``count`` positions nearest each point, nearest first."""
    return spatial.KDTree(positions).query(points, list(range(1, min(count, len(positions)) + 1)))[1]


def _local_size(positions: Image, size: Image, error: Image, points: Image) -> Image:
    """Predict the stars' log width at each point from a plane through those nearest it."""
    near = nearest(positions, points, 12)
    offsets = positions[near] - points[:, None]
    offsets /= abs(offsets).max(axis=(1, 2), keepdims=True) + 1
    design = np.concatenate([np.ones_like(offsets[..., :1]), offsets], axis=-1)
    size = size[near]
    error = np.hypot(error[near], 0.01)
    # A few stars cannot tell a gradient from a galaxy among them.
    ridge = np.diag([0, 1, 1]) * (30 if len(positions) >= 12 else 1e9)
    weight = error**-2.0
    for _ in range(4):
        weighted = design.transpose(0, 2, 1) * weight[:, None]
        plane = np.linalg.solve(weighted @ design + ridge, weighted @ size[..., None])
        weight = 1 / (error**2 + (size - (design @ plane)[..., 0]) ** 2)
    return plane[:, 0, 0]


def _in_agreement(size: Image, error: Image, near: Array, bound: Image) -> Mask:
    """Find peaks on the narrow edge of any neighbourhood where several share that width closely.

    A star beside a step in the seeing is on that edge in some neighbourhood, if not in its own.
    """
    edge = (size[near] < bound[:, None] + 0.01) & (error[near] < 0.03)
    level = np.ma.median(np.ma.array(size[near], mask=~edge), axis=1, keepdims=True).filled(np.inf)
    matching = abs(size[near] - level) < 0.015 + error[near]
    agreed = np.zeros(len(size), bool)
    agreed[near[matching & ((matching & edge).sum(axis=1, keepdims=True) >= _FEWEST_AGREEING)]] = True
    return agreed


def _lie_apart(wide: Image, narrow: Image) -> bool:
    """Say whether many positions have none of many ``narrow`` ones among them, as galaxies would have."""
    if min(len(wide), len(narrow)) < _FEWEST_APART:
        return False
    # Qhull's option QJ copes with positions on one line.
    return bool((spatial.Delaunay(wide, qhull_options="QJ").find_simplex(narrow) < 0).all())


def _in_company(peaks: Peaks) -> Mask:
    """Find precise peaks that share a width and a shape with several others, nearer than any narrower one.

    They are the stars of a patch of worse seeing, even one too small to fill a neighbourhood.
    """
    near = nearest(peaks.position, peaks.position, _NEIGHBOURHOOD)
    excess = np.log(peaks.width[near] / peaks.width[:, None])
    error = np.hypot(peaks.width_error[near], peaks.width_error[:, None])
    unlike = np.linalg.norm(peaks.shape[near] - peaks.shape[:, None], axis=-1)
    alike = (abs(excess) < 0.015 + error) & (unlike < 0.025 + 2 * error)
    alike &= peaks.precise[near] & peaks.precise[:, None]
    narrower = excess < -0.03 - 2 * error
    for index in np.flatnonzero((excess + 2 * error).min(axis=1) <= -_GREATEST_STEP):
        around = peaks.position[near[index]]
        alike[index] &= _lie_apart(around[alike[index]], around[narrower[index]])
    alike &= np.cumsum(narrower, axis=1) == 0
    company = np.zeros(len(peaks), bool)
    company[near[alike & (alike.sum(axis=1, keepdims=True) >= _FEWEST_AGREEING)]] = True
    return company


def stellar_locus(peaks: Peaks) -> Mask:
    """Say which of many starlike peaks are stars."""
    positions = peaks.position
    size = np.log(peaks.width)
    error = peaks.width_error
    near = nearest(positions, positions, _NEIGHBOURHOOD)
    # Nothing is narrower than a star, so the locus is the least upper bound on a width nearby.
    # Where there are plenty of peaks, the very narrowest may be an artefact.
    bound = np.sort((size + 2 * error)[near], axis=1)[:, int(len(size) >= 2 * _NEIGHBOURHOOD)]
    agreed = _in_agreement(size, error, near, bound) | _in_company(peaks)
    loosest = bound[near].max(axis=1)
    if len(size) >= 12:
        # Where nearly every peak is a star, they show a gradient too steep for that bound.
        excess = size - _local_size(positions, size, error, positions)
        tight = (abs(excess) < 0.02) & (error < 0.02)
        if tight.mean() > 0.85 and np.mean(excess < -0.06 - 3 * error) < 0.03:
            return tight | agreed
    is_star = agreed | (size < bound + 0.04)
    for _ in range(4):
        excess = size - _local_size(positions[is_star], size[is_star], error[is_star], positions)
        matching = (excess < 0.03 + error) & (excess > -0.06 - 3 * error) & (size < loosest + 0.08)
        is_star = agreed | matching if matching.any() else is_star
    return is_star
