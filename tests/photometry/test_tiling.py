"""Measuring only part of an image gives what the whole would. Small limits stand in for large images."""

import numpy as np
import pytest
from astropy.wcs import WCS

from astro_fluxflow import SourceFlag, measure
from astro_fluxflow.arrays import windows
from astro_fluxflow.photometry import pipeline, tiling

from .. import fields

SHAPE = (200, 1100)
STARS = fields.grid(SHAPE, 50)
HOST = (100, 150)
IMAGE = fields.noise(SHAPE) + sum(fields.star(SHAPE, y, x, 5) for y, x in STARS)
IMAGE += fields.galaxy(SHAPE, *HOST, 60, 1.5, 0.5) + fields.star(SHAPE, 104, 156, 1)


def at(places, image=IMAGE):
    sky = WCS(fields.header(SHAPE)).pixel_to_world(*np.transpose(places)[::-1])
    return measure(fields.hdus(image), positions=sky, psf=fields.psf())


@pytest.fixture
def panels(monkeypatch):
    made = []

    class Recorded(pipeline.Panel):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self)

    monkeypatch.setattr(pipeline, "Panel", Recorded)
    return made


def test_positions_on_a_large_image_get_the_rows_of_a_whole_fit(panels, monkeypatch):
    places = [STARS[-1], (-50, 40), HOST, (104, 156), (150, 1000), (100, 1200), STARS[-1] + (3, 9)]
    monkeypatch.setattr(tiling, "_POSITION_MARGIN", 200)
    part = at(places)
    assert [each.frame.survey_shape[1] < 500 for each in panels] == [True, True]
    monkeypatch.setattr(tiling, "SMALL_SIDE", max(SHAPE))
    whole = at(places)

    off = whole["flags"] & SourceFlag.NO_DATA != 0
    assert list(np.flatnonzero(off)) == [1, 5]
    for name in ("id", "ra", "x", "y", "flags"):
        np.testing.assert_array_equal(part[name], whole[name])
    np.testing.assert_allclose(part["x"].value, np.transpose(places)[1], atol=1e-6)
    for name in ("flux", "flux_point"):
        assert np.isnan(part[name][off]).all()
        assert (abs(part[name] - whole[name]) < 0.3 * whole[f"{name}_err"])[~off].all()
    np.testing.assert_allclose(part["separation"].value, whole["separation"].value, atol=0.02)

    # The numbers tell sources apart, and cannot be taken for those of the whole catalogue.
    np.testing.assert_array_equal(np.sign(part["match_id"]), -np.sign(whole["match_id"]))
    np.testing.assert_array_equal(
        *(np.equal.outer(each["match_id"], each["match_id"]) for each in (part, whole))
    )


def test_far_from_the_positions_only_the_stars_that_check_the_psf_are_fitted_in_full(panels, monkeypatch):
    image = fields.noise(SHAPE)
    for y, x in STARS:
        image += fields.galaxy(SHAPE, y, x, 5, 0.7) if 300 < x < 900 else fields.star(SHAPE, y, x, 20)
    part = at([(100, 550)], image)
    is_fitted = panels[0].estimates.probability.any(axis=1)
    is_large = panels[0].sources.radius[: len(is_fitted)] > 2
    assert is_fitted[~is_large].mean() > 0.9
    assert is_fitted[is_large].mean() < 0.5
    monkeypatch.setattr(tiling, "SMALL_SIDE", max(SHAPE))
    assert part.meta["ERRFLOOR"] == pytest.approx(at([(100, 550)], image).meta["ERRFLOOR"], abs=3e-4)


def test_nothing_is_fitted_for_positions_without_data(panels):
    image = IMAGE.copy()
    image[:, :300] = np.nan
    table = at([(100, 100), (-30, 700), (900, 700)], image)
    assert (table["flags"] & SourceFlag.NO_DATA).all()
    assert not panels


@pytest.mark.parametrize("seed", range(5))
def test_each_position_is_in_one_box(seed):
    positions = np.random.default_rng(seed).integers(0, 400, (12, 2)) / 2
    boxes = list(tiling._boxes(positions, 20))
    assert len(boxes) > 1
    assert (sum(windows.holds(box, positions) for box in boxes) == 1).all()


def test_more_bands_get_smaller_panels(panels, monkeypatch):
    monkeypatch.setattr(windows, "PANEL_SIDE", 160)
    monkeypatch.setattr(tiling, "_MARGIN", 16)
    shape = (150, 150)
    star = fields.star(shape, 75, 70, 5)
    pixels = []
    for bands in ("griz", "ugrizyJH"):
        cube = np.stack([star + fields.noise(shape, seed=seed) for seed in range(len(bands))])
        panels.clear()
        (row,) = measure(fields.hdus(cube, fields.viewer_header(shape, bands)), psf=fields.psf())
        assert row["flux_r"].value == pytest.approx(5, rel=0.05)
        pixels.append(max(each.model.light.size for each in panels))
    assert pixels[1] < pixels[0] == 4 * 150**2
