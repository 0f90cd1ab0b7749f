"""Turn images of stars into a PSF stamp."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from ..arrays.filters import quantile
from ..arrays.fourier import radii
from ..arrays.masks import grow
from ..arrays.types import Array, Image, Mask
from ..optics import psf
from .peaks import Peaks, cutouts

# Stars differ by this fraction of their light, so beyond some brightness they count equally.
_VARIETY = 0.02
# As a fraction of the flux a pixel: no star's far wings are known better than `_VARIETY` of this.
_WINGS = 1e-3
# So many of the best stars show what is the PSF's own structure.
_TYPICAL_STARS = 15


@dataclass(frozen=True)
class StarStamps:
    """Centred images of stars at about unit flux, each pixel's weight, and their typical FWHM.

    ``on_light`` says which stars lie on a galaxy or a halo.
    """

    images: Image
    weights: Image
    width: float
    on_light: Mask

    def stack(self, chosen: Array = slice(None)) -> tuple[Image, Image]:
        """Return the weighted mean of the ``chosen`` stars, and its error."""
        total = self.weights[chosen].sum(axis=0) + 1e-6
        return (self.images[chosen] * self.weights[chosen]).sum(axis=0) / total, total**-0.5


def _ring_medians(image: Image, valid: Mask, ring: Array) -> Image:
    """Replace each pixel by the median of the valid pixels at its radius."""
    rings = ring[valid].astype(np.uint8)
    values = image[valid]
    order = np.argsort(values)
    counts = np.bincount(rings)
    order = order[np.argsort(rings[order], kind="stable")]
    present = np.flatnonzero(counts)
    middles = (np.cumsum(counts) - counts + counts // 2)[present]
    return np.interp(np.arange(ring.max() + 1), present, values[order[middles]])[ring]


def cut_stars(data: Image, usable: Mask, stars: Peaks, sigma: Image) -> StarStamps:
    """Cut out and centre ``stars``, where the noise is ``sigma``, with their neighbours masked."""
    half = psf.STAMP_SIZE // 2
    distance = radii(psf.STAMP_SIZE)
    ring = np.rint(distance).astype(int)
    images = []
    profiles = []
    valids = []
    errors = []
    on_light = []
    pieces = zip(cutouts(data, stars.position, half), cutouts(usable, stars.position, half), strict=True)
    for index, (piece, valid) in enumerate(pieces):
        star = stars[index]
        noise = sigma[index]
        image = psf.recentre(piece * valid, tuple(half + star.position - np.rint(star.position)))
        valid = valid if valid.all() else ~grow(~valid, 1)
        profile = _ring_medians(image, valid, ring)
        outer = valid & (distance > 2 * star.width)
        scatter = max(noise, 1.48 * quantile(abs(image - profile)[outer], 0.5)) if outer.any() else noise
        pedestal = quantile(profile[distance > min(4 * float(star.width), half - 4)], 0.5)
        flux = 1.7 * star.height * noise * star.width**2
        images.append((image - pedestal) / flux)
        profiles.append((profile - pedestal) / flux)
        around = image[valid & (distance > min(3 * float(star.width), half - 4))]
        on_light.append(around.size and quantile(around, 0.8) > noise * (2.5 + 0.002 * star.height))
        valids.append(valid)
        errors.append(scatter / flux)

    light = np.array(images)
    round_light = np.array(profiles)
    error = np.reshape(errors, (-1, 1, 1))
    excess = light - round_light
    if len(stars) >= 3:
        # What most bright stars share, such as coma or a trail, is the PSF and not a neighbour.
        excess -= np.median(excess[np.argsort(errors)[:_TYPICAL_STARS]], axis=0).clip(0)
    intruder = ndimage.uniform_filter(excess, (1, 3, 3)) > 1.3 * error + 0.6 * abs(round_light)
    masked = ndimage.maximum_filter(intruder, (1, 5, 5)) & (distance > stars.width[:, None, None])
    weights = (np.array(valids) & ~masked) / (
        error**2 + (_VARIETY * round_light) ** 2 + _VARIETY**2 * _WINGS**2
    )
    return StarStamps(light, weights, float(np.median(stars.width)), np.array(on_light, bool))


def denoise(stack: Image, error: Image, width: float) -> Image:
    """Return a standard stamp that follows ``stack`` where it is well measured, and a fit elsewhere.

    The fit is an elliptical Moffat with a wider halo, drawn towards the survey's typical wings.
    """
    y, x = np.indices(stack.shape) - psf.STAMP_SIZE // 2
    peak = stack[psf.STAMP_SIZE // 2, psf.STAMP_SIZE // 2]
    stack = stack / peak
    error = error / peak
    tolerance = np.hypot(error, 0.01 * stack)

    def model(values: Image) -> Image:
        height, size, beta, halo, e1, e2, _ = values
        radius = np.sqrt((1 - e1) * x**2 + (1 + e1) * y**2 - 2 * e2 * x * y)
        return height * psf.moffat_profile(radius, size, beta) + halo * psf.moffat_profile(
            radius, 3 * size, 1.8
        )

    def misfit(values: Image) -> Image:
        priors = [np.log(values[2] / 3.2) / 0.2, (values[3] - 0.002) / 0.002]
        return np.append((model(values) + values[6] - stack) / tolerance, priors)

    low = [0.2, 1.2, 1.8, 0, -0.5, -0.5, -0.1]
    high = [3, 15, 12, 0.03, 0.5, 0.5, 0.1]
    start = [1, width, 3.2, 0.002, 0, 0, 0]
    best = optimize.least_squares(
        misfit, start, bounds=(low, high), loss="soft_l1", f_scale=2, x_scale="jac", ftol=1e-5
    ).x
    smooth = model(best)
    departure = stack - best[6] - smooth
    # Where single pixels are too noisy, their local mean may still show a lobe.
    fine, coarse = (smooth**2 / (smooth**2 + (factor * error) ** 2) for factor in (15, 3))
    broad = ndimage.gaussian_filter(coarse * departure, width / 4)
    return psf.standardise(smooth + fine * departure + (1 - fine) * broad)
