"""The background under the sources, and the noise of blank sky."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..arrays.masks import grow
from ..arrays.mesh import Mesh, cell_counts, cell_quantiles
from ..arrays.out_of_core import loaded
from ..arrays.pyramid import bin_pixels
from ..arrays.types import Array, Image, Mask, Shape
from .cutouts import Cutouts
from .frame import FrameBand

# The sky is measured on blocks of this many pixels a side. The lengths below count blocks.
_BLOCK = 4
_CELL, _SMOOTHING = 16, 20
_STRIPE_CELL = 4
# In stripe cells: about 2.2 arcminutes by 1, which few galaxies are.
_STRIPE_LENGTH, _STRIPE_WIDTH = 31, 15
# In units of the noise of one pixel: smoothed light above this is not blank sky.
_LIT = 0.3
# A field with less blank sky than this is filled by its sources.
_LEAST_BLANK = 0.4


# In units of the noise of one pixel: a pixel with less of the sources' light than this is blank.
_FAINTEST_MODEL = 0.1
# In the same units: wings fainter than this, true or not, hardly change the sky's level.
_FAINT_WINGS = 0.01
# The sigmas, in pixels, of the Gaussian weights under which the noise and the sky's level are checked.
_NOISE_SCALE = 2.25
_SKY_SCALE = 9.0
_MOST_BLANKS = 1000
# In units of the noise of one pixel: the error of the sky's level where too little is blank to measure it.
_TYPICAL_SKY_ERROR = 0.02


@dataclass(frozen=True)
class Background:
    """The sky's level, the noise of a survey pixel, and an error of the level if it is a guess."""

    level: Mesh
    rms: Mesh
    error: float = 0.0

    def rise(self, positions: Image, side: int) -> Image:
        """Return how far the level stands above that at the corners of a square around each position.

        Such a rise may be a source's own faint wings.
        """
        corners = side / 2 * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
        around = np.median([self.level.sample(positions + corner) for corner in corners], axis=0)
        return (self.level.sample(positions) - around).clip(0)


def _stripes(light: Image, sigma: float) -> Image:
    """Map the long, narrow, faint bands along either axis that a detector leaves in a coadd."""
    cells = cell_counts(light.shape, _STRIPE_CELL)
    medians, found = cell_quantiles(light, cells, 0.5), np.zeros(cells)
    # A cell without data repeats its nearest neighbour, which would draw a source at an edge into a band.
    covered = cell_quantiles(np.isfinite(light).astype(np.float32), cells, 0.5) > 0
    for level, stripes, real in ((medians, found, covered), (medians.T, found.T, covered.T)):
        if len(level) > _STRIPE_LENGTH:
            along = ndimage.median_filter(level, (_STRIPE_LENGTH, 1))
            narrow = along - ndimage.median_filter(along, (1, 2 * _STRIPE_WIDTH + 1), mode="mirror")
            labels, _ = ndimage.label(abs(narrow) > _LIT / 3 * sigma)
            for label, box in enumerate(ndimage.find_objects(labels), 1):
                strong = (labels[box] == label) & real[box] & (abs(narrow[box]) > _LIT * sigma)
                if strong.any(axis=1).sum() >= _STRIPE_LENGTH and abs(narrow[box]).max() < 3 * sigma:
                    stripes[labels == label] += narrow[labels == label]
    return Mesh(found, light.shape).full()


def _local_mean(light: Image, weight: Image, cells: Shape) -> Image:
    """Average around each cell. The whole field's mean stands in where no weight is near."""
    sides = zip(light.shape, cells, strict=True)
    rows, columns = (np.linspace(0, length, count, endpoint=False).astype(int) for length, count in sides)

    def spread(values: Array) -> Image:
        sums = np.add.reduceat(np.add.reduceat(values, rows, 0, float), columns, 1)
        return ndimage.gaussian_filter(sums, _SMOOTHING * np.divide(cells, light.shape), mode="nearest")

    return (spread(light * weight) + 30 * np.average(light, weights=weight)) / (spread(weight) + 30)


def _blank(excess: Image, threshold: Image) -> Mask:
    return np.isfinite(excess) & ~grow((excess > threshold) | (excess < -3 * threshold), 2)


def _follow(light: Image, smooth: Image, weight: Image, threshold: Image) -> tuple[Image, float]:
    """Return the level of the blank blocks, and what fraction of the known ones they are."""
    cells = cell_counts(light.shape, _CELL)
    level = Mesh(ndimage.grey_opening(cell_quantiles(smooth, cells, 0.5), 5), light.shape).full()
    for _ in range(2):
        blank = _blank(smooth - level, threshold)
        fraction = np.count_nonzero(blank) / np.count_nonzero(weight)
        if fraction < _LEAST_BLANK:
            break
        level = Mesh(_local_mean(light, weight * blank, cells), light.shape).full()
    return level, float(fraction)


