"""Weigh the evidence that the peaks of a small field are stars, where too few form a locus.

Each seeing and PSF shape on a grid is a hypothesis. Under it a peak is a star, which has that width and
shape; or a galaxy, which is wider and has a shape of its own; or, seldom, an artefact. So peaks that agree
support a hypothesis, a narrower peak tells against it, and one round peak alone proves little.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ..arrays.types import Image
from ..optics.psf import SURVEY_PIXEL
from .peaks import Peaks

# The hypotheses: the logarithm of the FWHM in pixels, and each component of `Peaks.shape`.
_LOG_WIDTHS = np.arange(np.log(0.45 / SURVEY_PIXEL), np.log(2.8 / SURVEY_PIXEL), 0.02)
_SHAPES = np.linspace(-0.28, 0.28, 17)
# The scatter of a component of shape: among most coadds' PSFs, and among the quarter that are trailed.
_STEADY_SHAPES = 0.04
_TRAILED_SHAPES = 0.12
_TRAILED = 0.25
# The real stars of one cutout differ by this much in log width and in shape, beyond their noise.
_STAR_WIDTHS = 0.02
_STAR_SHAPES = 0.02
# `Peaks.wings` of real stars in DECam, BASS and MegaCam coadds, and its scatter.
_STAR_WINGS = 0.027
_STAR_WINGS_SCATTER = 0.007
# One star in ten is far off in width or in wings: it has a neighbour, or the seeing has a step.
_ODD_STARS = 0.1

# The rest is measured on sky simulated with the counts and sizes of COSMOS. At each S/N: the fraction of
# peaks that are stars, the median FWHM in arcsec that a galaxy adds in quadrature to the seeing, and its
# wings.
_LOG_SNR = np.log([10, 20, 70, 200, 600, 2000])
_STAR_FRACTION = (0.06, 0.06, 0.12, 0.3, 0.7, 0.97)
_GALAXY_SIZE = (0.7, 0.95, 1.05, 1.1, 1.2, 1.3)
_GALAXY_WINGS = (0.025, 0.025, 0.027, 0.038, 0.048, 0.06)
# The scatter of galaxies' wings, and of a component of their own shapes.
_GALAXY_WINGS_SCATTER = 0.02
_GALAXY_SHAPES = 0.28
# Sizes in units of the median, and how common each is. The smallest are galaxies with a bright nucleus.
_SIZES = np.array([0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8])
_SIZE_FRACTIONS = np.array([0.025, 0.035, 0.08, 0.2, 0.33, 0.22, 0.08, 0.03])
# The density of artefacts, such as cosmic rays, in log width and shape.
_ARTEFACTS = 0.002
# In pixels. A cosmic ray that was resampled into a coadd is narrower than this.
_WIDEST_RAY = 0.7 / SURVEY_PIXEL
# A source is significantly narrower by this much in log width and so many errors. In real coadds, faint
# stars are up to 15% narrower than bright ones.
_NARROWER = 0.05
_NARROWER_ERRORS = 3.5
# Fainter peaks than so many add time and no evidence.
_MOST_PEAKS = 60


@dataclass(frozen=True)
class Prior:
    """What is known of a field beforehand.

    That is its camera's median ``seeing`` in arcsec, the ``scatter`` of its logarithm, and how many times
    more stars it has than COSMOS. The defaults cover surveys from HSC's 0.6" to BASS's 1.6".
    """

    seeing: float = 1.1
    scatter: float = 0.3
    crowding: float = 1.0


@dataclass(frozen=True)
class Evidence:
    """The log odds that each peak is a star, and the probability of each seeing."""

    log_odds: Image
    seeings: Image

    def probability_near(self, width: float, tolerance: float) -> float:
        """Return the probability that the seeing is within a fraction ``tolerance`` of ``width`` pixels."""
        inside = (tolerance - abs(_LOG_WIDTHS - np.log(width))) / np.diff(_LOG_WIDTHS[:2]) + 0.5
        return float(self.seeings @ inside.clip(0, 1))


def _normal(offset: Image, scatter: Image | float) -> Image:
    return np.exp(-0.5 * (offset / scatter) ** 2) / (scatter * np.sqrt(2 * np.pi))


def _over_shapes(by_width: Image, shape: Image, expected: Image, scatter: Image) -> Image:
    """Extend likelihoods by (peak, seeing) to (peak, seeing, e1, e2)."""
    first, second = (_normal(each[:, None, None] - expected, scatter) for each in shape.T)
    return (by_width[..., None] * first).astype("f4")[..., None] * second.astype("f4")[..., None, :]


def _as_stars(peaks: Peaks) -> Image:
    offset = np.log(peaks.width)[:, None] - _LOG_WIDTHS
    scatter = np.hypot(peaks.width_error, _STAR_WIDTHS)[:, None]
    by_width = (1 - _ODD_STARS) * _normal(offset, scatter) + _ODD_STARS * _normal(offset, 3 * scatter)
    return _over_shapes(
        by_width, peaks.shape, _SHAPES, np.hypot(peaks.shape_error, _STAR_SHAPES)[:, None, None]
    )


def _as_galaxies(peaks: Peaks) -> Image:
    sizes = np.interp(np.log(peaks.snr), _LOG_SNR, _GALAXY_SIZE)[:, None, None] * _SIZES / SURVEY_PIXEL
    widening = 0.5 * np.log1p((sizes / np.exp(_LOG_WIDTHS)[:, None]) ** 2)
    excess = np.log(peaks.width)[:, None] - _LOG_WIDTHS
    # Each size stands for those within a fifth of it.
    scatter = np.hypot(
        np.hypot(peaks.width_error, _STAR_WIDTHS)[:, None, None], -0.2 * np.expm1(-2 * widening)
    )
    by_width = _normal(excess[..., None] - widening, scatter) @ _SIZE_FRACTIONS
    # A galaxy's shape is its own and the PSF's, in proportion to their areas.
    own = -np.expm1(-2 * np.maximum(excess, peaks.width_error[:, None]))[..., None]
    scatter = np.hypot(np.hypot(peaks.shape_error, _STAR_SHAPES)[:, None, None], _GALAXY_SHAPES * own)
    return _over_shapes(by_width, peaks.shape, (1 - own) * _SHAPES, scatter)


def _odds_of_wings(peaks: Peaks) -> Image:
    """Return the log odds of a star that each peak's wings give, or 0 where they were not measured."""
    typical = np.interp(np.log(peaks.snr), _LOG_SNR, _GALAXY_WINGS)
    galaxy = _normal(peaks.wings - typical, np.hypot(peaks.wings_error, _GALAXY_WINGS_SCATTER))
    star = _normal(peaks.wings - _STAR_WINGS, np.hypot(peaks.wings_error, _STAR_WINGS_SCATTER))
    return np.nan_to_num(np.log(_ODD_STARS + star / (galaxy + 1e-30)))


