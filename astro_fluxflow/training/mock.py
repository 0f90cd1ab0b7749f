"""A simulated coadd with known truth, laid out as a viewer cutout."""

import numpy as np
from astropy.io import fits

from ..optics import psf
from ..optics.arrays import transfer
from ..optics.kernels import build_kernels
from ..optics.operator import Component, Operator
from . import defects, seeing
from .sky import render_scene
from .sources import SKY_SCALE

# Keeps mock fields apart from the training scenes of every seed.
_STREAM = 2**40


def mock_coadd(
    size: int,
    *,
    seed: int,
    fwhm: float = 1.1,
    noise: float = 0.005,
    cutoff: float = 0.45,
    enriched: bool = False,
) -> fits.HDUList:
    """Simulate an i-band field ``size`` survey pixels wide, at a seeing near ``fwhm`` arcsec.

    The HDUs are the image, its ``INVVAR``, its ``PSF``, and the noise-free ``TRUTH`` at four times
    the resolution. ``noise`` is in nanomaggies; ``cutoff`` is that of `defects.correlated_noise`.
    """
    rng = np.random.default_rng([seed, _STREAM])
    truth = render_scene(rng, size, enriched=enriched)
    stamp = seeing.draw(seeing.random_profile(rng, fwhm))
    blur = transfer(build_kernels(stamp, psf.ACS_F814W, SKY_SCALE).stack[:1], (size, size))
    image = Operator([Component(blur, None)], SKY_SCALE).forward(truth)
    image += noise * defects.correlated_noise(rng, size, cutoff)[0]

    header = fits.Header({"OBJECT": "simulated field", "BUNIT": "nanomaggy", "FILTER": "i", "SEED": seed})
    for axis, kind, centre, sign in ((1, "RA---TAN", 180.0, -1), (2, "DEC--TAN", 0.0, 1)):
        header[f"CTYPE{axis}"], header[f"CRVAL{axis}"], header[f"CRPIX{axis}"] = kind, centre, (size + 1) / 2
        header[f"CD{axis}_{axis}"] = sign * psf.SURVEY_PIXEL / 3600
    layers = {"INVVAR": np.full_like(image, noise**-2), "PSF": stamp.astype(np.float32), "TRUTH": truth}
    extensions = (fits.ImageHDU(values, name=name) for name, values in layers.items())
    return fits.HDUList([fits.PrimaryHDU(image, header), *extensions])
