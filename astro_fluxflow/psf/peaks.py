"""Measure a field's peaks, and say which are round and isolated enough to be stars."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..arrays.fourier import radii
from ..arrays.types import Array, Image, Mask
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
    rows, columns = np.rint(centres).astype(int).T[:, :, None] + np.arange(-half, half + 1)
    inside_rows = rows.clip(0, image.shape[0] - 1)
    inside_columns = columns.clip(0, image.shape[1] - 1)
    inside = (rows == inside_rows)[:, :, None] & (columns == inside_columns)[:, None, :]
    return image[inside_rows[:, :, None], inside_columns[:, None, :]] * inside


def _local_maxima(significance: Image, usable: Mask) -> Image:
    smooth = ndimage.gaussian_filter(significance, 1.2, truncate=2.5)
    y, x = np.nonzero(smooth > 2.0)
    for dy, dx in np.ndindex(5, 5):
        rival = smooth[(y + dy - 2).clip(0, len(smooth) - 1), (x + dx - 2).clip(0, smooth.shape[1] - 1)]
        highest = smooth[y, x] >= rival
        y = y[highest]
        x = x[highest]
    centres = np.stack([y, x], axis=1)
    around = cutouts(smooth, centres, 4)[:, ::4, ::4].reshape(-1, 9)
    contrast = smooth[y, x] - np.median(around, axis=1)
    whole = cutouts(usable, centres, 1).all(axis=(1, 2))
    order = np.argsort(-contrast)
    return centres[order[whole[order] & (contrast[order] > 1)][:_MOST_PEAKS]].astype(float)


def _fit_moffats(stamps: Image, weights: Image) -> tuple[Image, Image]:
    """Fit an elliptical Moffat on a pedestal to every stamp at once, by damped Gauss-Newton.

    Returns rows of (height, pedestal, y, x, log radius, e1, e2), and the residual stamps.
    """
    y, x = (axis.ravel() for axis in np.indices(stamps.shape[1:], np.float32) - _FIT_HALF)
    peak = stamps[:, _FIT_HALF, _FIT_HALF, None].clip(1e-30)
    values = stamps.reshape(-1, y.size) / peak
    weights = weights.reshape(-1, y.size)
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
        jacobian = np.stack(columns, axis=1) * weights[:, None]
        residual = (values - pedestal - height * shape) * weights
        normal = jacobian @ jacobian.transpose(0, 2, 1) + 0.01 * np.eye(7)
        fits += np.linalg.solve(normal, jacobian @ residual[..., None])[..., 0].clip(-0.4, 0.4)
        fits[:, 5:] = fits[:, 5:].clip(-0.65, 0.65)
    fits[:, :2] *= peak
    return fits, (residual * peak).reshape(stamps.shape)


def _outskirts(significance: Image, usable: Mask, positions: Image, widths: Image) -> Image:
    """Return rows of the light at 1.5 and 2.5 FWHM above that at 4.5, and of the unevenness at 2.5 and 4.5.

    A row is NaN where a ring has too few pixels.
    """
    distance = radii(2 * _PROFILE_HALF + 1)
    stamps, valid = (cutouts(each, positions, _PROFILE_HALF) for each in (significance, usable))
    rows = np.full((len(widths), 4), np.nan)
    for index, width in enumerate(widths):
        radius = np.minimum(np.array([1.5, 2.5, 4.5]) * width, _PROFILE_HALF - 1)
        rings = [
            np.sort(stamps[index][valid[index] & (abs(distance - each) < 0.2 * width)]) for each in radius
        ]
        if min(map(len, rings)) >= 10:
            low, median, high = np.transpose([ring[len(ring) * np.arange(1, 4) // 4] for ring in rings])
            rows[index] = *(median[:2] - median[2]), *(high - low)[1:]
    return rows


def find_peaks(significance: Image, usable: Mask) -> Peaks:
    """Measure the peaks that a Moffat profile fits, in a sky-subtracted image in units of its noise."""
    centres = _local_maxima(significance, usable)
    inner = radii(2 * _FIT_HALF + 1) <= _FIT_HALF
    weights = (cutouts(usable, centres, _FIT_HALF) & inner).astype(np.float32)
    fits, residuals = _fit_moffats(cutouts(significance, centres, _FIT_HALF), weights)
    height = fits[:, 0]
    stretch = np.hypot(fits[:, 5], fits[:, 6])
    diameter = 2 * np.exp(fits[:, 4]) * np.sqrt(2 ** (1 / _BETA) - 1)
    width = diameter / (1 - stretch**2) ** 0.25
    minor_width = diameter / np.sqrt(1 + stretch)
    # A peak that an edge or a hole cuts loses signal, and its centre is harder to tell from its width.
    coverage = cutouts(usable, centres, 3).mean(axis=(1, 2))
    snr = np.maximum(0.75 * height * width * coverage**2, 1e-3)
    # Blends and saturated cores leave more than noise and a Moffat's usual misfit.
    fitting = (residuals**2).sum(axis=(1, 2)) < 1.6 * weights.sum(axis=(1, 2)) + (0.05 * height * width) ** 2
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
