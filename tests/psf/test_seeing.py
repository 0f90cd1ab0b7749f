import numpy as np
import pytest
from astropy import units
from astropy.io import fits

from astro_fluxflow import InputError, superresolve

from .. import fields

SHAPE = (64, 64)
BLANK = fields.noise(SHAPE)
CUBE = fields.hdus(np.stack([BLANK, BLANK]), fields.viewer_header(SHAPE, "gr"))


def seeing(source, **options):
    header = superresolve(source, **options).header
    return header["PSFSRC0"], [round(value, 1) for value in header["FWHM?"].values()]


def test_each_source_of_the_psf_is_recorded(field_file):
    assert seeing(field_file) == ("stars", [1.1])
    assert seeing(field_file, fwhm=1300 * units.mas) == ("fwhm", [1.3])
    assert seeing(fields.hdus(BLANK, fields.header(SHAPE, SEEING=0.9))) == ("header", [0.9])
    assert seeing(CUBE, fwhm={"g": 1.4, "R": 1.2}) == ("fwhm", [1.4, 1.2])


def test_a_psf_file_is_matched_by_band(tmp_path):
    stamps = [fits.ImageHDU(fields.psf(w), fits.Header({"BAND": b})) for b, w in (("r", 1.0), ("g", 1.5))]
    fits.HDUList([fits.PrimaryHDU(), *stamps]).writeto(tmp_path / "psf.fits")
    assert seeing(CUBE, psf=tmp_path / "psf.fits") == ("file", [1.5, 1.0])


def test_seeing_outside_the_training_range_is_said(cautions):
    assert superresolve(fields.hdus(BLANK), fwhm=2.6).header["FWHMOK0"] is False
    assert "trained only for seeing" in "\n".join(cautions)


@pytest.mark.parametrize("fwhm", [3.5, 3.9])
def test_the_widest_seeing_keeps_a_stars_flux(fwhm):
    shape = (96, 96)
    image = fields.star(shape, 48, 48, flux=50, fwhm=fwhm) + fields.noise(shape)
    assert superresolve(fields.hdus(image), fwhm=fwhm).data.sum() == pytest.approx(image.sum(), rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no star.*or fwhm"),
        ({"fwhm": 12}, "give the FWHM in arcsec"),
        ({"fwhm": {"g": 1.0}}, "no value for band r"),
        ({"psf": np.zeros((9, 9))}, "image of a star"),
        ({"psf": fields.psf()[28:35, 28:35]}, "give a wider image"),
        ({"fwhm": "good"}, "width in arcsec"),
        ({"psf": fields.psf(), "fwhm": 1}, "leave one out"),
    ],
)
def test_an_unusable_psf_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        superresolve(CUBE, **options)


@pytest.mark.parametrize(
    ("stamp", "cards"),
    [
        (7e4 * fields.star((48, 48), 23.5, 23.5), {}),
        (fields.star((51, 64), 20.3, 37.8), {}),
        (fields.star((63, 63), 31, 31) + 0.002, {}),
        (fields.star((63, 63), 31, 31) - 0.001, {}),
        (fields.star((161, 161), 80, 80, pixel=0.1), {"PIXSCALE": 0.1}),
    ],
    ids=["unnormalised and even", "off centre", "on sky", "below zero", "finer"],
)
def test_any_stamp_of_one_psf_gives_one_image(stamp, cards, field_file, tmp_path):
    fits.writeto(tmp_path / "psf.fits", stamp, fits.Header(cards))
    given, plain = (superresolve(field_file, psf=each).data for each in (tmp_path / "psf.fits", fields.psf()))
    for y, x in fields.star_field()[1]:
        (flux, centre), (expected, place) = (fields.aperture(each, y, x, 1, 2) for each in (given, plain))
        assert flux == pytest.approx(expected, rel=0.005)
        assert np.hypot(*(centre - place)) * fields.PIXEL < 0.002


def test_a_given_seeing_that_the_stars_contradict_is_said(field_file, cautions):
    superresolve(field_file, fwhm=1.15)
    assert "stars show" not in "\n".join(cautions)
    superresolve(field_file, fwhm=1.4)
    assert "stars show 1.1" in "\n".join(cautions)


@pytest.mark.parametrize(("fwhm", "said"), [(1.1, False), (1.4, True)])
def test_a_given_psf_that_fits_badly_is_said(fwhm, said, cautions):
    superresolve(fields.hdus(BLANK + fields.star(SHAPE, 30, 30, 300)), psf=fields.psf(fwhm))
    assert ("the chi-square is" in "\n".join(cautions)) == said


def test_a_lone_star_on_a_galaxy_does_not_take_its_light_for_wings():
    shape = (160, 160)
    ring = 4 * fields.NOISE * np.exp(-0.5 * ((np.hypot(*np.indices(shape) - 80.0) - 40) / 9) ** 2)
    image = fields.noise(shape) + ring + fields.star(shape, 80, 120, 15, beta=2.5)
    result = superresolve(fields.hdus(image))
    assert fields.aperture(result.band_results[0].psf.stamps[0], 31, 31, 2.75)[0] == pytest.approx(
        0.965, abs=0.015
    )


def disc_with_companion(radius, fwhm=fields.SEEING, **cards):
    shape = (160, 160)
    disc = fields.galaxy(shape, 80, 80, 2000, 6.0, fwhm=fwhm)
    companion = fields.galaxy(shape, 80, 125, 60, radius, fwhm=fwhm)
    return fields.hdus(disc + companion + fields.noise(shape), fields.header(shape, **cards))


@pytest.mark.parametrize("radius", [0.6, 0.8])
def test_a_wide_companion_on_a_disc_is_no_star(radius):
    with pytest.raises(InputError, match="no star"):
        superresolve(disc_with_companion(radius))


def test_a_stated_seeing_outranks_a_narrow_companion_on_a_disc(cautions):
    header = superresolve(disc_with_companion(0.5, 0.8, SEEING=0.8)).header
    assert header["FWHM0"] == pytest.approx(0.8, rel=0.02)
    assert not cautions
    superresolve(disc_with_companion(0.5, 0.8))
    assert "may be a compact companion" in "\n".join(cautions)


def test_a_given_psf_is_used_on_a_field_of_equal_galaxies(cautions):
    shape = (192, 192)
    image = sum(fields.galaxy(shape, *place, 60, 0.6) for place in fields.grid(shape, 48))
    assert seeing(fields.hdus(image + fields.noise(shape)), psf=fields.psf()) == ("file", [1.1])
    assert "is used, but the most compact sources show" in "\n".join(cautions)
