"""A simulated coadd with known truth, laid out as a viewer cutout."""

import numpy as np
from astropy.io import fits
from astropy.table import Table

from ..arrays.fourier import transfer
from ..arrays.types import Image
from ..errors import InputError
from ..optics import psf
from ..optics.kernels import build_kernels
from ..optics.operator import Component, Operator
from . import seeing
from .noise import correlated_noise
from .scene_file import BANDS, RELATIVE_NOISE, SKY_SCALE
from .sky import Source, draw_sources, render

# Keeps mock fields apart from the training scenes of every seed.
_STREAM = 2**40
# The survey's median seeing in each band, over that in i.
_RELATIVE_SEEING = (1.2, 1.08, 1.0, 1.02)


def blurred(truth: Image, stamp: Image) -> Image:
    """Observe a periodic scene, without noise, through a standard PSF stamp."""
    shape = tuple(side // SKY_SCALE for side in truth.shape)
    blur = transfer(build_kernels(stamp, psf.ACS_F814W, SKY_SCALE).stack[:1], shape)
    return Operator([Component(blur, None)], SKY_SCALE).forward(truth)


def _header(size: int, bands: str, seed: int) -> fits.Header:
    header = fits.Header({"OBJECT": "simulated field", "BUNIT": "nanomaggy", "SEED": seed})
    if len(bands) == 1:
        header["FILTER"] = bands
    else:
        header.update({"BANDS": bands} | {f"BAND{index}": name for index, name in enumerate(bands)})
    for axis, kind, centre, sign in ((1, "RA---TAN", 180.0, -1), (2, "DEC--TAN", 0.0, 1)):
        header[f"CTYPE{axis}"] = kind
        header[f"CRVAL{axis}"] = centre
        header[f"CRPIX{axis}"] = (size + 1) / 2
        header[f"CD{axis}_{axis}"] = sign * psf.SURVEY_PIXEL / 3600
    return header


def _source_table(sources: list[Source], bands: str) -> fits.BinTableHDU:
    fluxes = np.reshape([source.flux for source in sources], (-1, len(BANDS)))
    y, x = (np.reshape([source.position for source in sources], (-1, 2)).T + 0.5) / SKY_SCALE - 0.5
    table = Table(
        {"flux" if len(bands) == 1 else f"flux_{name}": fluxes[:, BANDS.index(name)] for name in bands}
    )
    table.update({"y": y, "x": x, "kind": np.array([source.kind for source in sources], str)})
    return fits.BinTableHDU(table, name="SOURCES")


def mock_coadd(
    size: int,
    *,
    seed: int,
    bands: str = "i",
    fwhm: float = 1.1,
    noise: float = 0.005,
    cutoff: float = 0.45,
    enriched: bool = False,
) -> fits.HDUList:
    """Simulate a field ``size`` survey pixels wide, as a cube if it has several ``bands``.

    The HDUs are the image, its ``INVVAR``, its ``PSF``, the noise-free ``TRUTH`` at four times the
    resolution, and the total flux, position and kind of its ``SOURCES``. In i, the seeing is near
    ``fwhm`` arcsec and the noise is ``noise`` nanomaggies. ``cutoff`` is that of `noise.correlate`.
    """
    if not bands or len(set(bands) & set(BANDS)) != len(bands):
        raise InputError(f"bands must be some of {BANDS}, each once, not {bands!r}.")
    sources = list(draw_sources(np.random.default_rng([seed, _STREAM]), size, enriched=enriched))
    scene = render(sources, size)
    planes = []
    for index in map(BANDS.index, bands):
        rng = np.random.default_rng([seed, _STREAM, 1 + index])
        stamp = seeing.draw(seeing.random_profile(rng, fwhm * _RELATIVE_SEEING[index]))
        sigma = noise * RELATIVE_NOISE[index]
        image = blurred(scene[index], stamp) + sigma * correlated_noise(rng, size, cutoff)
        planes.append((image, np.full_like(image, sigma**-2), stamp, scene[index]))
    image, *layers = (np.array(layer, np.float32).squeeze() for layer in zip(*planes, strict=True))
    extensions = (
        fits.ImageHDU(layer, name=name)
        for name, layer in zip(("INVVAR", "PSF", "TRUTH"), layers, strict=True)
    )
    primary = fits.PrimaryHDU(image, _header(size, bands, seed))
    return fits.HDUList([primary, *extensions, _source_table(sources, bands)])
