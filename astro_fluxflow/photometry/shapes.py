"""Adaptive second moments: the elliptical Gaussian that best fits each source."""

import numpy as np
from astropy.wcs import WCS

from ..arrays import pyramid
from ..arrays.parallel import in_threads
from ..arrays.types import Image, Mask
from .cutouts import Cutouts, batches, squared_distance

_SIZES = (13, 19, 27, 41, 63, 125, 243, 495)
_MOST_ITERATIONS = 60
# In units of the noise of one pixel: fainter wings than this take no light from a neighbour.
_FAINTEST = 0.03
# In pixels of the measured image. A narrower weight would collapse onto one pixel.
_NARROWEST = 0.8
# Nor is it narrower than this share of the footprint's RMS width, or a nucleus would stand for its galaxy.
_LEAST_SHARE = 0.15


def _with_eigenvalues(matrices: Image, low: float | Image, high: float) -> Image:
    values, vectors = np.linalg.eigh(matrices)
    return vectors * values.clip(low, high)[:, None] @ vectors.transpose(0, 2, 1)


def _adapt(light: Image, y: Image, x: Image, start: Image, narrowest: Image) -> tuple[Image, Image]:
    """Return the shift and covariance of each stamp's Gaussian, or NaN where none is found."""
    shift, covariance = np.zeros((len(light), 2)), start.copy()
    active, solved, reach = np.arange(len(light)), np.zeros(len(light), bool), np.ptp(y[0]) / 2
    for _ in range(_MOST_ITERATIONS):
        window = _with_eigenvalues(covariance[active], narrowest[active, None] ** 2, np.inf)
        dy, dx = (axis[active] - shift[active, i, None].astype(np.float32) for i, axis in enumerate((y, x)))
        weighted = squared_distance(dy, dx, window)
        weighted *= -0.5
        np.exp(weighted.clip(-20, out=weighted), out=weighted)
        weighted *= light[active]
        rows, columns = (np.stack([np.ones_like(each), each, each * each], axis=1) for each in (dy, dx))
        sums = (rows @ weighted @ columns.transpose(0, 2, 1)).astype(float)
        positive = sums[:, 0, 0] > 0
        sums /= np.where(positive, sums[:, 0, 0], 1)[:, None, None]
        mean = sums[:, [1, 0], [0, 1]]
        spread = sums[:, [[2, 1], [1, 0]], [[0, 1], [1, 2]]] - mean[:, :, None] * mean[:, None]
        # Take the weight out again, in the frame where it is round.
        root = np.linalg.cholesky(window)
        inverse = np.linalg.inv(root)
        seen = _with_eigenvalues(inverse @ spread @ inverse.transpose(0, 2, 1), 0.02, 0.7)
        fitted = root @ seen @ np.linalg.inv(np.eye(2) - seen) @ root.transpose(0, 2, 1)
        scale = np.trace(window, axis1=1, axis2=2)
        change = abs(fitted - covariance[active]).max(axis=(1, 2)) / scale + np.hypot(*mean.T) / scale**0.5
        covariance[active] = fitted
        shift[active] += 1.5 * mean
        sane = positive & (np.hypot(*shift[active].T) < reach / 3) & (scale < reach**2 / 2)
        solved[active] = sane & (change < 1e-3)
        active = active[sane & ~solved[active]]
        if not len(active):
            break
    shift[~solved] = covariance[~solved] = np.nan
    return shift, covariance


def _rough_profiles(cutouts: Cutouts, extent: Image, flux: Image) -> Image:
    """Draw Moffat profiles of index 3 that have the covariances ``extent``."""
    covariance = extent[cutouts.index]
    peak = (flux[cutouts.index] / (np.pi * np.sqrt(np.linalg.det(covariance)))).astype(np.float32)
    base = 1 + squared_distance(*cutouts.offsets(), covariance) / 2
    return peak[:, None, None] / (base * base * base)


def adaptive_moments(
    image: Image, zoom: int, positions: Image, extent: Image, flux: Image, wanted: Mask
) -> Image:
    """Fit a Gaussian to each ``wanted`` source of a detection image.

    Overlapping light is divided by each source's rough ``extent``, a covariance, and its ``flux`` in
    that image. Returns (y, x) covariances in survey pixels, which are NaN where there is no fit.
    """
    minor, major = np.sqrt(np.linalg.eigvalsh(extent)).T
    everything = np.zeros([length // zoom for length in image.shape], np.float32)
    for cutouts in batches(positions, 14 * major, _SIZES[3:]):
        cutouts.add(everything, _rough_profiles(cutouts, extent, flux))
    moments = np.full_like(extent, np.nan)

    def fit(cutouts: Cutouts) -> None:
        index = cutouts.index
        own = _rough_profiles(cutouts, extent, flux)
        fraction = (own + _FAINTEST) / (np.maximum(cutouts.cut(everything), own) + _FAINTEST)
        light = cutouts.cut(image, zoom) * pyramid.repeat(fraction, zoom)
        narrowest = np.maximum(_NARROWEST / zoom, _LEAST_SHARE * minor[index])
        shift, covariance = _adapt(light, *cutouts.offsets(zoom), extent[index], narrowest)
        # A fit that wanders has found a neighbour.
        covariance[np.hypot(*shift.T) > 1.5 * major[index]] = np.nan
        moments[index] = covariance

    list(in_threads(fit, batches(positions, 9 * major + 3, _SIZES, zoom**2, wanted)))
    return moments


def sky_jacobian(wcs: WCS, position: Image) -> Image:
    """Return the matrices that turn a (y, x) step in pixels, at each position, into arcsec west and north."""
    y, x = position.T
    centre = wcs.pixel_to_world(x, y).icrs
    steps = [centre.spherical_offsets_to(wcs.pixel_to_world(x + dx, y + dy).icrs) for dy, dx in np.eye(2)]
    return np.array([[-east.arcsec, north.arcsec] for east, north in steps]).transpose(2, 1, 0)


def on_sky(wcs: WCS, position: Image, covariance: Image) -> Image:
    """Turn (y, x) covariances in pixels into arcsec along (west, north)."""
    jacobian = sky_jacobian(wcs, position)
    return jacobian @ covariance @ jacobian.mT


def ellipse(covariance: Image) -> tuple[Image, Image, Image]:
    """Return ``e1``, ``e2`` and the fourth root of the determinant of covariances along (x, y)."""
    xx, xy, yy = covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    return (xx - yy) / (xx + yy), 2 * xy / (xx + yy), (xx * yy - xy**2).clip(0) ** 0.25


def sample_error(values: Image) -> Image:
    """Return the error of ``values[0]`` from the samples after it, or NaN where under two are known."""
    squares = (values[1:] - values[0]) ** 2
    count = np.isfinite(squares).sum(axis=0)
    return np.sqrt(np.nansum(squares, axis=0) / np.where(count > 1, count, np.nan))