def _log_prior(prior: Prior) -> Image:
    shape = np.hypot(_SHAPES[:, None], _SHAPES)
    steady, trailed = (_normal(shape, scatter) / scatter for scatter in (_STEADY_SHAPES, _TRAILED_SHAPES))
    width = _normal(_LOG_WIDTHS - np.log(prior.seeing / SURVEY_PIXEL), prior.scatter)
    return np.log(width[:, None, None] * ((1 - _TRAILED) * steady + _TRAILED * trailed))


def widest_seeing(peaks: Peaks) -> float:
    """Return the FWHM in pixels beyond which a source would be significantly narrower than the PSF."""
    limits = peaks.width * np.exp(_NARROWER + _NARROWER_ERRORS * peaks.width_error)
    order = np.argsort(limits)
    # One very narrow peak may be a cosmic ray, but not two.
    is_ray = (peaks.width[order] < _WIDEST_RAY) & (np.arange(len(peaks)) == 0)
    return float(limits[order[~is_ray]].min(initial=np.inf))


def weigh(peaks: Peaks, prior: Prior, support: Image | float = 0.0) -> Evidence:
    """Weigh every hypothesis. ``support`` is added to each peak's log odds, for what other bands show."""
    before = special.logit(np.interp(np.log(peaks.snr), _LOG_SNR, _STAR_FRACTION))
    before += np.log(prior.crowding) + _odds_of_wings(peaks) + support
    best = np.argsort(-peaks.snr)[:_MOST_PEAKS]
    fraction = special.expit(before[best]).astype("f4")[:, None, None, None]
    stars = fraction * _as_stars(peaks[best])
    either = stars + (1 - fraction) * _as_galaxies(peaks[best]) + _ARTEFACTS
    log_posterior = _log_prior(prior) + np.log(either).sum(axis=0)
    # However many galaxies are alike, they do not outvote a narrower source.
    log_posterior[np.log(widest_seeing(peaks)) < _LOG_WIDTHS] = -np.inf
    posterior = special.softmax(log_posterior)
    probability = (stars / either).reshape(len(best), posterior.size) @ posterior.ravel().astype("f4")
    before[best] = special.logit(probability.clip(1e-3, 1 - 1e-3))
    return Evidence(before, posterior.sum(axis=(1, 2)))
