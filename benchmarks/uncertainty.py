"""Measure how often simulated truth lies within STD, and within the scatter of eight posterior samples.

Pixels and apertures are chosen by the output, which is all that a user can choose by.
"""

from functools import lru_cache, partial

import numpy as np
import sep
from bias import measured
from drawing import CUTOFFS, PIXEL, SEED, SIGMA
from running import main
from skimage.feature import peak_local_max
from skimage.filters import gaussian

from astro_fluxflow.arrays.pyramid import bin_pixels
from astro_fluxflow.simulation.mock import mock_coadd

SAMPLES = 8
FIELDS = (("i", "DECam", 0.9), ("i", "BASS", 1.6), ("griz", "DECam", 1.1))
# Edges of the bins of brightness, in units of the input's noise.
PIXEL_EDGES = (0.3, 1, 3, 10, 30, np.inf)
APERTURE_EDGES = (3, 10, 30, 100, np.inf)


@lru_cache(maxsize=len(FIELDS))
def sampled(run, scale, bands, camera, fwhm):
    """Return the image, STD, truth and samples, with a band axis and in units of the noise."""
    side = 768 if len(bands) == 1 else 432
    hdus = mock_coadd(side, seed=SEED, bands=bands, fwhm=fwhm, cutoff=CUTOFFS[camera], enriched=True)
    result = run(hdus, psf=hdus["PSF"].data, samples=SAMPLES)
    noise = hdus["INVVAR"].data[..., :1, :1] ** -0.5
    truth = bin_pixels(hdus["TRUTH"].data, 4 // scale)
    image = np.where(result.mask == 0, result.data, 0)
    cubes = (image, result.std, truth, *result.samples)
    return [(cube / noise).reshape(len(bands), side * scale, side * scale).astype(float) for cube in cubes]


def shares_by_brightness(within, brightness, edges):
    index = np.digitize(brightness, edges) - 1
    return {f"from {edge}": within[index == bin_].mean() for bin_, edge in enumerate(edges[:-1])}


def pixels(run, scale):
    """The share of pixels within STD of the truth, by their surface brightness over the noise."""
    for field in FIELDS:
        image, std, truth, *_ = sampled(run, scale, *field)
        shares = shares_by_brightness(abs(truth - image) < std, image * scale**2, PIXEL_EDGES)
        yield {"bands": field[0], "noise": field[1], **shares}


def aperture_fluxes(cubes, peaks, radius):
    """Sum each cube around the peaks, in all its bands."""
    y, x = peaks.T
    return np.array(
        [np.concatenate([sep.sum_circle(band, x, y, radius)[0] for band in cube]) for cube in cubes]
    )


def apertures(run, scale):
    """The share of peaks whose flux is within the samples' scatter of the truth's, by S/N."""
    for field in FIELDS:
        image, _, truth, *samples = sampled(run, scale, *field)
        smooth = gaussian(image.mean(0) * scale**2, scale)
        peaks = peak_local_max(smooth, 2 * scale, threshold_abs=0.5, exclude_border=16 * scale)
        for arcsec in (0.5, 1.0):
            ours, true, *drawn = aperture_fluxes((image, truth, *samples), peaks, arcsec / PIXEL * scale)
            within = abs(ours - true) < np.std(drawn, axis=0, ddof=1)
            snr = ours / (np.sqrt(np.pi) * arcsec / PIXEL)
            shares = shares_by_brightness(within, snr, APERTURE_EDGES)
            yield {"bands": field[0], "noise": field[1], "radius": arcsec, **shares}


def shapes(run, scale):
    """The share of galaxies whose true e1, e2 and size are within the catalogue's errors."""
    for snr, ours, true in measured(partial(run, samples=SAMPLES), "DECam", 1.0, SIGMA):
        shares = {
            name: np.mean(abs(ours[name] - true[name]) < ours[f"{name}_err"]) for name in ("e1", "e2", "size")
        }
        yield {"S/N": snr, **shares}


if __name__ == "__main__":
    main(__doc__, (pixels, apertures, shapes), {})
