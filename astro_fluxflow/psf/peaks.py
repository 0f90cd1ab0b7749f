"""Measure a field's peaks, and say which are round and isolated enough to be stars."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..arrays.filters import filtered
from ..arrays.fourier import radii
from ..arrays.masks import marked
from ..arrays.parallel import in_threads
from ..arrays.types import Array, Image, Mask
from ..arrays.windows import cut_squares
from ..optics.psf import SURVEY_PIXEL

# The width of a fainter peak is uncertain by over 10%; see `Peaks.width_error`.
_LEAST_SNR = 15
# Only so many of the highest peaks are fitted, which bounds the time that a brick takes.
_MOST_PEAKS = 1200
# Narrower peaks are cosmic rays and hot pixels; wider ones are galaxies.
_WIDTH_RANGE = (0.5 / SURVEY_PIXEL, 2.6 / SURVEY_PIXEL)
# In pixels: the fit reaches 2.4", twice the median seeing, and the wings are measured over a PSF stamp.
_FIT_HALF = 9
_PROFILE_HALF = 31
# The Moffat index of the fit, near the 2.8 that stands for DECam's wings.
_BETA = 3.0
# Peaks are found after a Gaussian of 1.2 pixels, which is narrower than any seeing.
_SMOOTHING = np.exp(-0.5 * (np.arange(-3, 4) / 1.2) ** 2)
# The fits of so many peaks stay in the processor's cache.
_PEAKS_AT_ONCE = 150


@dataclass(frozen=True)
class Peaks:
    """Moffat fits to peaks. Positions are (y, x) and widths are FWHM, both in pixels.

    ``shape`` is (e1, e2), of size (a² - b²) / (a² + b²). ``wings`` is the light at 1.5 FWHM over the
    height, or NaN. A ``starlike`` peak is round and has no halo.
    """

    position: Image
    height: Image
    width: Image
    shape: Image
    snr: Image
    wings: Image
    wings_error: Image
    starlike: Mask

    def __getitem__(self, chosen: Array) -> "Peaks":
        """Select some of the peaks."""
        return Peaks(*(values[chosen] for values in vars(self).values()))

    def __len__(self) -> int:
        return len(self.snr)

    @property
    def width_error(self) -> Image:
        """The fractional error of each width."""
        return 1.6 / self.snr

    @property
    def precise(self) -> Mask:
        """Which widths are known to 3%, well enough to tell a star from most galaxies."""
        return self.width_error < 0.03

    @property
    def shape_error(self) -> Image:
        """The error of each component of the shapes."""
        return 2.2 / self.snr


def cutouts(image: Array, centres: Array, half: int) -> Array:
    """Cut squares around the pixels nearest ``centres``, with zeros outside the image."""
    return cut_squares(image, np.rint(centres).astype(int) - half, 2 * half + 1)


def _local_maxima(significance: Image, usable: Mask) -> Image:
    smooth = filtered(significance, (_SMOOTHING / _SMOOTHING.sum()).tolist(), "symmetric")
    y, x = marked(smooth > 2.0).T
    # The nearest rivals leave the fewest candidates.
    for dy, dx in sorted(itertools.product(range(-2, 3), repeat=2), key=np.linalg.norm)[1:]:
        rival = smooth[(y + dy).clip(0, len(smooth) - 1), (x + dx).clip(0, smooth.shape[1] - 1)]
        highest = smooth[y, x] >= rival
        y = y[highest]
        x = x[highest]
    centres = np.stack([y, x], axis=1)
    around = cutouts(smooth, centres, 4)[:, ::4, ::4].reshape(-1, 9)
    contrast = smooth[y, x] - np.median(around, axis=1)
    intact = cutouts(usable, centres, 1).all(axis=(1, 2))
    order = np.argsort(-contrast)
    return centres[order[intact[order] & (contrast[order] > 1)][:_MOST_PEAKS]].astype(float)


def _fit_moffats(significance: Image, usable: Mask, centres: Image) -> tuple[Image, Image, Array]:
    """Fit an elliptical Moffat on a pedestal around every centre at once, by damped Gauss-Newton.

    Returns rows of (height, pedestal, y, x, log radius, e1, e2), their chi-squares and their pixel counts.
    """
    inner = radii(2 * _FIT_HALF + 1) <= _FIT_HALF
    y, x = np.indices(inner.shape, np.float32)[:, inner] - _FIT_HALF
    stamps = cutouts(significance, centres, _FIT_HALF)
    peak = stamps[:, _FIT_HALF, _FIT_HALF, None].clip(1e-30)
    values = np.ascontiguousarray(stamps[:, inner] / peak)
    weights = np.ascontiguousarray(cutouts(usable, centres, _FIT_HALF)[:, inner], np.float32)
    fits = np.tile(np.array([1, 0, 0, 0, np.log(4.5), 0, 0], np.float32), (len(stamps), 1))
    for _ in range(12):
        height, pedestal, y0, x0, log_radius, e1, e2 = fits.T[:, :, None]
        dy = y - y0
        dx = x - x0
        inverse = np.exp(-2 * log_radius)
        distance = inverse * ((1 - e1) * dx**2 + (1 + e1) * dy**2 - 2 * e2 * dx * dy)
        shape = (1 + distance) ** -_BETA
        slope = _BETA * height * shape / (1 + distance)
        along = slope * inverse
        columns = [
            shape,
            np.ones_like(shape),
            2 * along * ((1 + e1) * dy - e2 * dx),
            2 * along * ((1 - e1) * dx - e2 * dy),
            2 * slope * distance,
            along * (dx**2 - dy**2),
            2 * along * dx * dy,
        ]
        residual = values - pedestal - height * shape
        terms = np.stack([*columns, residual], axis=1)
        products = (terms[:, :7] * weights[:, None]) @ terms.mT
        fits += np.linalg.solve(products[..., :7] + 0.01 * np.eye(7), products[..., 7:])[..., 0].clip(
            -0.4, 0.4
        )
        fits[:, 5:] = fits[:, 5:].clip(-0.65, 0.65)
    fits[:, :2] *= peak
    return fits, (weights * (residual * peak) ** 2).sum(axis=1), weights.sum(axis=1)


def _outskirts(significance: Image, usable: Mask, positions: Image, widths: Image) -> Image:
    """Return rows of the light at 1.5 and 2.5 FWHM above that at 4.5, and of the unevenness at 2.5 and 4.5.

    A row is NaN where a ring has too few pixels.
    """
    distance = radii(2 * _PROFILE_HALF + 1).ravel()
    outwards = np.argsort(distance)
    stamps, valid = (
        cutouts(each, positions, _PROFILE_HALF).reshape(-1, distance.size) for each in (significance, usable)
    )
    quartiles = []
    counts = []
    for multiple in (1.5, 2.5, 4.5):
        radius = np.minimum(multiple * widths, _PROFILE_HALF - 1)
        first, last = distance[outwards].searchsorted([radius - 0.2 * widths, radius + 0.2 * widths])
        ranks = first[:, None] + np.arange((last - first).max(initial=1))
        pixels = np.arange(len(widths))[:, None], outwards.take(ranks, mode="clip")
        on_ring = valid[pixels] & (ranks < last[:, None])
        rings = np.sort(np.where(on_ring, stamps[pixels], np.nan))
        counts.append(on_ring.sum(axis=1))
        quartiles.append(np.take_along_axis(rings, counts[-1][:, None] * np.arange(1, 4) // 4, axis=1))
    low, median, high = np.transpose(quartiles, (2, 0, 1))
    return np.where(np.min(counts, axis=0) >= 10, [*(median[:2] - median[2]), *(high - low)[1:]], np.nan).T


def find_peaks(significance: Image, usable: Mask) -> Peaks:
    """Measure the peaks that a Moffat profile fits, in a sky-subtracted image in units of its noise."""
    centres = _local_maxima(significance, usable)
    batches = np.array_split(centres, len(centres) // _PEAKS_AT_ONCE + 1)
    fitted = in_threads(partial(_fit_moffats, significance, usable), batches)
    fits, chi_square, pixels = map(np.concatenate, zip(*fitted, strict=True))
    height = fits[:, 0]
    stretch = np.hypot(fits[:, 5], fits[:, 6])
    diameter = 2 * np.exp(fits[:, 4]) * np.sqrt(2 ** (1 / _BETA) - 1)
    width = diameter / (1 - stretch**2) ** 0.25
    minor_width = diameter / np.sqrt(1 + stretch)
    # A peak that an edge or a hole cuts loses signal, and its centre is harder to tell from its width.
    coverage = cutouts(usable, centres, 3).mean(axis=(1, 2))
    snr = np.maximum(0.75 * height * width * coverage**2, 1e-3)
    # Blends and saturated cores leave more than noise and a Moffat's usual misfit.
    fitting = chi_square < 1.6 * pixels + (0.05 * height * width) ** 2
    fitting &= (snr > _LEAST_SNR / 2) & (abs(fits[:, 2:4]) < 2).all(axis=1) & (minor_width > _WIDTH_RANGE[0])
    position = centres + fits[:, 2:4]
    likely = fitting & (snr > _LEAST_SNR) & (stretch < 0.25 + 3 / snr) & (width < _WIDTH_RANGE[1])
    # A star whose very centre is cut can still betray a galaxy, but cannot be stacked.
    likely &= cutouts(usable, position, 1).all(axis=(1, 2))
    outskirts = np.full((4, len(snr)), np.nan)
    outskirts[:, likely] = _outskirts(significance, usable, position[likely], width[likely]).T
    near, middle, unevenness, far_unevenness = outskirts
    # A nucleus has its galaxy centred on it. Other light makes the rings uneven, and says nothing.
    slack = 0.3 + 0.4 * unevenness
    return Peaks(
        position=position,
        height=height,
        width=width,
        shape=fits[:, 5:],
        snr=snr,
        wings=near / height.clip(1e-3),
        # Noise alone has quartiles 1.35 apart, and averages out around a ring. Other light does not.
        wings_error=np.maximum(0.2, far_unevenness - 1.35) / height.clip(1e-3),
        starlike=(near < 0.055 * height + slack) & (middle < 0.011 * height + slack),
    )[fitting]
