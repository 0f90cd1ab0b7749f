"""Decide which pixels are measurements, and mask the saturation and bad pixels that a file does not mark."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...arrays.filters import quantile
from ...arrays.masks import bounds, grow
from ...arrays.out_of_core import ImageLike, allocate_image, loaded
from ...arrays.parallel import by_strips, side_by_side
from ...arrays.types import Array, Image, Mask
from ...arrays.windows import Window, corner, cut, panels, shifted, widened
from ...background import artifacts, coverage
from ...background.noise import rough_noise
from ...errors import InputError
from ...runtime.band_threads import map_bands
from ..cards import number
from ..fits_files import DAMAGED, zero_areas
from ..legacy_surveys.headers import fault_bits
from .coadd import Band
from .hdus import RawBand, RawImage, bad_weights
from .labels import WEIGHT_POWERS

#: How many pixels around one decide whether it is known.
REACH = 11
# Programs mark missing pixels with a value or two beyond this. Shifted bytes give thousands.
_HUGE = 1e19
_MOST_MARKERS = 8
# RMS maps mark bad pixels with a vast value, which leaves under this fraction of the usual weight.
_LEAST_WEIGHT = 1e-8
# A coadd's SATURATE card is only the least of its exposures' scaled limits.
_SATURATION_MARGIN = 0.8

# In pixels: enough for a panel to see the whole of a saturated star on its edge.
_MARGIN = 128
# So many pixels give the sky to under a hundredth of the noise.
_SKY_SAMPLES = 100_000


def _finite(values: Array) -> Mask:
    if values.dtype.kind != "f":
        return np.ones(values.shape, bool)
    finite = by_strips(lambda strip: abs(strip) < np.float64(_HUGE), values)
    if not finite.all() and len(np.unique(values[~finite & np.isfinite(values)])) > _MOST_MARKERS:
        raise InputError(f"it holds impossible values, so {DAMAGED}")
    return finite


def _finite_part(values: Array) -> tuple[Array, Mask]:
    """Copy the finite values, with zeros for the others, and say which they are."""
    finite = _finite(values)
    return by_strips(lambda strip, kept: np.where(kept, strip, 0), values, finite), finite


def _fill_values(data: Array, known: Mask) -> set[float]:
    """Find the values that stand for no data: a marker such as -999, or a flat area."""
    found = set()
    lowest = data.min(where=known, initial=0)
    if lowest <= -99 and lowest == np.rint(lowest) and data.min(where=data > lowest, initial=0) > lowest / 2:
        found.add(lowest)
    # Noise never repeats one value over four pixels by four, or along an edge. Padding does.
    rows, columns = (length - length % 4 for length in data.shape)
    first = data[:rows:4, :columns:4]
    flat = known[:rows:4, :columns:4]
    for down, across in np.ndindex(4, 4):
        if flat.any():
            flat = flat & (data[down:rows:4, across:columns:4] == first)
    values = np.unique(first[flat])
    others = first[~flat & known[:rows:4, :columns:4]]
    for edge in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
        levels, counts = np.unique(data[edge][known[edge]], return_counts=True)
        values = np.union1d(values, levels[counts > max(16, len(data[edge]) / 2)])
    if 0 < len(values) <= _MOST_MARKERS and others.size:
        # A bright plateau is saturation, and a level that is common elsewhere is coarsely quantised sky.
        dark = values[values <= np.quantile(others, 0.75)]
        found |= {each for each in dark if np.mean(others == each) < 0.15}
    return found


def _blank(data: Array) -> Mask:
    """Find the exact zeros that mean no data. Quantised sky has honest zeros too, but scattered."""
    zero = data == 0
    if not zero.any() or zero.all():
        return zero
    areas = zero_areas(zero)
    levels = abs(data[~zero])
    scattered = np.count_nonzero(zero & ~areas)
    least = float(levels.min())
    quantised = np.count_nonzero(levels < 1.01 * least) > max(0.5 * scattered, 2)
    # Each compression tile has its own step, but all leave a gap around zero that noise would fill.
    if np.count_nonzero(data < 0) > 0.1 * len(levels):
        missing = 0.2 * len(levels) * least / float(np.quantile(levels[:: max(len(levels) // 10**5, 1)], 0.2))
        quantised |= missing > max(scattered / 4, 12)
    return areas if quantised else zero


def _without_weight(stored: Array, negative: Mask) -> Mask:
    """Widen the negative pixels of a resampled or compressed map to all that should have no weight."""
    usual = np.quantile(stored[stored > 0], 0.95) if (stored > 0).any() else 0
    # Lanczos-3 rings by 0.14 of a step, and only beside one.
    if np.mean(stored < -0.2 * usual) > 0.05 or np.mean(negative[stored != 0]) > 0.6:
        raise bad_weights("its weight map is full of negative values")
    slight = stored < min(-2 * stored[negative].min(), 0.05 * usual)
    return negative | (grow(negative, 3) & slight)


def _inverse_variance(stored: Array, kind: str, factor: float) -> Image:
    negative = stored < 0
    # A marker such as -1 has one value. Ringing and lossy compression give many.
    if len(np.unique(stored[negative][:10_000])) > _MOST_MARKERS:
        negative = _without_weight(stored, negative)
    power = WEIGHT_POWERS[kind]

    def converted(values: Array, unusable: Mask) -> Image:
        with np.errstate(all="ignore"):
            scaled = np.multiply(values, factor ** (-2 / power), dtype=np.result_type(values, np.float32))
            weights = scaled.astype(np.float32, copy=False) ** power
        weights[unusable | ~np.isfinite(weights)] = 0
        return weights

    invvar = by_strips(converted, stored, negative)
    sample = invvar[::3, ::3]
    if sample.any():
        invvar[invvar < _LEAST_WEIGHT * quantile(sample[sample > 0], 0.9)] = 0
    return invvar


def take_band(raw: RawImage, raw_band: RawBand, window: Window, factor: float) -> Band[Array]:
    """Read a window of one band on the file's own grid, with its flux multiplied by ``factor``."""
    weights = raw_band.weights

    def read_weights() -> Image | None:
        return None if weights is None else _inverse_variance(weights[window], raw.weight_kind, factor)

    (data, known), invvar = side_by_side(lambda: _finite_part(raw_band.data[window]), read_weights)
    if invvar is not None:
        known &= invvar > 0
    # A simulation without noise has weights, no negative pixel, and honest flat areas.
    if invvar is None or data.min() < 0:
        fills = _fill_values(data, known)
        for value in fills - {0}:
            known &= data != value
            data[data == value] = 0
        if invvar is None or 0 in fills:
            known &= ~_blank(data)
    if raw_band.masked is not None:
        known &= raw_band.masked[window] == 0

    saturated = np.zeros(data.shape, bool) if raw_band.saturated is None else raw_band.saturated[window]
    if raw.maskbits is not None:
        bits = raw.maskbits[window].astype(np.int32, copy=False)
        bad, bright = fault_bits(raw_band.name)
        saturated = saturated | (bits & bright != 0)
        known &= bits & (bad if invvar is not None else bad | bright) == 0
    limit = number(raw.header, "SATURATE") or 0
    if limit > 0:
        clipped = data > _SATURATION_MARGIN * limit
        saturated = saturated | clipped
        known = known & ~clipped
    data = data.astype(np.result_type(data, np.float32), copy=False)
    data *= factor
    data = data.astype(np.float32, copy=False)
    return Band(name=raw_band.name, data=data, known=known, invvar=invvar, saturated=saturated)


