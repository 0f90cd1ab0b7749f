"""The level and the correlation of the noise, measured on an image."""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from ..arrays.filters import filtered, quantile
from ..arrays.masks import boxes_around, grow
from ..arrays.mesh import Mesh, cell_counts, cell_quantiles
from ..arrays.parallel import by_strips, each_strip, in_threads
from ..arrays.pyramid import bin_pixels, repeat
from ..arrays.types import Array, Image, Mask, Shape
from ..arrays.windows import Window, scaled
from ..errors import InputError, argument
from .noise_filters import PIXEL_BAND, SEEING_BAND

# A Gaussian's sigma over its median absolute deviation.
_MEDIAN_TO_SIGMA = 1.4826
# The median of so many samples gives the noise to about a quarter.
_FEWEST_SAMPLES = 25
# How much faint sources raise the scatter of a binned image.
_SOURCE_ALLOWANCE = 1.1
# An image smoother than its inverse variance says has been filtered; it is not deeper.
_LEAST_RATIO = 0.7
# Weights that claim so much more noise than there is are on a scale of their own, such as seconds.
_RELATIVE_RATIO = 0.25
# On real HSC and Legacy stamps with blank sky, the seeing band shows 1.3 to 1.9 times the noise of
# the darker half, whose pixels are correlated. More than the first factor is a source's doing.
_FILLED_STAMP = 2.5
_DARK_TO_SEEING = 1.25
# In samples, two pixels apart: patches, and strips along the axes, as the edges of detectors and bricks lie.
_WINDOWS = ((11, 11), (5, 41), (41, 5), (9, 101), (101, 9))
# In samples: how far the table of sums is padded for them.
_WINDOW_REACH = max(map(max, _WINDOWS)) // 2 + 1
# The fraction of Gaussian samples beyond one sigma, and beyond it if the noise is 1.2 times as high.
_BEYOND_SIGMA = 0.317
_LEAST_BEYOND = 0.405
# Neighbouring samples share pixels, which raises the variance of such a count by this factor.
_SAMPLE_OVERLAP = 2.0
# In errors of the count: chance gives under one patch in a brick.
_SIGNIFICANCE = 5.0
# Ten times the noise.
_MOST_EXCESS = 100.0


@dataclass(frozen=True)
class Noise:
    """A field's noise, in the terms of `astro_fluxflow.flow.observation.Observation`.

    ``ratio`` is the typical measured noise over that claimed by the inverse variance, if any.
    """

    sigma: Mesh
    whiteness: Mesh
    weight: Image
    ratio: float | None


def _bends(lines: Image, lag: int) -> Array:
    """List the curvatures over ``lag`` along rows, in which unknown pixels are NaN, as a noise."""
    bends = abs(lines[:, 2 * lag :] - 2 * lines[:, lag:-lag] + lines[:, : -2 * lag]) / np.sqrt(6)
    return bends[bends > 0]


def _curvature_noise(bends: Array) -> float:
    # A low quantile is blind to sources, and a Gaussian's lowest quarter lies within 0.32 sigma.
    return quantile(bends, 0.25) / 0.32 if bends.size >= _FEWEST_SAMPLES else np.nan


