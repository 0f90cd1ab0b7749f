import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import Flag, InputError, Result, measure, superresolve
from astro_fluxflow.arrays import out_of_core
from astro_fluxflow.superres import pipeline

from ... import fields

SHAPE = (96, 96)


def assert_same(ours, theirs):
    for name in ("data", "mask", "residual", "psf", "bands", "unit"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    np.testing.assert_allclose(
        measure(ours)["flux"].value, measure(theirs)["flux"].value, rtol=1e-4, atol=1e-3
    )
    assert ours.wcs.pixel_to_world(3, 5).separation(theirs.wcs.pixel_to_world(3, 5)).arcsec < 1e-6


@pytest.mark.parametrize("duplicate", [lambda result: pickle.loads(pickle.dumps(result)), copy.deepcopy])
@pytest.mark.parametrize("part", [{}, {"center": (150.1, 2.2), "size": 20}])
def test_a_result_on_disk_can_be_pickled(duplicate, part, field_file, monkeypatch):
    monkeypatch.setattr(out_of_core, "_MOST_BYTES_IN_MEMORY", 1000)
    result = superresolve(field_file, **part)
    assert isinstance(result.image, out_of_core.DiskImage)
    assert_same(duplicate(result), result)


@pytest.mark.parametrize("flux", [300, 30_000])
def test_one_bright_star_does_not_set_the_chi_square(flux):
    # The star is 5% narrower than the PSF says, so that no image can fit it.
    image = fields.noise(SHAPE) + fields.star(SHAPE, 40, 50, flux)
    result = superresolve(fields.hdus(image), psf=fields.psf(1.05 * fields.SEEING))
    assert np.mean(result.residual**2) > 3
    assert 0.3 < result.header["CHISQ0"] < 1.3


def test_the_summary_counts_each_flag():
    image = fields.star_field()[0]
    image[5:8, 40:42] = np.nan
    result = superresolve(fields.hdus(image))
    edge = np.count_nonzero(result.mask & Flag.EDGE) // result.scale**2
    assert f"flagged survey pixels: 6 FILLED, {edge} EDGE" in result.summary()


def test_no_card_of_ours_can_be_replaced(field_file, tmp_path, monkeypatch):
    superresolve(field_file, output=tmp_path / "out.fits")
    ours = set(fits.getheader(tmp_path / "out.fits")) - {"COMMENT"}
    monkeypatch.setattr(pipeline, "sharpen_together", None)
    for key in [*ours, "magzero", "HIERARCH BUNIT", "BSCALE", "PC1_1", "A_ORDER", "PHOTZP", "BAND1"]:
        with pytest.raises(InputError, match="set for you"):
            superresolve(field_file, fwhm=1.1, cards={key: 1})


@pytest.mark.parametrize("cards", [{"DEPTH": np.nan}, {"DEPTH": [1, 2]}, {"ä": 1}, {3: 1}])
def test_a_card_that_fits_cannot_hold_is_refused(cards, field_file):
    with pytest.raises(InputError, match="cannot hold"):
        superresolve(field_file, cards=cards)


def as_header(cards):
    header = fits.Header()
    header.update(cards)
    return header


@pytest.mark.parametrize("form", [dict, as_header])
def test_the_users_cards_are_kept(form, tmp_path):
    hdus = fields.hdus(fields.star_field()[0], fields.header(SHAPE, OBJECT="field"))
    cards = {"OBJECT": ("lens", "its name"), "HIERARCH LENS REDSHIFT": 0.3, "COMMENT": "mine"}
    superresolve(hdus, cards=form(cards), output=tmp_path / "out.fits")
    header = fits.getheader(tmp_path / "out.fits")
    assert (header["OBJECT"], header.comments["OBJECT"], header["LENS REDSHIFT"]) == ("lens", "its name", 0.3)
    assert len(header["COMMENT"]) == 3
    assert "mine" in header["COMMENT"]


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    """A result of two bands with samples, and its file."""
    image = fields.star_field()[0]
    hdus = fields.hdus(
        np.stack([image, 2 * image[::-1]]), fields.viewer_header(SHAPE, "gr"), fields.NOISE**-2
    )
    path = tmp_path_factory.mktemp("result") / "cube.fits"
    return superresolve(hdus, samples=2, cards={"MINE": 1}, output=path), path


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_result_is_read_as_it_was_written(on_disk, cube, tmp_path, monkeypatch):
    result, path = cube
    if on_disk:
        monkeypatch.setattr(out_of_core, "_MOST_BYTES_IN_MEMORY", 1000)
    read = Result.read(path)
    assert_same(read, result)
    assert read.summary() == result.summary()
    np.testing.assert_array_equal(read.samples, result.samples)
    np.testing.assert_array_equal(read.coadd.data, result.coadd.data)
    assert read.plot().axes
    read.write(tmp_path / "again.fits")
    # STD is computed again, from the rounded cards of the noise and the seeing.
    difference = fits.FITSDiff(path, tmp_path / "again.fits", ignore_hdus=["STD"], rtol=1e-12)
    assert difference.identical, difference.report()
    np.testing.assert_allclose(read.std, result.std, rtol=1e-2)


def test_one_band_is_read_from_an_open_file(cube):
    result, path = cube
    with fits.open(path) as hdus:
        read = Result.read(hdus, band="r")
    np.testing.assert_array_equal(read.data, result.data[1])
    np.testing.assert_array_equal(read.samples, result.samples[:, 1])
    assert (read.header["FILTER"], read.header["NOISE0"]) == ("r", result.header["NOISE1"])


def test_reading_follows_a_corrected_zero_point(cube):
    result, path = cube
    with fits.open(path) as hdus:
        hdus[0].header["MAGZERO"] = 25.0
        del hdus[0].header["BUNIT"]
        read = Result.read(hdus)
    np.testing.assert_allclose(read.data, result.data / 10, rtol=1e-4)
    np.testing.assert_allclose(read.std, result.std / 10, rtol=1e-2)
    assert read.header["MAGZERO"] == 22.5


def test_only_a_whole_output_is_read(cube, field_file):
    with pytest.raises(InputError, match="use read_coadd"):
        Result.read(field_file)
    with fits.open(cube[1]) as hdus, pytest.raises(InputError, match="partial copy"):
        Result.read(hdus[:3])


@pytest.mark.parametrize("name", ["image.fits", "cube.fits"])
def test_a_file_of_the_first_release_is_read(name):
    path = Path(__file__).parents[2] / "data" / "format1" / name
    result = Result.read(path)
    np.testing.assert_array_equal(result.data, fits.getdata(path))
    np.testing.assert_array_equal(result.mask, fits.getdata(path, "MASK"))
    assert result.header["CREATOR"] == fits.getval(path, "CREATOR")
