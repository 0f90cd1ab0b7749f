import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.table import Table
from astropy.wcs import WCS

from astro_fluxflow import (
    Flag,
    FluxFlowWarning,
    InputError,
    SourceFlag,
    measure,
    read_coadd,
    superresolve,
    superresolve_many,
)
from astro_fluxflow.superres import cutouts

from .. import fields

SHAPE = (240, 400)
SKY = WCS(fields.header(SHAPE))


@pytest.fixture(scope="module")
def image():
    return fields.star_field(SHAPE, 80)[0] + fields.galaxy(SHAPE, 160, 240, 20, 0.6, 0.5)


def test_a_cutout_equals_the_same_cutout_of_the_whole(image, scale):
    whole = superresolve(fields.hdus(image), scale=scale)
    cutout = superresolve(
        fields.hdus(image), scale=scale, center=SKY.pixel_to_world(240, 160), size=0.2 * units.arcmin
    )
    assert cutout.data.shape == (46 * scale, 46 * scale)
    assert cutout.header["NSTARS0"] == whole.header["NSTARS0"] > 10
    same = Cutout2D(whole.data, cutout.wcs.pixel_to_world(*2 * [23 * scale - 0.5]), 46 * scale, whole.wcs)
    np.testing.assert_allclose(cutout.data, same.data, rtol=1e-3, atol=0.05 * fields.NOISE / scale**2)
    (row,) = measure(cutout)
    assert row["flux"].value == pytest.approx(20, rel=0.04)


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_cutout_of_a_large_image_is_measured_from_its_surroundings_only(image, zoom, monkeypatch):
    monkeypatch.setattr(cutouts, "_CELL", 100)
    monkeypatch.setattr(cutouts, "_MARGIN", 40)
    fine = np.kron(image, np.ones((zoom, zoom))) / zoom**2
    place = SKY.pixel_to_world(240, 160)
    hdus = fields.hdus(fine, fields.header(fine.shape, fields.PIXEL / zoom))
    cutout = superresolve(hdus, center=(place.ra.deg, place.dec.deg), size=12)
    assert 2 <= cutout.header["NSTARS0"] < 10
    (row,) = measure(cutout)
    assert np.hypot(row["ra"] - place.ra, row["dec"] - place.dec) < 0.03 * units.arcsec
    assert np.hypot(row["x"].value - 45.5, row["y"].value - 45.5) < 2


def test_a_cutout_over_the_edge_keeps_its_size_and_centre(image):
    cutout = superresolve(read_coadd(fields.hdus(image)), center=SKY.pixel_to_world(2, 100), size=12)
    assert cutout.data.shape == (92, 92)
    assert (cutout.mask[:, :38] & Flag.NO_DATA).all()
    assert not (cutout.mask[:, 46:] & Flag.NO_DATA).any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"center": (10, 10), "size": 12}, "not on it"),
        ({"center": (150.1, 200), "size": 12}, "one position"),
        ({"center": (150.1, 2.2), "size": -1}, "size must be"),
        ({"center": (150.1, 2.2)}, "together"),
    ],
)
def test_an_impossible_cutout_is_refused(image, options, cause):
    with pytest.raises(InputError, match=cause):
        superresolve(fields.hdus(image), **options)


def test_each_target_gets_a_file_from_the_input_that_holds_it(image, run):
    fields.hdus(image).writeto("a.fits")
    fields.hdus(image, fields.header(SHAPE, CRVAL2=-0.01)).writeto("b.fits")
    fields.hdus(image * (np.arange(400) < 100)).writeto("uncovered.fits")
    Table({"name": ["lens 1", "south", "far"], "ra": [150.1, 150.1, 10], "dec": [2.2, -0.01, 10]}).write(
        "t.csv"
    )
    for expected in ("done", "skipped"):
        line = (
            "superres",
            "a.fits",
            "b.fits",
            "uncovered.fits",
            "--targets",
            "t.csv",
            "--size",
            12,
            "--resume",
        )
        outcomes = json.loads(run(*line, "--summary", "-", status=1).stdout)["outcomes"]
        assert [(each["target"], each["status"]) for each in outcomes] == [
            (1, expected),
            (2, expected),
            (3, "failed"),
        ]
    assert {path.name for path in Path().glob("*_x2.fits")} == {"a_lens-1_x2.fits", "b_south_x2.fits"}
    assert fits.getheader("a_lens-1_x2.fits")["OBJECT"] == "lens 1"
    run("superres", "b.fits", "--center", "10:00:24", "-00:00:36", "--size", 12)
    np.testing.assert_array_equal(fits.getdata("b_x2.fits"), fits.getdata("b_south_x2.fits"))