def _significance(band: Band[Array]) -> Image | None:
    """Return a band in memory less its sky, in units of its noise, if it shows any."""
    noise = rough_noise(band.data, band.known, 2)
    if not noise > 0:
        return None
    rows = np.flatnonzero(band.known.any(axis=1))[:: np.count_nonzero(band.known) // _SKY_SAMPLES + 1]
    # The lower quartile stays near the sky even where one star fills the image.
    sky = quantile(band.data[rows][band.known[rows]], 0.25) + 0.67 * noise
    return by_strips(lambda data: (data - np.float32(sky)) / np.float32(noise), band.data)


def _masked(band: Band[Array], *, survey_pixels: bool) -> Band[Array]:
    """Mask a band in memory, which has a frame of one pixel, and find its hidden cores."""
    significance = _significance(band)
    if significance is None:
        return replace(band, cores=np.zeros_like(band.known))
    clipped = artifacts.flat_tops(significance, band.known)
    if survey_pixels:
        clipped |= artifacts.filled_cores(significance, band.known)
    known = band.known & ~clipped
    if band.invvar is not None:
        inside = np.s_[1:-1, 1:-1]
        known[inside] &= ~artifacts.leaks(significance[inside], band.invvar[inside])
    saturated = band.saturated | clipped
    under = coverage.light_under_holes(significance, known, ~known & (band.data == 0))
    cores = coverage.hidden_cores(under, known, saturated)
    return replace(band, known=known, saturated=saturated, cores=cores)


def mask_artifacts(bands: Sequence[Band[ImageLike]], *, survey_pixels: bool) -> list[Band[ImageLike]]:
    """Mask each band, and give them all one map of the ``cores`` that any of them hides.

    Only an image with ``survey_pixels`` is sure to be sampled finely enough for a step to be a fault.
    """
    shape = bands[0].data.shape
    cores = allocate_image(shape, bool)
    lock = threading.Lock()

    def mask(band: Band[ImageLike]) -> Band[ImageLike]:
        known = allocate_image(shape, bool)
        saturated = allocate_image(shape, bool)
        for panel in panels(shape, _MARGIN):
            # Whatever lies beyond a panel, its frame must be blank.
            view = band.view(panel.window)
            measured = loaded(view.known)
            if not measured.any():
                continue
            # Most of a brick may be empty.
            window = widened(bounds(measured), 1)
            cutout = _masked(view.cut(window), survey_pixels=survey_pixels)
            core = shifted(panel.inner, -corner(window))
            known[panel.core] = cut(cutout.known, core)
            saturated[panel.core] = band.saturated[panel.core] | cut(cutout.saturated, core)
            with lock:
                cores[panel.core] = cores[panel.core] | cut(cutout.cores, core)
        return replace(band, known=known, saturated=saturated, cores=cores)

    return map_bands(mask, bands)
