"""Fields drawn directly by GalSim, independently of the training simulator's sources and PSFs."""

import galsim
import numpy as np
from astropy.io import fits

from astro_fluxflow.evaluation.features import stamp_around
from astro_fluxflow.optics.psf import ACS_F814W
from astro_fluxflow.optics.psf import SURVEY_PIXEL as PIXEL
from astro_fluxflow.simulation.noise import correlated_noise

SIGMA, SEED = 0.005, 4242
SEEING = galsim.Kolmogorov(fwhm=1.0).shear(g1=0.02) * 0.9 + galsim.Moffat(2.5, fwhm=1.8) * 0.1
TARGET = galsim.Add([galsim.Gaussian(sigma=sigma, flux=part) for part, sigma in ACS_F814W])
CUTOFFS = {"white": 5.0, "DECam": 0.45, "BASS": 0.28}


def psf_image(seeing=SEEING):
    return seeing.drawImage(nx=63, ny=63, scale=PIXEL)


def star_error(seeing=SEEING):
    """Return the error of a star's flux."""
    return SIGMA / np.linalg.norm(psf_image(seeing).array)


def noisy(clean, cutoff=0.45, seed=SEED, sigma=SIGMA):
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -PIXEL / 3600, "CDELT2": PIXEL / 3600}
    cards |= {"CRVAL1": 150.0, "CRVAL2": 0.0, "CRPIX1": 1.0, "CRPIX2": 1.0}
    noise = sigma * correlated_noise(np.random.default_rng(seed), len(clean), cutoff)
    return fits.HDUList([fits.PrimaryHDU(clean + noise, fits.Header({**cards, "BUNIT": "nanomaggy"}))])


def observe(run, clean, seeing=SEEING, cutoff=0.45, seed=SEED, sigma=SIGMA):
    return run(noisy(clean, cutoff, seed, sigma), psf=psf_image(seeing).array)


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


def stamps(image, places, scale, reach=2.0):
    """Yield the output within ``reach`` arcsec of each place, and its pixels' offsets as x + iy arcsec."""
    return (stamp_around(image, place, scale, reach) for place in places)


def truth_of(profile, offsets):
    """Draw a profile at the target PSF on the pixels of one of `stamps`."""
    side, pixel = len(offsets), offsets[0, 1].real - offsets[0, 0].real
    centre = -offsets[side // 2, side // 2] / pixel
    sharp = galsim.Convolve(profile, TARGET)
    return sharp.drawImage(nx=side, ny=side, scale=pixel, offset=(centre.real, centre.imag)).array


def half_light_radius(stamp, offsets, reach=1.5):
    """Return the radius, about the source's own centre, that holds half the light within ``reach`` arcsec."""
    core = stamp.clip(0) ** 2 * (abs(offsets) < 0.6)
    distance = abs(offsets - (core * offsets).sum() / core.sum())
    radii, pixel = np.linspace(0, reach, 60), abs(offsets[0, 1] - offsets[0, 0])
    growth = (stamp * ((radii[:, None, None] - distance) / pixel + 0.5).clip(0, 1)).sum((1, 2))
    return np.interp(0.5, growth / growth[-1], radii)


def flux_for(snr, profile, seeing=SEEING):
    """Return the flux at which a profile has an optimal signal-to-noise ratio of ``snr``."""
    image = galsim.Convolve(profile.withFlux(1), seeing).drawImage(nx=48, ny=48, scale=PIXEL)
    return snr * SIGMA / np.linalg.norm(image.array)
