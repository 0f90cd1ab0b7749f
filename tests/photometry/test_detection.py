"""Which sources get a row, and how firmly."""

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import measure, superresolve
from astro_fluxflow.arrays.windows import whole
from astro_fluxflow.photometry.deblending import is_swollen
from astro_fluxflow.photometry.frame import frame_from_result
from astro_fluxflow.photometry.pipeline import Panel
from astro_fluxflow.photometry.profiles import LOG_RADIUS, Kind

from .. import fields
from .test_catalog import STAR_ERROR, catalogue, rows_at
from .test_fitting import at


@pytest.mark.parametrize("zoom", [1, 2])
def test_faint_sources_beyond_the_edge_of_a_disc_have_their_rows_and_fluxes(zoom):
    # The one profile that fits this bulge and disc has wings far beyond the disc's edge.
    shape = (224, 224)
    radius = np.hypot(*(np.indices(shape) - 112)) * fields.PIXEL
    disc = np.exp(-((radius / 11) ** 6))
    image = fields.galaxy(shape, 112, 112, 900, 2) + fields.blur(900 * disc / disc.sum())
    angles = np.arange(8) * np.pi / 4
    places = 112 + 70 * np.transpose([np.sin(angles), np.cos(angles)])
    image += sum(fields.star(shape, *place, 15 * STAR_ERROR) for place in places)
    table = catalogue(image + fields.noise(shape), zoom)
    assert len(table) == 9
    assert np.median(rows_at(table, places)["flux"].value) == pytest.approx(15 * STAR_ERROR, rel=0.12)
    forced = catalogue(image + fields.noise(shape), zoom, positions=at(places, shape))
    assert np.median(forced["flux_point"].value) == pytest.approx(15 * STAR_ERROR, rel=0.12)


def test_faint_stars_on_the_outskirts_of_a_large_disc_are_not_taken_for_its_knots():
    shape = (256, 256)
    angles = np.arange(8) * np.pi / 4
    places = 128 + 85 * np.transpose([np.sin(angles), np.cos(angles)])
    image = fields.galaxy(shape, 128, 128, 3000, 9) + fields.noise(shape)
    image += sum(fields.star(shape, *place, 25 * STAR_ERROR) for place in places)
    table = catalogue(image, 2)
    assert len(table) == 9
    np.testing.assert_allclose(rows_at(table, places)["flux"].value, 25 * STAR_ERROR, rtol=0.2)


@pytest.mark.parametrize(("star", "shift", "expected"), [(2e4, 5, True), (2e4, 0, False), (50, 5, False)])
def test_a_source_is_swollen_if_it_leaves_its_peak_for_the_halo_of_a_saturated_star(star, shift, expected):
    shape = (160, 160)
    image = fields.star(shape, 80, 60, star) + fields.star(shape, 80, 110, 20 * STAR_ERROR)
    source = fields.hdus(image.clip(max=10) + fields.noise(shape), invvar=(image < 10) / fields.NOISE**2)
    panel = Panel(frame_from_result(superresolve(source, psf=fields.psf()), None).cutout(whole(shape)))
    sources = panel.sources
    faint = sources.flux[:, 0] < 2
    sources.kind[faint] = Kind.GALAXY
    sources.position[faint] -= shift
    sources.parameters[faint, LOG_RADIUS] = np.log(30)
    assert faint.sum() == 1
    np.testing.assert_array_equal(is_swollen(panel.model, sources), faint & expected)


def test_a_change_to_one_blend_leaves_the_segments_of_another(tmp_path):
    shape = (128, 128)
    image = fields.noise(shape)
    for y in (30, 96):
        image += fields.galaxy(shape, y, 56, 40, 1.2) + fields.galaxy(shape, y, 72, 30, 1.2)
    superresolve(fields.hdus(image), scale=2, psf=fields.psf()).write(tmp_path / "sharp.fits")
    before = measure(tmp_path / "sharp.fits", segmentation=tmp_path / "before.fits")
    with fits.open(tmp_path / "sharp.fits", mode="update") as hdus:
        hdus[0].data[:128] *= np.random.default_rng(0).normal(1, 0.005, (128, 256))
    after = measure(tmp_path / "sharp.fits", segmentation=tmp_path / "after.fits")
    assert len(before) == len(after) == 4
    assert (abs(np.sort(after["flux"]) - np.sort(before["flux"])) < 0.2 * before["flux_err"].min()).all()
    first, second = (fits.getdata(tmp_path / name)[128:] for name in ("before.fits", "after.fits"))
    assert np.count_nonzero(first != second) < 0.002 * np.count_nonzero(first)


def test_one_band_of_a_coadd_uses_the_stars_of_the_others():
    shape = (160, 160)
    stars = sum(fields.star(shape, *place, STAR_ERROR) for place in fields.grid(shape, 80))
    cube = np.array([25 * stars, 200 * stars]) + fields.noise((2, *shape))
    source = fields.hdus(cube, fields.viewer_header(shape, "gr"))
    alone = measure(source, band="g")
    assert alone.meta["PSFSRC"] == "stars"
    assert "flux_r" not in alone.colnames
    assert np.mean(alone["flux"].value) == pytest.approx(25 * STAR_ERROR, rel=0.2)
