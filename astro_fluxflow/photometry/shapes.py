"""Adaptive second moments: the elliptical Gaussian that best fits each source."""

import numpy as np
from astropy.wcs import WCS

from ..arrays import pyramid
from ..arrays.types import Image
from .scene import UNCLAIMED, stamps_of
from .sources import Sources, batches, squared_distance

_SIZES = (13, 19, 27, 41, 63, 125, 243, 495)
_MOST_ITERATIONS = 60
# Makes up for samples that are too alike, as measured on simulated galaxies.
_SPREAD = 1.3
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
        weighted = light[active] * np.exp(-0.5 * squared_distance(dy, dx, window).clip(max=40))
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
        if not len(active := active[sane & ~solved[active]]):
            break
    shift[~solved] = covariance[~solved] = np.nan
    return shift, covariance


def adaptive_moments(stack: Image, zoom: int, sources: Sources, flux: Image) -> tuple[Image, Image]:
    """Fit each source in `stack_bands`' image, where it has about ``flux``, without its neighbours.

    Returns (y, x) centroids and covariances in survey pixels, which are NaN where the fit fails.
    """
    claimed = np.zeros([length // zoom for length in stack.shape], np.float32)
    for stamps in stamps_of(sources):
        stamps.add(claimed, stamps.profiles(flux[stamps.index]))
    position, covariance = sources.position.copy(), np.empty_like(sources.covariance)
    for stamps in batches(sources, _SIZES, 9 * sources.axes[:, 1] + 3):
        own = stamps.profiles(flux[stamps.index])
        share = (own + UNCLAIMED) / (np.maximum(stamps.cut(claimed), own) + UNCLAIMED)
        light = stamps.cut(stack, zoom) * pyramid.repeat(share, zoom)
        start = stamps.sources.covariance
        narrowest = np.maximum(_NARROWEST / zoom, _LEAST_SHARE * stamps.sources.axes[:, 0])
        shift, covariance[stamps.index] = _adapt(light, *stamps.offsets(zoom), start, narrowest)
        position[stamps.index] += shift
    return position, covariance


def on_sky(wcs: WCS, position: Image, covariance: Image) -> Image:
    """Turn (y, x) covariances in pixels, or several sets of them, into arcsec along (west, north)."""
    y, x = position.T
    centre = wcs.pixel_to_world(x, y).icrs
    steps = [centre.spherical_offsets_to(wcs.pixel_to_world(x + dx, y + dy).icrs) for dy, dx in np.eye(2)]
    jacobian = np.array([[-east.arcsec, north.arcsec] for east, north in steps]).transpose(2, 1, 0)
    return jacobian @ covariance @ jacobian.transpose(0, 2, 1)


def ellipse(covariance: Image) -> tuple[Image, Image, Image]:
    """Return ``e1``, ``e2`` and the fourth root of the determinant of covariances along (x, y)."""
    xx, xy, yy = covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    return (xx - yy) / (xx + yy), 2 * xy / (xx + yy), (xx * yy - xy**2).clip(0) ** 0.25


def sample_error(values: Image) -> Image:
    """Return the error of ``values[0]`` from the samples after it, or NaN where under two are known."""
    squares = (values[1:] - values[0]) ** 2
    count = np.isfinite(squares).sum(axis=0)
    return _SPREAD * np.sqrt(np.nansum(squares, axis=0) / np.where(count > 1, count, np.nan))
