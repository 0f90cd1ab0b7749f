import copy
import pickle

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import Flag, InputError, measure, superresolve
from astro_fluxflow.io import planes
from astro_fluxflow.superres import sharpening

from .. import fields

SHAPE = (96, 96)


def assert_same(ours, theirs):
    for name in ("data", "mask", "residual", "psf", "bands", "unit"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    np.testing.assert_allclose(measure(ours)["flux"], measure(theirs)["flux"], rtol=1e-5)
    assert ours.wcs.pixel_to_world(3, 5).separation(theirs.wcs.pixel_to_world(3, 5)).arcsec < 1e-6


@pytest.mark.parametrize("duplicate", [lambda result: pickle.loads(pickle.dumps(result)), copy.deepcopy])
@pytest.mark.parametrize("part", [{}, {"center": (150.1, 2.2), "size": 20}])
def test_a_result_on_disk_can_be_pickled(duplicate, part, field_file, monkeypatch):
    monkeypatch.setattr(planes, "_MOST_BYTES_IN_MEMORY", 1000)
    result = superresolve(field_file, **part)
    assert isinstance(result.image, planes.DiskPlane)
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
    monkeypatch.setattr(sharpening, "sharpen_band", None)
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
