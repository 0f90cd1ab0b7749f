"""Other programs find in an output the star that went in."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.nddata import CCDData
from astropy.wcs import WCS
from regions import Regions
from reproject import reproject_interp

from astro_fluxflow import measure, superresolve, write_regions

from .. import fields

SHAPE, FLUX = (80, 96), 60
STEP = fields.PIXEL / 3600
HEADER = fields.header(SHAPE, CD1_1=0.8 * STEP, CD1_2=0.6 * STEP, CD2_1=-0.6 * STEP, CD2_2=0.8 * STEP)
STAR = WCS(HEADER).pixel_to_world(60.3, 30.6)


@pytest.fixture(scope="module", params=[2, 4])
def output(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("output") / "out.fits"
    image = fields.star(SHAPE, 30.6, 60.3, FLUX) + fields.noise(SHAPE)
    superresolve(fields.hdus(image, HEADER), scale=request.param, psf=fields.psf(), samples=2, output=path)
    return path


def program(*line, **options):
    if shutil.which(line[0]) is None:
        pytest.skip(f"{line[0]} is not installed")
    return subprocess.run(line, capture_output=True, text=True, check=True, **options).stdout


def offset(ra, dec):
    return np.hypot(ra - STAR.ra.deg, dec - STAR.dec.deg) * 3600


def test_ccddata_and_photutils(output):
    aperture = pytest.importorskip("photutils.aperture")
    ccd = CCDData.read(output, hdu_uncertainty="STD")
    assert not ccd.mask[30:-30, 30:-30].any()
    (row,) = aperture.aperture_photometry(ccd, aperture.SkyCircularAperture(STAR, 2 * units.arcsec))
    assert row["aperture_sum"].to_value("nanomaggy") == pytest.approx(FLUX, rel=0.015)
    assert row["aperture_sum_err"] > 0


def test_reproject(output):
    grid = fields.header((41, 41), 0.05, CRVAL1=STAR.ra.deg, CRVAL2=STAR.dec.deg)
    with fits.open(output) as hdus:
        image = reproject_interp(hdus[0], WCS(grid), (41, 41), return_footprint=False)
    assert (image * np.indices(image.shape)).sum((1, 2)) / image.sum() == pytest.approx([20, 20], abs=0.2)


def test_source_extractor(output, tmp_path):
    (tmp_path / "default.param").write_text("ALPHA_J2000\nDELTA_J2000\nMAG_APER\n")
    options = "-FILTER N -THRESH_TYPE ABSOLUTE -DETECT_THRESH 0.02 -ANALYSIS_THRESH 0.02 -PHOT_APERTURES 40"
    options += f" -BACK_TYPE MANUAL -MAG_ZEROPOINT {fits.getval(output, 'MAGZERO')} -CATALOG_NAME STDOUT"
    ((ra, dec, mag),) = np.loadtxt(
        program("source-extractor", f"{output}[0]", *options.split(), cwd=tmp_path).splitlines(), ndmin=2
    )
    assert offset(ra, dec) < 0.01
    assert mag == pytest.approx(22.5 - 2.5 * np.log10(FLUX), abs=0.02)


def test_wcslib(output):
    scale = fits.getval(output, "SRSCALE")
    x, y = (np.array([60.3, 30.6]) + 0.5) * scale + 0.5
    answer = program("wcsware", "-x", output, input=f"{x} {y}\n\n")
    assert offset(*map(float, re.search(r"World:\s*(\S+),\s*(\S+)", answer).groups())) < 0.005


def test_regions_lie_along_their_galaxies(run):
    image = fields.galaxy(SHAPE, 40, 48, 80, 1.0, 0.3, 25) + fields.noise(SHAPE)
    fields.hdus(image, HEADER).writeto("field.fits")
    run("photometry", "field.fits", "--fwhm", 1.1, "--regions", "field.reg")
    (region,) = Regions.read("field.reg")
    ellipse = region.to_pixel(WCS(HEADER))
    assert ellipse.center.xy == pytest.approx((48, 40), abs=0.1)
    assert ellipse.width > 1.3 * ellipse.height
    assert ellipse.angle.to_value("deg") % 180 == pytest.approx(25, abs=2)
    write_regions(measure(fields.hdus(fields.noise(SHAPE)), fwhm=1.1), "empty.reg")
    assert Path("empty.reg").read_text().startswith("# Region file format: DS9")