def rough_noise(data: Image, known: Mask, lag: int) -> float:
    """Estimate the scatter of pixels from their curvature over ``lag``, or return NaN if they are too few."""
    rows = np.flatnonzero(known.any(axis=1))
    rows = rows[:: max(len(rows) // 100, 1)]
    return _curvature_noise(_bends(np.where(known[rows], data[rows].astype(float), np.nan), lag))


def _band_samples(whitened: Image, band: Image) -> Image:
    """Return the size of the response to one band at every other pixel."""
    return abs(filtered(whitened, band.tolist(), "symmetric", 2))


def _band_level(responses: Image, usable: Mask, cells: Shape) -> Image:
    """Measure the scatter of `_band_samples`, cell by cell."""
    level = _MEDIAN_TO_SIGMA * cell_quantiles(responses, cells, 0.5, usable)
    # The neighbours steady a cell's estimate, unless it is clearly noisier than they are.
    steady = ndimage.median_filter(level, 3, mode="mirror")
    return np.where(level > 1.25 * steady, level, steady)


def _fully_known(known: Mask) -> Mask:
    """Say which of `_band_samples` rest on known pixels."""
    side = len(SEEING_BAND)
    return filtered(known.view(np.uint8), [1] * side, "constant", 2) > 0.88 * side**2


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
    coarse = np.median(_band_level(_band_samples(binned, SEEING_BAND), blank, cell_counts(binned.shape)))
    # The power continues the trend to the scale of whole sources.
    return float(np.clip((coarse / np.median(sigma)) ** 1.45 / _SOURCE_ALLOWANCE, 1, min(most, 4)))


def _lit(whitened: Image, sigma: Image) -> Mask:
    """Say which of `_band_samples` lie on sources, whose own sharpness and photons add to the scatter."""
    light = filtered(whitened, [0.2] * 5, "symmetric", 2)
    return grow(light > 3 * Mesh(sigma, light.shape).full(), 2)


def _sums(mask: Mask) -> Array:
    """Tabulate the marked samples before each one. The sums wrap around, but their differences are right."""
    return np.pad(mask, _WINDOW_REACH).cumsum(1, np.uint16).cumsum(0, np.uint16)


def _window_counts(sums: Array, window: Shape) -> Array:
    """Count the marked samples in one of `_WINDOWS` around every sample."""
    (above, below), (left, right) = (
        [slice(_WINDOW_REACH + end, end - _WINDOW_REACH) for end in (-(side // 2) - 1, side // 2)]
        for side in window
    )
    rows = sums[below] - sums[above]
    return rows[:, right] - rows[:, left]


@cache
def _most_by_chance() -> Array:
    """List, for each count of samples, the most of them that may lie beyond one sigma in even noise."""
    count = np.arange(max(map(math.prod, _WINDOWS)) + 1)
    error = np.sqrt(_BEYOND_SIGMA * (1 - _BEYOND_SIGMA) * _SAMPLE_OVERLAP * count.clip(_FEWEST_SAMPLES))
    return np.maximum(_BEYOND_SIGMA * count + _SIGNIFICANCE * error, _LEAST_BEYOND * count).astype(np.uint16)


def _excess_variance(responses: Image, blank: Mask, level: Image) -> Image:
    """Map the variance over that of the cells' ``level`` where it is clearly higher, and 1 elsewhere.

    A shallow edge or a strip of doubled weights can be much narrower than a cell.
    """
    sigma = Mesh(level, responses.shape).full()
    blank = blank & (sigma > 0)
    power = np.divide(responses, sigma, out=np.zeros_like(sigma), where=blank) ** 2
    # A count of the samples beyond one sigma is blind to the few that a cosmic ray or a star gives.
    tables = list(in_threads(_sums, [blank, power > 1]))

    def patches(window: Shape) -> list[tuple[Window, Image]]:
        count, beyond = (_window_counts(sums, window) for sums in tables)
        noisy = by_strips(lambda count, beyond: beyond > _most_by_chance().take(count), count, beyond)
        found = []
        for box in boxes_around(noisy, max(window) // 2):
            mean = ndimage.uniform_filter(power[box].clip(0, _MOST_EXCESS), window, mode="constant")
            variance = np.where(noisy[box], mean * math.prod(window) / count[box].clip(1), 1)
            # A window on the boundary sees only half of the excess. The highest of many is up to a
            # quarter too high in sigma, which costs depth but makes no false source.
            found.append((box, ndimage.maximum_filter(variance, min(window))))
        return found

    excess = np.ones_like(sigma)
    for box, variance in itertools.chain(*in_threads(patches, _WINDOWS)):
        np.maximum(excess[box], variance, out=excess[box])
    return excess


def _is_noisy(whitened: Image, known: Mask, sigma: float) -> bool:
    """Tell noise from the faint wings of a noise-free simulation, which do not scatter both ways."""
    bends = np.diff(np.where(known, whitened, np.nan), 2)
    bends = bends[np.isfinite(bends)]
    return bool(min(np.mean(bends > sigma / 4), np.mean(bends < -sigma / 4)) > 0.3) if bends.size else False


def _dark_noise(whitened: Image, known: Mask) -> float:
    """Measure the noise of a stamp on its darker half, along lines that fit beside its source."""
    light = ndimage.uniform_filter(whitened, 5)
    dark = known & (light <= np.median(light[known]))
    lines = [np.where(mask, image, np.nan) for image, mask in ((whitened, dark), (whitened.T, dark.T))]
    return _curvature_noise(np.concatenate([_bends(each, 2) for each in lines]))


def _without_overlaps(data: Image, known: Mask, usable: Mask, weight: Image) -> Image:
    """Lower the weights that are two or four times the least ones without the noise being any lower.

    The viewer adds the weights of overlapping bricks, which hold the same exposures.
    """
    sampled = weight[::2, ::2]
    usable = usable & (sampled > 0)
    if not usable.any():
        return weight
    # A weight that is 2 ** n times the least, to the nearest n, is in octave n.
    edges = quantile(sampled[usable], 0.1) * 2 ** np.array([-0.5, 0.5, 1.5, 2.5])
    if not (usable & (sampled >= edges[1])).any():
        return weight
    octaves = np.digitize(sampled, edges) - 1
    scatter = _band_samples(data * known, SEEING_BAND) * np.sqrt(sampled)
    plain = np.median(scatter[usable & (octaves == 0)])
    lowered = weight.copy()
    for octave in (1, 2):
        samples = scatter[usable & (octaves == octave)]
        ratio = np.median(samples) / plain if plain > 0 and samples.size else 1
        # The median of n samples is known to 2 / sqrt(n) of itself.
        if (ratio - 1) * np.sqrt(samples.size) > 5:
            doublings = min(round(2 * np.log2(ratio)), octave)
            lowered[(weight >= edges[octave]) & (weight < edges[octave + 1])] /= 2**doublings
    return lowered


def _whitened(data: Image, known: Mask, relative: Image) -> Image:
    """Return the known pixels less their cells' medians, with the pattern of their weights taken out."""
    median = Mesh(cell_quantiles(data, cell_counts(data.shape), 0.5, known), data.shape)
    whitened = median.applied(np.subtract, data)

    def weigh(rows: slice) -> None:
        whitened[rows] = np.where(known[rows], whitened[rows], 0) * np.sqrt(relative[rows])

    each_strip(weigh, data.shape)
    return whitened


def measure_noise(data: Image, known: Mask, invvar: Image | None) -> Noise:
    """Measure the noise of the ``known`` pixels. ``invvar`` is used up.

    An inverse variance gives the pattern of the noise, but its level is always measured:
    resampling correlates pixels, and overlapping bricks add their weights without adding depth.
    """
    cells = cell_counts(data.shape)
    weight = known.astype(np.float32) if invvar is None else np.multiply(invvar, known, out=invvar)
    usable = _fully_known(known)
    if invvar is not None:
        weight = _without_overlaps(data, known, usable, weight)
    typical = cell_quantiles(weight, cells, 0.5, known)
    relative = Mesh(typical, data.shape).applied(np.divide, weight, out=weight)
    whitened = _whitened(data, known, relative)

    sigma: Image = np.zeros(cells)
    fine = sigma
    if np.count_nonzero(usable) >= _FEWEST_SAMPLES:
        responses = _band_samples(whitened, SEEING_BAND)
        sigma = _band_level(responses, usable, cells)
        blank = usable & ~_lit(whitened, sigma)
        excess = _excess_variance(responses, blank, sigma)
        deep = usable & (excess == 1)
        if (excess > 1).any() and np.count_nonzero(deep) >= _FEWEST_SAMPLES:
            # The noisy part has raised the level of its cells.
            usable = deep
            sigma = _band_level(responses, usable, cells)
            excess = _excess_variance(responses, blank, sigma)
            for box in boxes_around(excess > 1, 0):
                part = relative[scaled(box, 2)]
                part /= repeat(excess[box], 2)[: len(part), : part.shape[1]]
        fine = _band_level(_band_samples(whitened, PIXEL_BAND), usable, cells)
    # A star can fill a stamp so that every sample of the seeing band lies on it.
    dark = _dark_noise(whitened, known) if sigma.size == 1 else np.nan
    if dark > 0 and not 0 < sigma.item() < _FILLED_STAMP * dark:
        sigma = np.full(cells, _DARK_TO_SEEING * dark)
        fine = sigma
    elif sigma.any():
        sigma = sigma * _smoothing_loss(whitened, known, sigma, fine)
    ratio = None
    if invvar is not None:
        ratio = float(np.median(sigma * np.sqrt(typical)))
        floor = _LEAST_RATIO / np.sqrt(typical)
        if 0 < ratio < _RELATIVE_RATIO and _is_noisy(whitened, known, float(np.median(sigma))):
            floor *= ratio
        fine = np.where(sigma < floor / 10, floor, fine)
        sigma = np.maximum(sigma, floor)
    elif not sigma.any():
        raise InputError(
            f"the image is too small or too smooth to measure its noise; give {argument('invvar')}."
        )
    else:
        sigma = np.where(sigma > 0, sigma, np.median(sigma[sigma > 0]))
    return Noise(Mesh(sigma, data.shape), Mesh(np.clip(fine / sigma, 0, 1.1), data.shape), relative, ratio)
