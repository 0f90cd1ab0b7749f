"""The sky level, and the level and correlation of the noise, measured on an image."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from ..errors import InputError
from .arrays import Array, Image, Mask
from .bands import PIXEL_BAND, SEEING_BAND
from .coverage import grow
from .mesh import Mesh, cell_counts, cell_quantiles
from .pyramid import bin_pixels

_MEDIAN_TO_SIGMA = 1.4826
_FEWEST_SAMPLES = 25
_STRIP = 32
# How much faint sources raise the scatter of a binned image.
_SOURCE_ALLOWANCE = 1.1
# An image smoother than its inverse variance says has been filtered; it is not deeper.
_LEAST_RATIO = 0.7
# Weights that claim so much more noise than there is are on a scale of their own, such as seconds.
_RELATIVE_RATIO = 0.25


@dataclass(frozen=True)
class Noise:
    """A field's noise, in the terms of `astro_fluxflow.flow.observation.Observation`.

    ``ratio`` is the typical measured noise over that claimed by the inverse variance, if any.
    """

    sigma: Mesh
    grain: Mesh
    weight: Image
    ratio: float | None


def rough_noise(data: Image, known: Mask, lag: int) -> float:
    """Estimate the scatter of pixels from their curvature over ``lag``, or return NaN if they are too few."""
    rows = np.flatnonzero(known.any(axis=1))
    rows = rows[:: max(len(rows) // 100, 1)]
    values = np.where(known[rows], data[rows].astype(float), np.nan)
    bends = abs(values[:, 2 * lag :] - 2 * values[:, lag:-lag] + values[:, : -2 * lag]) / np.sqrt(6)
    bends = bends[bends > 0]
    # A low quantile is blind to sources, and a Gaussian's lowest quarter lies within 0.32 sigma.
    return float(np.quantile(bends, 0.25) / 0.32) if bends.size >= _FEWEST_SAMPLES else np.nan


def _every_other(image: Array, taps: list[float], edges: Literal["constant", "symmetric"]) -> Array:
    """Filter along both axes, only at every other pixel, which `scipy.ndimage` cannot."""
    padded, (rows, columns) = np.pad(image, len(taps) // 2, edges), image.shape
    result = np.empty((-(-rows // 2), -(-columns // 2)), image.dtype)
    # A strip stays in the processor's cache.
    for first in range(0, rows, _STRIP):
        down: Array = sum(
            tap * padded[first + at : min(first + _STRIP, rows) + at : 2] for at, tap in enumerate(taps)
        )
        result[first // 2 : (first + _STRIP) // 2] = sum(
            tap * down[:, at : columns + at : 2] for at, tap in enumerate(taps)
        )
    return result


def _band_level(whitened: Image, usable: Mask, band: Image) -> Image:
    """Measure the scatter in one band, cell by cell, from every other pixel."""
    samples = np.where(usable, abs(_every_other(whitened, band.tolist(), "symmetric")), np.nan)
    level = _MEDIAN_TO_SIGMA * cell_quantiles(samples, cell_counts(whitened.shape), 0.5)
    # The neighbours steady a cell's estimate, unless it is clearly noisier than they are.
    steady = ndimage.median_filter(level, 3, mode="mirror")
    return np.where(level > 1.25 * steady, level, steady)


def _fully_known(known: Mask) -> Mask:
    """Say which of `_band_level`'s samples rest on known pixels."""
    side = len(SEEING_BAND)
    return _every_other(known.view(np.uint8), [1] * side, "constant") > 0.88 * side**2


