"""An image too large for memory gives what it would give whole. Small limits stand in for large images."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits

from astro_fluxflow import Flag, SourceFlag, measure, read_coadd, superresolve
from astro_fluxflow.arrays import out_of_core, windows
from astro_fluxflow.io.images import reader

from .. import fields

SHAPE = (200, 900)
# Panels of 300 meet between pixels 299 and 300, where the first star lies. The last has no star.
STARS = np.vstack([[100, 299.5], fields.grid((200, 250), 60)])
IMAGE = fields.noise(SHAPE) + sum(fields.star(SHAPE, y, x, 30) for y, x in STARS)
IMAGE += fields.galaxy(SHAPE, 100, 600, 60, 1.5, 0.5) + fields.galaxy(SHAPE, 150, 800, 20, 1.0)
IMAGE[:40, 700:] = np.nan


@pytest.fixture
def shrink(monkeypatch):
    def apply():
        monkeypatch.setattr(windows, "PANEL_SIDE", 310)
        monkeypatch.setattr(out_of_core, "_MOST_BYTES_IN_MEMORY", 0)
        monkeypatch.setattr(reader, "_STRIP_PIXELS", 30_000)

    return apply


@pytest.mark.parametrize("pixel", [0.262, 0.11])
def test_strips_do_not_change_what_is_read(pixel, shrink):
    source = fields.hdus(IMAGE, fields.header(SHAPE, pixel), 4e4)
    source.append(fits.ImageHDU(4 * np.int32(IMAGE > 1), name="MASKBITS"))
    whole = read_coadd(source)
    shrink()
    parts = read_coadd(source)
    for name, values in whole.planes[0].arrays().items():
        np.testing.assert_array_equal(parts.planes[0].arrays()[name], values)
    np.testing.assert_array_equal(parts.maskbits, whole.maskbits)


def test_panels_give_the_image_and_the_catalogue_of_the_whole(shrink, tmp_path):
    whole = superresolve(fields.hdus(IMAGE))
    expected = measure(whole)
    shrink()
    parts = superresolve(fields.hdus(IMAGE), output=tmp_path / "out.fits")
    np.testing.assert_array_equal(parts.mask, whole.mask)
    np.testing.assert_allclose(*(fields.binned(each.data, 8) for each in (parts, whole)), rtol=0.1, atol=0.03)
    assert parts.header["FLUXR0"] == pytest.approx(whole.header["FLUXR0"], abs=1e-3)

    table = measure(tmp_path / "out.fits", segmentation=tmp_path / "map.fits")
    y, x = (np.rint(table[axis].value).astype(int) for axis in "yx")
    np.testing.assert_array_equal(fits.getdata(tmp_path / "map.fits")[y, x], table["id"])
    assert len(table) == len(expected) == len(STARS) + 2
    forced = measure(parts, positions=SkyCoord(expected["ra"], expected["dec"])[::-1])[::-1]
    nearest = [np.hypot(table["x"] - row["x"], table["y"] - row["y"]).argmin() for row in expected]
    for each in (forced, table[nearest], measure(fields.hdus(IMAGE), positions=expected)):
        assert (abs(each["flux"] - expected["flux"]) < 1.5 * expected["flux_err"]).all()


def test_panels_without_stars_borrow_from_the_emptiest(shrink):
    shrink()
    image = fields.noise(SHAPE) + fields.star(SHAPE, 50, 850, 30)
    image[120:, 620:] = np.nan
    assert superresolve(fields.hdus(image)).header["FWHMHI0"] == pytest.approx(fields.SEEING, rel=0.03)


def test_a_panel_may_lack_one_band_or_all(shrink):
    shrink()
    cube = np.stack([IMAGE, IMAGE])
    cube[0, :, 40:] = cube[1, :, 270:-30] = np.nan
    cube[0, 150:153, 850:853] = 0.01, -0.01, 0.02
    result = superresolve(fields.hdus(cube, fields.viewer_header(SHAPE, "gr")), fwhm=1.1)
    assert (result.mask[:, :, 600:1700] == Flag.NO_DATA).all()
    targets = result.wcs.pixel_to_world([900, 1770, 2 * STARS[2, 1]], [200, 300, 2 * STARS[2, 0]])
    table = measure(result, positions=targets)
    assert np.isfinite([table["flux_g"].value, table["flux_r"].value]).tolist() == [[0, 0, 0], [0, 1, 1]]
    assert (table["flags"] & SourceFlag.NO_DATA).all()


def test_an_inner_panel_finds_the_core_that_a_hole_hides(monkeypatch):
    shape = (700, 700)
    star = fields.star(shape, 350, 350)
    star *= 190 * fields.NOISE / star.max()
    source = fields.hdus(fields.noise(shape) + star, invvar=(star < 0.8 * star.max()) / fields.NOISE**2)
    expected = read_coadd(source).planes[0].cores
    assert expected.any()
    monkeypatch.setattr(windows, "PANEL_SIDE", 240)
    np.testing.assert_array_equal(read_coadd(source).planes[0].cores, expected)