def test_a_source_that_the_edge_of_a_cutout_cuts_is_flagged(image):
    for x in (222, 212):
        table = measure(superresolve(fields.hdus(image), center=SKY.pixel_to_world(x, 160), size=12))
        assert (table["flags"] & SourceFlag.EDGE).all()
        assert len(table) or x == 212


def test_a_band_that_ends_before_a_cutout_is_left_out(image):
    cube = np.array([image, image])
    cube[0, :, 12:] = 0
    cutout = superresolve(fields.hdus(cube, fields.viewer_header(SHAPE, "gr")), center=(150.1, 2.2), size=12)
    assert cutout.bands == ("r",)


def test_a_band_without_stars_is_refused_only_where_a_cutout_needs_it(image):
    cube = np.array([fields.noise(SHAPE, 1), image])
    cube[0, :, 100:] = 0
    hdus = fields.hdus(cube, fields.viewer_header(SHAPE, "gr"))
    assert superresolve(hdus, center=SKY.pixel_to_world(300, 120), size=8).bands == ("r",)
    with pytest.raises(InputError, match="no star in band g"):
        superresolve(hdus, center=SKY.pixel_to_world(50, 120), size=8)


def test_a_cutout_looks_further_for_stars(monkeypatch):
    monkeypatch.setattr(cutouts, "_CELL", 80)
    monkeypatch.setattr(cutouts, "_MARGIN", 10)
    hdus = fields.hdus(fields.noise(SHAPE) + fields.star(SHAPE, 120, 180, 50))
    assert superresolve(hdus, center=SKY.pixel_to_world(30, 120), size=10).header["NSTARS0"] == 1


def test_threads_change_neither_a_targets_pixels_nor_its_warnings(image, monkeypatch, tmp_path):
    monkeypatch.setattr(cutouts, "_CELL", 130)
    monkeypatch.setattr(cutouts, "_MARGIN", 40)
    fields.hdus(image).writeto(tmp_path / "a.fits")
    targets = SKY.pixel_to_world([40, 350, 200, 60, 330], [40, 200, 60, 50, 30])
    with pytest.warns(FluxFlowWarning, match="seeing"):
        alone, together = (
            superresolve_many(
                tmp_path / "a.fits",
                targets=targets,
                size=8,
                fwhm=2.9,
                threads=n,
                output_dir=tmp_path / str(n),
            )
            for n in (1, 3)
        )
    assert len(alone) == 5
    for first, second in zip(alone, together, strict=True):
        assert (first.target, first.warnings) == (second.target, second.warnings)
        np.testing.assert_array_equal(fits.getdata(first.output), fits.getdata(second.output))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_warning_that_is_an_error_fails_each_target_before_it_is_written(
    threads, image, monkeypatch, tmp_path
):
    monkeypatch.setattr(cutouts, "_CELL", 130)
    monkeypatch.setattr(cutouts, "_MARGIN", 40)
    fields.hdus(image).writeto(tmp_path / "a.fits")
    targets = SKY.pixel_to_world([40, 350], [40, 200])
    with warnings.catch_warnings(action="error", category=FluxFlowWarning):
        outcomes = superresolve_many(
            tmp_path / "a.fits", targets=targets, size=8, fwhm=2.9, threads=threads, output_dir=tmp_path / "b"
        )
    assert [(each.target, each.status) for each in outcomes] == [(1, "failed"), (2, "failed")]
    assert all("seeing" in each.message for each in outcomes)
    assert not any((tmp_path / "b").iterdir())