def _tilt(smooth: Image) -> Image:
    """Return the plane through zero that has the image's median slopes."""
    plane = np.zeros(smooth.shape, np.float32)
    for values, view in ((smooth, plane), (smooth.T, plane.T)):
        lag = max(int(np.isfinite(values).any(axis=1).sum()) // 3, 1)
        rises = values[lag:] - values[:-lag]
        rises = rises[np.isfinite(rises)]
        if rises.size:
            view += (np.median(rises) / lag * (np.arange(len(view)) - len(view) / 2))[:, None]
    return plane


def _under_a_full_field(band: FrameBand, known: Mask, sigma: Mesh) -> Background:
    """Take the sky as already subtracted, unless the darkest gaps are far from zero."""
    zoom = band.image.shape[0] // len(known)
    noise = float(np.median(sigma.values))
    light = ndimage.uniform_filter(bin_pixels(loaded(band.image), zoom), _BLOCK)[known]
    darkest, median = np.quantile(light, [0.02, 0.5])
    darkest += 2 * noise / _BLOCK / zoom
    subtracted = abs(darkest) < max(2 * noise, (median - darkest) / 3)
    level = Mesh(np.full((1, 1), 0 if subtracted else darkest), sigma.shape)
    return Background(level, sigma, min(abs(darkest), median - darkest) / 4)


def measure_background(band: FrameBand) -> Background:
    """Average the pixels that hold no source, so that no galaxy's outskirts count as sky."""
    invvar = loaded(band.invvar)
    shape = invvar.shape
    known = invvar > 0
    if not known.any():  # Any noise will do, since nothing is measured.
        return Background(Mesh(np.zeros((1, 1)), shape), Mesh(np.ones((1, 1)), shape))
    sigma = cell_quantiles(np.where(known, invvar, np.nan), cell_counts(shape), 0.5) ** -0.5
    padding = [(0, -length % _BLOCK) for length in shape]
    total, count = (
        bin_pixels(np.pad(each * known, padding), _BLOCK) for each in (loaded(band.observed), np.uint8(1))
    )
    weight, typical = count.astype(np.float32), float(np.median(sigma))
    smooth = ndimage.gaussian_filter(total, 1) / np.where(count, ndimage.gaussian_filter(weight, 1), np.nan)
    stripes = _stripes(smooth, typical)
    light, smooth = total / weight.clip(1) - stripes, smooth - stripes

    threshold = _LIT * Mesh(sigma, total.shape).full()
    level, blank = _follow(light, smooth, weight, threshold)
    tilt = _tilt(smooth)
    # The wing of a large galaxy is tilted too, but does not leave blank sky when the tilt is taken out.
    if np.ptp(tilt) > _LIT * typical:
        other, more = _follow(light - tilt, smooth - tilt, weight, threshold)
        level, blank = (other + tilt, more) if more > blank else (level, blank)
    if blank < _LEAST_BLANK:
        return _under_a_full_field(band, known, Mesh(sigma, shape))
    return Background(Mesh(level + stripes, shape), Mesh(sigma, shape))


def blank_sky_noise(light: Image, model: Image, invvar: Image, rms: float) -> tuple[float, float, float]:
    """Measure the scatter of weighted sums where the ``model`` is empty, undetected sources included.

    Returns the noise over that of ``invvar``, the error of the sky's level, and a correction to that
    level, which had taken in the sources' faint wings. A small field holds few independent samples,
    so its results are drawn towards the usual ones.
    """
    blank = (model < _FAINTEST_MODEL * rms) & (invvar > 0)
    area = np.count_nonzero(blank)
    step = max(int(np.sqrt(area / _MOST_BLANKS)), 3)
    places = step * np.argwhere(blank[::step, ::step]).astype(float)
    usual = _TYPICAL_SKY_ERROR * rms
    if len(places) < 10:
        return 1.0, usual, 0.0
    cutouts = Cutouts(np.arange(len(places)), places, int(6 * _SKY_SCALE))
    weight = cutouts.cut(invvar)
    wings = cutouts.cut(model)
    weighted = (cutouts.cut(light) - wings) * weight

    def sums(scale: float) -> tuple[Image, float, float]:
        """Return the pulls, the error of a level, and how far to trust them."""
        window = np.exp(-0.5 * (cutouts.offsets()[0][0] / scale).clip(-6, 6) ** 2)
        error = np.sqrt(weight @ window**2 @ window**2)
        pulls = weighted @ window @ window / error
        samples = min(area / (4 * np.pi * scale**2), len(places))
        return pulls, float(np.median(error / (weight @ window @ window))), samples / (samples + 100)

    # Detected peaks have taken the upper tail at the scale of the seeing.
    pulls, _, trust = sums(_NOISE_SCALE)
    low, middle = np.quantile(pulls, [0.1587, 0.5])
    factor = np.clip(middle - low, 1, 3) ** trust
    pulls, level_error, trust = sums(_SKY_SCALE)
    low, high = np.quantile(pulls, [0.1587, 0.8413])
    excess = max((high - low) ** 2 / 4 - factor**2, 0) * level_error**2
    error = np.sqrt(trust * excess + (1 - trust) * usual**2)
    # A profile's far wings may not be real, so the level is taken where the model has least of them.
    faintness = (_FAINT_WINGS * rms + abs(wings.mean(axis=(1, 2)))) ** -2.0
    level = float(np.quantile(pulls, 0.5, weights=faintness, method="inverted_cdf"))
    return float(factor), float(error), float(trust * min(level, 0) * level_error)
