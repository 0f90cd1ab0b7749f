"""Correct a fitted profile's curve of growth by the light that it leaves in elliptical rings.

A fit follows a galaxy's bright middle, so the profile of a disc with a bulge has wings that the disc
lacks. The logarithm of the true light over the profile's is taken to be a smooth function of radius. How
much it may bend is learnt from the rings: a profile that fits the bright ones is trusted in the faint ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ..arrays.types import Array, Image

# The rings are equal steps of the square root of the radius, so that this many lie within the half-light
# radius. The last has no outer edge.
_INNER_RINGS = 3
_RINGS = 11
_RADII = ((np.arange(_RINGS) + 1.5) / (_INNER_RINGS + 1)) ** 2
# The RMS error of a profile at its half-light radius is any one of these: from a true Sersic profile's to
# that of a wide disc around a small bulge.
_BENDS = np.array([0.003, 0.015, 0.06, 0.25])
# A band departs from the others by this fraction of that, as when a red bulge lies in a blue disc.
_COLOUR_BEND = 0.6
# In units of a bend: what a single ring may depart from its neighbours by, as an arm or a ring of stars does.
_RIPPLE = 0.15
# The part of the sky's error that differs from ring to ring.
_UNEVEN_SKY = 0.3
# More steps of the Gauss-Newton search change no simulated flux by a tenth of its error.
_STEPS = 4


def _unit_prior() -> Image:
    """Return the covariance between rings of a function whose slope is a random walk in radius."""
    inner = np.minimum.outer(_RADII, _RADII)
    outer = np.maximum.outer(_RADII, _RADII)
    return inner**2 * (3 * outer - inner) / 2 + _RIPPLE**2 * np.eye(_RINGS)


_PRIORS = _BENDS[:, None, None] ** 2 * _unit_prior()


@dataclass(frozen=True)
class Rings:
    """Weighted sums over each ring, which is the last axis.

    They are of the source's ``model``, the ``residual``, its ``variance``, and the error of the ``sky``.
    """

    model: Image
    residual: Image
    variance: Image
    sky: Image


def ring_of(squared_radius: Image) -> Array:
    """Label (source, 1, y, x) pixels by source and ring, from their squared distance in half-light radii."""
    ring = (np.sqrt(np.sqrt(squared_radius)) * (_INNER_RINGS + 1) - 1).clip(0, _RINGS - 1).astype(np.intp)
    return ring + _RINGS * np.arange(len(ring))[:, None, None, None]


def ring_sums(labels: Array, values: Image) -> Image:
    """Sum (source, band, y, x) values as (source, band, ring), by the ``labels`` of `ring_of`."""
    sums = [np.bincount(labels.ravel(), band.ravel(), _RINGS * len(labels)) for band in values.swapaxes(0, 1)]
    return np.array(sums, float).reshape(len(sums), -1, _RINGS).swapaxes(0, 1)


def _excess(bend: Image) -> tuple[Image, Image]:
    """Return the fractional excess of light and its derivative. It falls to -1, and rises only linearly."""
    slope = np.exp(bend.clip(max=0))
    return slope - 1 + bend.clip(0), slope


def _posterior(rings: Rings, fractions: Image, priors: Image, steps: int) -> tuple[Image, Image]:
    """Return what each ring adds, as a fraction of the profile's flux, and the variance of their sum.

    ``fractions`` are the parts of the profile's flux that lie in each ring, seen or not.
    """
    model, residual, variance, sky = (each[..., None, :] for each in vars(rings).values())
    # A ring without data has no variance either.
    alone = variance + (_UNEVEN_SKY * sky) ** 2 + (variance == 0)
    noise = sky[..., None] * sky[..., None, :] + alone[..., None] * np.eye(_RINGS)
    bend = np.zeros((len(_BENDS), _RINGS))
    for _ in range(steps):
        excess, slope = _excess(bend)
        response = model * slope
        shared = response[..., None] * priors
        covariance = noise + shared * response[..., None, :]
        data = residual - model * excess + response * bend
        pull = np.linalg.solve(covariance, data[..., None])
        bend = (shared.mT @ pull)[..., 0]
    evidence = -(data * pull[..., 0]).sum(axis=-1) - np.linalg.slogdet(covariance)[1]
    probability = special.softmax(evidence / 2, axis=-1)

    excess, slope = _excess(bend)
    added = fractions[..., None, :] * excess
    gradient = (fractions[..., None, :] * slope)[..., None]
    seen = shared @ gradient
    spread = (gradient.mT @ priors @ gradient - seen.mT @ np.linalg.solve(covariance, seen))[..., 0, 0]
    mean = (probability[..., None] * added).sum(axis=-2)
    spread += (added.sum(axis=-1) - mean.sum(axis=-1, keepdims=True)) ** 2
    return mean, (probability * spread).sum(axis=-1).clip(0)


def missed_light(rings: Rings, fractions: Image, band_weights: Image) -> tuple[Image, Image, Image]:
    """Return the light that profiles miss, its covariance between bands, and its inner part.

    That part lies within the half-light radius. All are in units of each band's fitted flux.
    ``rings`` and ``fractions`` are (source, band, ring).
    The bands are added with ``band_weights`` and corrected alike, so that a faint band keeps its colour.
    Each is then corrected for how it differs from their sum.
    """
    bands = band_weights.shape[1]
    weights = band_weights[:, None]
    together = Rings(
        weights @ rings.model, weights @ rings.residual, weights**2 @ rings.variance, weights @ rings.sky
    )
    added, variance = _posterior(together, fractions.mean(axis=1, keepdims=True), _PRIORS, _STEPS)
    covariance = variance[..., None] * np.ones((bands, bands))
    if bands > 1:
        common = together.residual / np.where(together.model > 0, together.model, np.inf)
        apart = Rings(rings.model, rings.residual - common * rings.model, rings.variance, rings.sky)
        fractions = fractions + added
        own, variance = _posterior(apart, fractions, _COLOUR_BEND**2 * _PRIORS, 1)
        added = added + own
        covariance += variance[..., None] * np.eye(bands)
    return added.sum(axis=-1), covariance, added[..., :_INNER_RINGS].sum(axis=-1)
