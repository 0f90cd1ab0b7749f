"""Time the catalogue beside Source Extractor's Sersic fit, and on a sharpened file if one is given.

Run ``python benchmarks/fit_speed.py [SHARPENED]``. Needs the ``train`` extra and ``source-extractor``.
The times for each galaxy are processor times on one thread.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from drawing import noisy, psf_image
from structure import draw

import astro_fluxflow as aff
from astro_fluxflow.photometry import pipeline
from astro_fluxflow.photometry.model import ImageModel

COLUMNS = "FLUX_SPHEROID", "SPHEROID_REFF_IMAGE", "SPHEROID_SERSICN", "SPHEROID_ASPECT_IMAGE"


def write_psfex(path, stamp):
    hdu = fits.table_to_hdu(Table({"PSF_MASK": stamp[None, None].astype(np.float32)}))
    hdu.name = "PSF_DATA"
    hdu.header.update(POLNAXIS=0, POLNGRP=0, PSF_FWHM=4.0, PSF_SAMP=1.0, PSFNAXIS=3)
    hdu.header.update(PSFAXIS1=len(stamp), PSFAXIS2=len(stamp), PSFAXIS3=1)
    hdu.writeto(path)


def source_extractor(folder, columns):
    """Return the processor milliseconds for each row."""
    (folder / "default.param").write_text("\n".join(columns) + "\n")
    (folder / "default.conv").write_text("CONV NORM\n1 2 1\n2 4 2\n1 2 1\n")
    before = os.times()
    command = ["source-extractor", "field.fits", "-CATALOG_TYPE", "ASCII", "-DETECT_MINAREA", "8"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    return 1000 * seconds / len(np.loadtxt(folder / "test.cat"))


def ours(folder):
    """Return the processor milliseconds for each row: of the whole catalogue, and of its fit."""
    aff.superresolve(folder / "field.fits", psf=psf_image().array).write(folder / "sharp.fits")
    aff.measure(folder / "sharp.fits", threads=1)
    fitting = []

    def timed(function):
        def call(*arguments, **options):
            start = time.process_time()
            result = function(*arguments, **options)
            fitting.append(time.process_time() - start)
            return result

        return call

    steps = [(ImageModel, "render"), (ImageModel, "fit"), (pipeline, "screen"), (pipeline, "measure_sources")]
    for owner, name in steps:
        setattr(owner, name, timed(getattr(owner, name)))
    start = time.process_time()
    rows = len(aff.measure(folder / "sharp.fits", threads=1))
    return 1000 * (time.process_time() - start) / rows, 1000 * sum(fitting) / rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        fields = [[draw(kind, snr)[0] for snr in (50, 200)] for kind in ("disc", "elliptical")]
        noisy(np.block(fields)).writeto(Path(name) / "field.fits")
        write_psfex(Path(name) / "default.psf", psf_image().array[16:-16, 16:-16])
        theirs, finding = (source_extractor(Path(name), columns) for columns in (COLUMNS, ["FLUX_AUTO"]))
        whole, fit = ours(Path(name))
    print(f"Milliseconds a galaxy for the fit: Source Extractor {theirs - finding:.1f}, ours {fit:.1f}")
    print(f"With reading, detection and all other columns: {theirs:.1f} and {whole:.1f}")
    for path in sys.argv[1:]:
        wall, processor = time.perf_counter(), time.process_time()
        rows = len(aff.measure(path))
        wall, processor = time.perf_counter() - wall, time.process_time() - processor
        print(f"{path}: {rows} rows in {wall:.1f} s, or {processor:.1f} s of processor time")
