"""Total fluxes from Gaussian-weighted sums.

A source's sums are fitted by a point source and by galaxies of every size, each seen through the
local PSF. A galaxy is a Sersic profile, or a disc with a bulge or a nucleus. The flux is the
posterior mean over them, and its error the posterior scatter, which therefore includes the doubt
about faint wings. All bands share one posterior.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from ..arrays.fourier import radii
from ..arrays.types import Array, Image
from ..optics import psf
from .scene import WIDTHS, Sums

# Half-light radii in survey pixels, and the rings that a profile is divided into.
_RADII = np.geomspace(0.2, 400, 64)
_RINGS = np.geomspace(0.01, 3000, 220)
_INDICES = {0.6: 0.17, 1.0: 0.33, 1.5: 0.22, 2.5: 0.16, 4.0: 0.12}
_AXIS_RATIOS = 0.75, 0.35
# Sersic indices of discs, shares of their light in the middle, and its radius over theirs.
_DISCS, _CENTRAL_SHARES, _CENTRAL_SIZES = (0.6, 1.0), (0.04, 0.12, 0.3), (0.01, 0.15)
_POINT_PRIOR, _COMPOSITE_PRIOR = 0.3, 0.25
# How far real profiles stray, at each scale, as a fraction of the growth from one weight to the next.
_POINT_MISFIT, _GALAXY_MISFIT = 0.004, 0.04
_CHUNK = 256


@dataclass(frozen=True)
class Measured:
    """One band's sums, its PSF stamps, and the share of each stamp at each source."""

    sums: Sums
    stamps: Image
    fractions: Image


def _sersic(index: float, ratio: float, size: float = 1) -> Image:
    """Return the light in each ring of a profile with ``size`` times each of the half-light radii."""
    angle = (np.arange(4) + 0.5) * np.pi / 8
    stretch = np.sqrt(ratio * np.cos(angle) ** 2 + np.sin(angle) ** 2 / ratio)
    edges = _RINGS * np.sqrt(_RINGS[1] / _RINGS[0])
    distance = (edges / (size * _RADII[:, None]))[..., None] * stretch
    enclosed = special.gammainc(2 * index, special.gammaincinv(2 * index, 0.5) * distance ** (1 / index))
    return np.diff(enclosed.mean(axis=-1), prepend=0)


@cache
def _profiles() -> tuple[Image, Image, Image]:
    """Return the light of each galaxy in each ring, its radius or its disc's, and the prior of its shape."""
    plain = {(index, ratio): _sersic(index, ratio) for index in _INDICES for ratio in _AXIS_RATIOS}
    middles = [_sersic(2.5, 1, size) for size in _CENTRAL_SIZES]
    composite = [
        (1 - share) * plain[index, ratio] + share * middle
        for index, ratio, share, middle in itertools.product(_DISCS, _AXIS_RATIOS, _CENTRAL_SHARES, middles)
    ]
    prior = [(1 - _COMPOSITE_PRIOR) * _INDICES[index] / len(_AXIS_RATIOS) for index, _ in plain]
    prior += [_COMPOSITE_PRIOR / len(composite)] * len(composite)
    light = np.concatenate([*plain.values(), *composite])
    return light, np.tile(_RADII, len(prior)), np.repeat(prior, len(_RADII))


@cache
def _ring_kernel(size: int) -> tuple[Image, Array]:
    """Return the weighted sums of each ring, displaced by each radius in a PSF stamp, and index those."""
    offset, where = np.unique(radii(psf.STAMP_SIZE).ravel(), return_inverse=True)
    offset, ring, width = np.ix_(offset, np.append(0, _RINGS), size * WIDTHS)
    return np.exp(-0.5 * ((ring - offset) / width) ** 2) * special.i0e(ring * offset / width**2), where


def _responses(stamps: Image, size: int) -> tuple[Image, Image]:
    """Return, for each PSF, the sums of a unit point source and of each unit galaxy."""
    kernel, where = _ring_kernel(size)
    rings = np.tensordot([np.bincount(where, stamp.ravel()) for stamp in stamps], kernel, 1)
    return rings[:, :1], _profiles()[0] @ rings[:, 1:]


