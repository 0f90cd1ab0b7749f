"""Random coadd PSFs, each with the imperfect estimate of it that a user would have."""

import galsim
import numpy as np
from numpy.random import Generator

from ..arrays.types import Image
from ..optics import psf

#: The range of FWHM, in arcsec, that `random_width` covers.
FWHM_RANGE = (0.6, 2.2)


def random_width(rng: Generator) -> float:
    """Draw a seeing FWHM in arcsec, most often near the survey's median."""
    if rng.random() < 0.3:
        return float(rng.uniform(*FWHM_RANGE))
    return float(np.clip(rng.lognormal(np.log(1.15), 0.2), *FWHM_RANGE))


def random_profile(rng: Generator, width: float) -> galsim.GSObject:
    """Draw the PSF of a few stacked exposures whose FWHM is near ``width`` arcsec."""
    exposures = []
    stretch = rng.choice([0.02, 0.06], p=[0.8, 0.2])
    skew = rng.choice([0.03, 0.12], p=[0.75, 0.25])
    for _ in range(rng.integers(1, 4)):
        own = width * rng.lognormal(0, 0.1)
        if rng.random() < 0.25:
            core = galsim.Kolmogorov(fwhm=own)
        else:
            core = galsim.Moffat(beta=rng.uniform(2.3, 5.5), fwhm=own)
        g1, g2 = rng.normal(0, stretch, 2)
        exposures.append(core.shear(g1=g1, g2=g2).shift(*rng.normal(0, skew * width, 2)))
    halo = galsim.Moffat(beta=rng.uniform(1.6, 2.5), fwhm=width * rng.uniform(1.5, 3))
    halo = halo.shift(*rng.normal(0, 2 * skew * width, 2))
    return galsim.Add(exposures).withFlux(1) + rng.uniform(0, 0.1) * halo


def misjudge(rng: Generator, profile: galsim.GSObject, width: float) -> galsim.GSObject:
    """Return an estimate of ``profile``: often close, sometimes a round Moffat or 5% off."""
    error = rng.choice([0.003, 0.015, 0.04], p=[0.45, 0.4, 0.15])
    if rng.random() < 0.06:
        profile = galsim.Moffat(psf.TYPICAL_BETA, fwhm=psf.fwhm(draw(profile)) * psf.SURVEY_PIXEL)
    g1, g2 = rng.normal(0, error / 3, 2)
    wings = galsim.Moffat(beta=2.5, fwhm=2.5 * width) * rng.normal(0, error)
    return profile.withFlux(1).dilate(rng.lognormal(0, error)).shear(g1=g1, g2=g2) + wings


def draw(profile: galsim.GSObject) -> Image:
    """Sample a profile, taken to include the pixel, as a standard stamp."""
    size = psf.STAMP_SIZE
    return psf.standardise(
        profile.drawImage(nx=size, ny=size, scale=psf.SURVEY_PIXEL, method="no_pixel").array
    )
