"""Measure how often a small cutout gets a PSF from its stars, and how often that PSF is wrong.

Run ``python benchmarks/seeing.py`` for simulated fields, or ``python benchmarks/seeing.py FILE...`` for real
ones. Each field is cut into pieces that overlap by half. A piece's seeing is compared with the simulation's,
or with the whole file's at that place. A cube counts once a band.
"""

import logging
import sys
from dataclasses import replace

import numpy as np
from astropy.io import fits

import astro_fluxflow as aff
from astro_fluxflow.arrays.mesh import Mesh
from astro_fluxflow.arrays.windows import corner, holds, shifted, whole
from astro_fluxflow.optics import psf
from astro_fluxflow.psf.peaks import find_peaks
from astro_fluxflow.simulation.mock import mock_coadd
from astro_fluxflow.superres.field import fields_of

SIDES = (150, 256)
BRIGHT = 100
# Seeing in arcsec, noise in nanomaggies, and the noise's cutoff: DECam's range, and then BASS.
CONDITIONS = [
    (0.8, 0.005, 0.45),
    (1.0, 0.003, 0.45),
    (1.1, 0.01, 0.45),
    (1.3, 0.003, 0.45),
    (1.6, 0.004, 0.25),
]
FIELDS = 20


def simulated(hdus):
    """Return a simulated coadd, its seeing, and the positions of its bright stars."""
    stamp = hdus["PSF"].data
    sources = hdus["SOURCES"].data
    positions = np.transpose([sources["y"], sources["x"]])
    snr = sources["flux"] * np.sqrt((stamp**2).sum() * hdus["INVVAR"].data.mean())
    coadd = aff.read_coadd(fits.HDUList(hdus[:2]))
    seeing = Mesh(np.full((1, 1), psf.fwhm(stamp) * psf.SURVEY_PIXEL), coadd.shape)
    return coadd, [(seeing, positions[(sources["kind"] == "star") & (snr > BRIGHT)])]


def real(path):
    """Return the bands of a file that have stars, with the seeing and the bright stars of the whole."""
    coadd = aff.read_coadd(path)
    bands = []
    truths = []
    for band, field in zip(coadd.planes, fields_of(coadd, None, None, assume=True), strict=True):
        if field.psf.source == "stars":
            widths = Mesh(field.fwhm.reshape(field.psf.fractions.shape[1:]), field.data.shape)
            peaks = find_peaks(field.data / field.sigma.full(), field.weight > 0)
            excess = peaks.width * psf.SURVEY_PIXEL / widths.sample(peaks.position)
            stars = peaks.position[(peaks.snr > BRIGHT) & (excess < 1.05)] + corner(field.window)
            bands.append(band)
            truths.append((Mesh(widths.values, coadd.shape), stars))
    return replace(coadd, planes=tuple(replace(band, seeing=None) for band in bands)), truths


def pieces(coadd, truths, side):
    """Yield whether each piece of each band holds a bright star, and its seeing's error or NaN."""
    if not truths:
        return
    for cell in np.ndindex(*(max((length - side) // (side // 2) + 1, 0) for length in coadd.shape)):
        window = shifted(whole((side, side)), np.multiply(cell, side // 2))
        piece = coadd.cutout(window)
        if min(band.coverage for band in piece.planes) < 0.9:
            continue
        for field, (seeing, stars) in zip(fields_of(piece, None, None, assume=True), truths, strict=True):
            error = np.median(field.fwhm) / seeing.at(*window).mean() - 1
            yield holds(window, stars).any(), error if field.psf.source == "stars" else np.nan


def report(fields):
    print("Side  Pieces  Accepted  Of those, over 10% off  With a star of S/N 100  Of those, accepted")
    for side in SIDES:
        bright, error = np.reshape([row for field in fields for row in pieces(*field, side)], (-1, 2)).T
        accepted = np.isfinite(error)
        wrong = np.count_nonzero(abs(error) > 0.1)
        kept = np.count_nonzero(accepted * bright)
        print(
            f"{side:4} {len(error):7} {accepted.sum():9} {wrong:15} ({wrong / max(accepted.sum(), 1):5.1%})"
            f" {bright.sum():23.0f} {kept:10} ({kept / max(bright.sum(), 1):6.1%})"
        )


def mock_fields():
    for seed in range(FIELDS):
        fwhm, noise, cutoff = CONDITIONS[seed % len(CONDITIONS)]
        yield simulated(mock_coadd(768, seed=seed, fwhm=fwhm, noise=noise, cutoff=cutoff))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    report([real(path) for path in sys.argv[1:]] or list(mock_fields()))