def _outer(values: Image) -> Image:
    return values[:, :, None] * values[:, None, :]


def _fit(sums: Sums, at: Array, responses: Image, misfit: float) -> Image:
    """Fit each profile to each source; return the fluxes, variances, chi-squares and log evidences."""
    own, scales = sums.own[at], np.arange(len(WIDTHS))
    correlation = 0.95 * np.exp(-0.5 * ((scales - scales[:, None]) / 1.5) ** 2) + 0.05 * np.eye(len(scales))
    doubt = _outer(sums.doubt[at]) + _outer(misfit * np.gradient(own, axis=1))
    factor = np.linalg.cholesky(
        sums.covariance[at] + correlation * doubt + 1e-8 * own[:, :, None] ** 2 * np.eye(len(scales))
    )
    whiten = np.linalg.inv(factor).transpose(0, 2, 1)
    data, models = own[:, None] @ whiten, responses @ whiten
    variance = 1 / np.einsum("ntk,ntk->nt", models, models)
    flux = (models @ data.transpose(0, 2, 1))[..., 0] * variance
    chi_square = (data**2).sum(axis=-1) - flux**2 / variance
    volume = np.log(factor.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
    # The prior on the flux is flat in its logarithm.
    evidence = -chi_square / 2 - volume - np.log1p(flux**2 / variance) / 2
    return np.array([flux, variance, chi_square, evidence])


def _log_prior(snr: Image, detected: Array, usable: Array) -> Image:
    """Weigh the point source and the ``usable`` profiles. Brighter galaxies are larger."""
    _, radius, shape = (each[usable] for each in _profiles())
    typical = 1.15 * (snr.clip(5) / 7) ** 0.27
    spread = np.log(radius / typical[:, None]) / 0.65
    prior = shape * (1 + spread**2 / 8) ** -4.5
    prior = np.log((1 - _POINT_PRIOR) * prior / prior.sum(axis=1, keepdims=True))
    return np.insert(np.where(detected[:, None], prior, -np.inf), 0, np.log(_POINT_PRIOR), axis=1)


def total_fluxes(bands: Sequence[Measured], snr: Image, detected: Array) -> Image:
    """Return the flux, its error, the fit's chi-square and its half-light radius, each with a row a band.

    Where nothing is ``detected``, the flux is that of a point source, and may be negative.
    """
    result, sizes = np.zeros((4, len(bands), len(snr))), bands[0].sums.size
    for size in np.unique(sizes).tolist():
        usable, members = _profiles()[1] < size / 4, np.flatnonzero(sizes == size)
        responses = [_responses(band.stamps, size) for band in bands]
        for at in np.array_split(members, -(-len(members) // _CHUNK)):
            fits = []
            for band, (point, galaxies) in zip(bands, responses, strict=True):
                kinds = (point, _POINT_MISFIT), (galaxies[:, usable], _GALAXY_MISFIT)
                parts = [
                    _fit(band.sums, at, np.tensordot(band.fractions[at], r, 1), misfit) for r, misfit in kinds
                ]
                fits.append(np.concatenate(parts, axis=-1))
            flux, variance, chi_square, evidence = np.stack(fits, axis=1)
            posterior = special.softmax(
                evidence.sum(axis=0) + _log_prior(snr[at], detected[at], usable), axis=1
            )
            mean, misfit = ((posterior * each).sum(axis=-1) for each in (flux, chi_square))
            scatter = (posterior * (variance + (flux - mean[..., None]) ** 2)).sum(axis=-1)
            # A profile that fits badly measures less well than it claims.
            result[:3, :, at] = mean, np.sqrt(scatter * np.maximum(misfit / (2 * len(WIDTHS)), 1)), misfit
            result[3][:, at] = posterior[:, 1:] @ _profiles()[1][usable]
    return result
