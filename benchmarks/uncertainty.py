"""Measure how often simulated truth lies within the errors that eight posterior samples give."""

from functools import partial

import numpy as np
import sep
from bias import measured
from drawing import CUTOFFS, SEED, SIGMA
from running import main

from astro_fluxflow.optics.pyramid import bin_pixels
from astro_fluxflow.simulation.mock import mock_coadd

SAMPLES = 8
# In nanomaggies a pixel at x4, about as in COSMOS.
TRUTH_NOISE = 0.00045


def pixels(run, scale):
    """The share of source pixels within STD, and the noise of their truth, by thirds of brightness."""
    for camera, fwhm in (("DECam", 0.9), ("BASS", 1.6)):
        hdus = mock_coadd(432, seed=SEED, fwhm=fwhm, cutoff=CUTOFFS[camera])
        result, noise = run(hdus, psf=hdus["PSF"].data, samples=SAMPLES), TRUTH_NOISE * 4 / scale
        truth = bin_pixels(hdus["TRUTH"].data, 4 // scale)
        truth = truth + np.random.default_rng(SEED).normal(0, noise, truth.shape)
        sources = (sep.extract(truth, 2 * noise, minarea=5, segmentation_map=True)[1] > 0) & (
            result.mask == 0
        )
        within = (abs(truth - result.data) < np.hypot(result.std, noise))[sources][np.argsort(truth[sources])]
        shares = map(np.mean, np.array_split(within, 3))
        yield {"noise": camera, **dict(zip(("faint", "middle", "bright"), shares, strict=True))}


def shapes(run, scale):
    """The share of galaxies whose true e1, e2 and size are within the catalogue's errors."""
    for snr, ours, true in measured(partial(run, samples=SAMPLES), "DECam", 1.0, SIGMA):
        shares = {
            name: np.mean(abs(ours[name] - true[name]) < ours[f"{name}_err"]) for name in ("e1", "e2", "size")
        }
        yield {"S/N": snr, **shares}


if __name__ == "__main__":
    main(__doc__, (pixels, shapes), {})
