"""PSF stamps on the survey grid, and the target PSF on the fine grid.

SciPy is imported late, so that a machine that only trains need not have it.
"""

import math
from functools import lru_cache

import numpy as np

from ..arrays.fourier import radii, taper
from ..arrays.types import Array, Image

#: The survey's pixel, in arcsec.
SURVEY_PIXEL = 0.262
#: The side of every observed-PSF stamp, in survey pixels.
STAMP_SIZE = 63
# In pixels: a quintic spline through one pixel has fallen to 1e-7 here.
_SPLINE_REACH = 19
#: The Moffat index that stands in for DECam's wings when only a width is known.
TYPICAL_BETA = 2.8

#: ``(flux fraction, sigma in arcsec)`` of each round Gaussian in a target PSF.
GaussianMixture = tuple[tuple[float, float], ...]
#: Follows the azimuthally averaged transfer function of HST ACS F814W to 0.005.
ACS_F814W: GaussianMixture = ((0.288, 0.0376), (0.573, 0.0723), (0.085, 0.2105), (0.054, 0.3785))

# A Gaussian's FWHM in sigmas. Astropy has the constant, but a machine that only trains need not have Astropy.
_FWHM_TO_SIGMAS = 2.355
_erf = np.vectorize(math.erf, [float])
# The FWHM is measured on a grid this many times finer than the stamp's.
_ZOOM = 8


def target_stamp(
    mixture: GaussianMixture, size: int, pixel: float, offset: tuple[float, float] = (0.0, 0.0)
) -> Image:
    """Integrate a target PSF over pixels of ``pixel`` arcsec, ``offset`` (y, x) pixels off centre."""
    edges = (np.arange(size + 1) - size / 2 - np.array(offset)[:, None]) * pixel
    stamp = np.zeros((size, size))
    for fraction, sigma in mixture:
        stamp += fraction * np.outer(*np.diff(_erf(edges / sigma / np.sqrt(2))))
    return stamp / stamp.sum()


def moffat_profile(radius: Image, width: float, beta: float) -> Image:
    """Evaluate a Moffat profile of peak 1 and FWHM ``width``."""
    return (1 + (2 ** (1 / beta) - 1) * (2 * radius / width) ** 2) ** -beta


def moffat_stamp(width: float, beta: float = TYPICAL_BETA) -> Image:
    """Return a round Moffat stamp whose FWHM, pixel included, is ``width`` survey pixels."""
    return standardise(moffat_profile(radii(STAMP_SIZE), width, beta))


@lru_cache
def _magnifier(size: int) -> Image:
    """Return the matrix that interpolates the middle of a row, by a cubic spline, `_ZOOM` times finer."""
    from scipy import ndimage

    half = min(size // 2, 12)
    axis = size // 2 + np.arange(-half * _ZOOM, half * _ZOOM + 1) / _ZOOM
    return np.transpose([ndimage.map_coordinates(impulse, [axis], order=3) for impulse in np.eye(size)])


def _magnified(stamps: Image) -> Image:
    return _magnifier(stamps.shape[-1]) @ stamps @ _magnifier(stamps.shape[-1]).T


def _half_peak_diameter(fine: Image) -> float:
    return float(2 * np.sqrt(np.count_nonzero(fine > fine.max() / 2) / np.pi) / _ZOOM)


def fwhm(stamp: Image) -> float:
    """Measure, in pixels, the diameter of the circle as large as a centred stamp's half-peak area."""
    return _half_peak_diameter(_magnified(stamp))


def blended_fwhm(stamps: Image, fractions: Image) -> Image:
    """Measure the `fwhm` of each blend of some stamps, given a row of ``fractions`` for each."""
    fine = _magnified(stamps).reshape(len(stamps), -1).astype(np.float32)
    return np.array([_half_peak_diameter(row @ fine) for row in fractions.astype(np.float32)])


def centroid(stamp: Image, start: tuple[float, float], sigma: float) -> tuple[float, float]:
    """Find the (y, x) centroid under a Gaussian window of ``sigma`` pixels that follows it."""
    rows, columns = (np.arange(length) for length in stamp.shape)
    y, x = start
    for _ in range(30):
        along_y, along_x = (np.exp(-0.5 * (d / sigma) ** 2) for d in (rows - y, columns - x))
        total = along_y @ stamp @ along_x
        if total <= 0:
            break
        step_y = (along_y * (rows - y)) @ stamp @ along_x / total
        step_x = along_y @ stamp @ (along_x * (columns - x)) / total
        y = y + 1.5 * step_y
        x = x + 1.5 * step_x
        if np.hypot(step_y, step_x) < 1e-4:
            break
    return float(y), float(x)


@lru_cache(maxsize=4)
def _lags(length: int, step: float) -> tuple[Image, Array]:
    """List the distinct offsets from an image's pixels to a stamp's, and index them for each pair."""
    lags = step * (np.arange(STAMP_SIZE)[:, None] - STAMP_SIZE // 2) - np.arange(length)
    return np.unique(lags, return_inverse=True)


def recentre(image: Image, centre: tuple[float, float], step: float = 1.0) -> Image:
    """Sample a stamp around ``centre`` (y, x), every ``step`` pixels of ``image``."""
    from scipy import ndimage

    # A spline is separable, so each axis is a matrix of its response to one pixel.
    impulse = np.pad([1.0], _SPLINE_REACH)
    down, across = (
        ndimage.map_coordinates(impulse, [middle + lags + _SPLINE_REACH], order=5)[where]
        for middle, (lags, where) in zip(centre, (_lags(side, step) for side in image.shape), strict=True)
    )
    return down @ image @ across.T


def rim(image: Image, inset: int = 0) -> Image:
    """Return the pixels that lie ``inset`` pixels inside an image's edges."""
    inner = image[inset : image.shape[0] - inset, inset : image.shape[1] - inset]
    return np.concatenate([inner[0], inner[-1], inner[1:-1, 0], inner[1:-1, -1]])


def without_pedestal(image: Image) -> Image:
    """Take the sky from under the image of a star. Unlike a star's wings, it is flat or negative."""
    image = np.asarray(image, float)
    outer, inner = (np.median(rim(image, inset)) for inset in (0, min(image.shape) // 8))
    return image - outer if min(image.shape) >= 8 and (outer < 0 or outer > 0.7 * inner) else image


def standardise(stamp: Image, step: float = 1.0) -> Image:
    """Centre any PSF image on a `STAMP_SIZE` stamp of unit sum.

    ``step`` is the number of the image's pixels in one survey pixel.
    """
    stamp = np.asarray(stamp, float)
    y, x = np.unravel_index(stamp.argmax(), stamp.shape)
    width = 2 * np.sqrt(np.count_nonzero(stamp > stamp.max() / 2) / np.pi)
    centred = recentre(stamp, centroid(stamp, (float(y), float(x)), width / 2), step)
    # A round edge leaves no square imprint around very bright stars.
    centred *= taper(radii(STAMP_SIZE), STAMP_SIZE // 2 - 4, STAMP_SIZE // 2 + 1)
    return centred / centred.sum()


def ellipticity(stamp: Image, width: float) -> complex:
    """Measure ``e1 + i e2`` of a centred stamp under a round window of FWHM ``width`` pixels."""
    offsets = np.arange(len(stamp)) - len(stamp) // 2
    position = offsets + 1j * offsets[:, None]
    light = stamp * np.exp(-0.5 * (_FWHM_TO_SIGMAS * abs(position) / width) ** 2)
    return complex((light * position**2).sum() / (light * abs(position) ** 2).sum())
