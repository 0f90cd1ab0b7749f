"""A simulated coadd with known truth, laid out as a viewer cutout."""

import numpy as np
from astropy.io import fits

from ..optics import psf
from ..optics.arrays import Image, transfer
from ..optics.kernels import build_kernels
from ..optics.operator import Component, Operator
from . import seeing
from .grain import correlated_noise
from .scene_file import SKY_SCALE
from .sky import draw_sources, render

# Keeps mock fields apart from the training scenes of every seed.
_STREAM = 2**40


def blurred(truth: Image, stamp: Image) -> Image:
    """Observe a periodic scene, without noise, through a standard PSF stamp."""
    shape = tuple(side // SKY_SCALE for side in truth.shape)
    blur = transfer(build_kernels(stamp, psf.ACS_F814W, SKY_SCALE).stack[:1], shape)
    return Operator([Component(blur, None)], SKY_SCALE).forward(truth)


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

    The HDUs are the image, its ``INVVAR``, its ``PSF``, the noise-free ``TRUTH`` at four times the
    resolution, and the total flux and position of its ``SOURCES``.
    ``noise`` is in nanomaggies; ``cutoff`` is that of `grain.correlate`.
    """
    rng = np.random.default_rng([seed, _STREAM])
    placed = list(draw_sources(rng, size, enriched=enriched))
    truth = render(placed, size)
    stamp = seeing.draw(seeing.random_profile(rng, fwhm))
    image = blurred(truth, stamp)
    image += noise * correlated_noise(rng, size, cutoff)

    header = fits.Header({"OBJECT": "simulated field", "BUNIT": "nanomaggy", "FILTER": "i", "SEED": seed})
    for axis, kind, centre, sign in ((1, "RA---TAN", 180.0, -1), (2, "DEC--TAN", 0.0, 1)):
        header[f"CTYPE{axis}"], header[f"CRVAL{axis}"], header[f"CRPIX{axis}"] = kind, centre, (size + 1) / 2
        header[f"CD{axis}_{axis}"] = sign * psf.SURVEY_PIXEL / 3600
    layers = {"INVVAR": np.full_like(image, noise**-2), "PSF": stamp.astype(np.float32), "TRUTH": truth}
    extensions = (fits.ImageHDU(values, name=name) for name, values in layers.items())
    rows = [
        (10 ** (0.4 * (22.5 - mag)), *(place.astype(int) + 0.5) / SKY_SCALE - 0.5) for mag, _, place in placed
    ]
    table = fits.BinTableHDU(np.array(rows, [("flux", float), ("y", float), ("x", float)]), name="SOURCES")
    return fits.HDUList([fits.PrimaryHDU(image, header), *extensions, table])