def _smoothing_loss(whitened: Image, known: Mask, sigma: Image, fine: Image) -> float:
    """Return the factor by which a smoothing, such as bilinear resampling, has damped `SEEING_BAND`.

    It shows as stronger noise in an image binned by two. Faint sources do too, so the factor
    goes no higher than a Gaussian smoothing would that damps `PIXEL_BAND` as much.
    """
    most = (np.median(fine) / np.median(sigma)) ** -0.5 if np.median(fine) > 0 else 1.0
    if most < _SOURCE_ALLOWANCE:
        return 1.0
    even = tuple(slice(length - length % 2) for length in known.shape)
    binned = bin_pixels(whitened[even], 2) / 2
    lit = ndimage.uniform_filter(binned, 3) > 0.9 * most * np.median(sigma)
    blank = _fully_known((bin_pixels(known[even].astype(np.uint8), 2) == 4) & ~grow(lit, 2))
    if np.count_nonzero(blank) < 8 * _FEWEST_SAMPLES:
        return 1.0
    coarse = np.median(_band_level(binned, blank, SEEING_BAND))
    # The power continues the trend to the scale of whole sources.
    return float(np.clip((coarse / np.median(sigma)) ** 1.45 / _SOURCE_ALLOWANCE, 1, min(most, 4)))


def _is_noisy(whitened: Image, known: Mask, sigma: float) -> bool:
    """Tell noise from the faint wings of a noise-free simulation, which do not scatter both ways."""
    bends = np.diff(np.where(known, whitened, np.nan), 2)
    bends = bends[np.isfinite(bends)]
    return bool(min(np.mean(bends > sigma / 4), np.mean(bends < -sigma / 4)) > 0.3) if bends.size else False


def measure_noise(data: Image, known: Mask, invvar: Image | None) -> Noise:
    """Measure the noise of the ``known`` pixels.

    An inverse variance gives the pattern of the noise, but its level is always measured:
    resampling correlates pixels, and overlapping bricks add their weights without adding depth.
    """
    cells = cell_counts(data.shape)
    weight = known.astype(np.float32) if invvar is None else np.where(known, invvar, np.float32(0))
    typical = cell_quantiles(np.where(known, weight, np.nan), cells, 0.5)
    relative = weight / Mesh(typical, data.shape).full()
    rough_sky = Mesh(cell_quantiles(np.where(known, data, np.nan), cells, 0.5), data.shape)
    whitened = np.where(known, data - rough_sky.full(), 0) * np.sqrt(relative)

    usable = _fully_known(known)
    sigma: Image = np.zeros(cells)
    fine = sigma
    if np.count_nonzero(usable) >= _FEWEST_SAMPLES:
        sigma, fine = (_band_level(whitened, usable, band) for band in (SEEING_BAND, PIXEL_BAND))
        sigma = sigma * _smoothing_loss(whitened, known, sigma, fine)
    ratio = None
    if invvar is not None:
        ratio = float(np.median(sigma * np.sqrt(typical)))
        floor = _LEAST_RATIO / np.sqrt(typical)
        if 0 < ratio < _RELATIVE_RATIO and _is_noisy(whitened, known, float(np.median(sigma))):
            floor *= ratio
        sigma, fine = np.maximum(sigma, floor), np.where(sigma < floor / 10, floor, fine)
    elif not sigma.any():
        raise InputError("the image is too small or too smooth to measure its noise; give --invvar.")
    else:
        sigma = np.where(sigma > 0, sigma, np.median(sigma[sigma > 0]))
    return Noise(Mesh(sigma, data.shape), Mesh(np.clip(fine / sigma, 0, 1.1), data.shape), relative, ratio)


def measure_sky(data: Image, known: Mask, noise: Noise) -> Mesh:
    """Map a floor under the image, which follows the sky but not the galaxies on it.

    The floor is taken off before sharpening and put back after, so its errors lose no flux.
    """
    block = min(4, *data.shape)
    whole = tuple(slice(length - length % block) for length in data.shape)
    total, count = (
        bin_pixels(each[whole], block) for each in (np.where(known, data, 0), known.astype(np.uint8))
    )
    means = np.where(count >= max(count.max() / 2, 1), total / np.maximum(count, 1), np.nan)
    # In blank sky, the outer tenths of the means lie 1.28 of their errors from the level. Sources
    # stretch one tail, and dark artefacts the other.
    low, middle, high = np.nan_to_num(cell_quantiles(means, cell_counts(data.shape), [0.1, 0.5, 0.9]))
    spread = 1.28 * noise.sigma.values / block
    level = np.where(middle - low > high - middle + spread / 2, high - spread, low + spread)
    return Mesh(ndimage.uniform_filter(ndimage.minimum_filter(level, 3), 3), data.shape)
