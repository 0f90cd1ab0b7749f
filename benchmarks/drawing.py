"""Fields drawn directly by GalSim, independently of the training simulator's sources and PSFs."""

import galsim
import numpy as np
from astropy.io import fits

from astro_fluxflow.optics.psf import SURVEY_PIXEL as PIXEL
from astro_fluxflow.training.defects import correlated_noise

SIGMA, SEED = 0.005, 4242
SEEING = galsim.Kolmogorov(fwhm=1.0).shear(g1=0.02) * 0.9 + galsim.Moffat(2.5, fwhm=1.8) * 0.1
CUTOFFS = {"white": 5.0, "DECam": 0.45, "BASS": 0.28}


def psf_image(seeing=SEEING):
    return seeing.drawImage(nx=63, ny=63, scale=PIXEL)


def star_error(seeing=SEEING):
    """Return the error of a star's flux."""
    return SIGMA / np.linalg.norm(psf_image(seeing).array)


def noisy(clean, cutoff=0.45, seed=SEED):
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -PIXEL / 3600, "CDELT2": PIXEL / 3600}
    cards |= {"CRVAL1": 150.0, "CRVAL2": 0.0, "CRPIX1": 1.0, "CRPIX2": 1.0}
    noise = SIGMA * correlated_noise(np.random.default_rng(seed), len(clean), cutoff)[0]
    return fits.HDUList([fits.PrimaryHDU(clean + noise, fits.Header({**cards, "BUNIT": "nanomaggy"}))])


def observe(run, clean, seeing=SEEING, cutoff=0.45, seed=SEED):
    return run(noisy(clean, cutoff, seed), psf=psf_image(seeing).array)


def grid_of(profiles, spacing=64):
    """Draw a square number of profiles apart from each other; return the image and their (y, x)."""
    side = round(len(profiles) ** 0.5)
    image = galsim.ImageF(side * spacing, side * spacing, scale=PIXEL, xmin=0, ymin=0)
    places = spacing * (np.indices((side, side)).reshape(2, -1).T + 0.5)
    places += np.random.default_rng(SEED).random(places.shape) - 0.5
    for profile, (y, x) in zip(profiles, places, strict=True):
        stamp = profile.drawImage(nx=2 * spacing, ny=2 * spacing, scale=PIXEL, center=(x, y))
        image[stamp.bounds & image.bounds] += stamp[stamp.bounds & image.bounds]
    return image.array, places
