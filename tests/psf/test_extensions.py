import pickle

import pytest
from astropy.io import fits

import astro_fluxflow as aff

from .. import fields

SHAPE = (96, 96)


def with_psf(image, stamp=None, **cards):
    hdus = fields.hdus(image, fields.header(image.shape, FILTER="r"), invvar=fields.NOISE**-2)
    cards = {"EXTNAME": "PSF_R", "BAND": "r", "PIXSCALE": fields.PIXEL, **cards}
    header = fits.Header({key: value for key, value in cards.items() if value is not None})
    hdus.append(fits.ImageHDU(fields.psf(1.15) if stamp is None else stamp, header))
    return hdus


def seeing(source, **options):
    header = aff.superresolve(source, **options).header
    return header["PSFSRC0"], pytest.approx(header["FWHM0"], rel=0.02)


def starless():
    return fields.galaxy(SHAPE, 48, 48, 60, 1.5, 0.5) + fields.noise(SHAPE)


def one_star():
    return fields.star(SHAPE, 48, 48, 100) + fields.noise(SHAPE)


def test_a_file_without_stars_uses_its_own_psf(tmp_path):
    with_psf(starless()).writeto(tmp_path / "field.fits")
    coadd = pickle.loads(pickle.dumps(aff.read_coadd(tmp_path / "field.fits")))
    assert seeing(coadd) == ("extension", 1.15)
    assert aff.measure(tmp_path / "field.fits").meta["PSFSRC"] == "extension"


def test_the_extension_outranks_one_star_but_not_four():
    assert seeing(with_psf(one_star())) == ("extension", 1.15)
    assert seeing(with_psf(fields.star_field()[0])) == ("stars", fields.SEEING)


def test_an_option_outranks_the_extension():
    assert seeing(with_psf(starless()), fwhm=1.0) == ("fwhm", 1.0)


@pytest.mark.parametrize("stamp", [fields.psf(1.4), fields.psf() * 0], ids=["wide", "empty"])
def test_a_wrong_extension_gives_way_to_a_star(stamp, cautions):
    assert seeing(with_psf(one_star(), stamp)) == ("stars", fields.SEEING)
    assert "the PSF extension in band r is not used" in "\n".join(cautions)


@pytest.mark.parametrize("cards", [{"PIXSCALE": None}, {"BAND": "g"}, {"BAND": None}, {"EXTVER": 2}], ids=str)
def test_an_extension_that_leaves_a_doubt_is_not_used(cards):
    with pytest.raises(aff.InputError, match="no star"):
        aff.superresolve(with_psf(starless(), **cards))
