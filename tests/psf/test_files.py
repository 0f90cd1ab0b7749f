"""A PSF file gives the right HDU at the right sampling, or is refused."""

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import InputError, read_coadd
from astro_fluxflow.superres.field import fields_of

from .. import fields

SHAPE = (64, 64)
BLANK = fields.noise(SHAPE)
NORTH = {"CRVAL2": 53.0}


def stamp(fwhm=1.2, pixel=fields.PIXEL, side=63):
    return fields.star((side, side), side // 2, side // 2, fwhm=fwhm, pixel=pixel)


def hdu(image, name=None, **cards):
    return fits.ImageHDU(image, fits.Header(cards), name=name)


def file(*hdus):
    return fits.HDUList([fits.PrimaryHDU(), *hdus])


def viewer(bands="r", image=BLANK, **cards):
    header = fields.viewer_header(SHAPE, bands)
    header.update(cards)
    return fields.hdus(np.squeeze([image] * len(bands)), header)


def seeing(source, psf, **reading):
    return [round(field.fwhm[0], 1) for field in fields_of(read_coadd(source, **reading), psf, None)]


def psfex(image, rows=1, *, columns=(), **cards):
    terms = np.array([[image, np.gradient(image)[0], np.gradient(image)[1]]] * rows)
    side = len(image)
    mask = fits.Column("PSF_MASK", f"{terms[0].size}E", dim=f"({side},{side},3)", array=terms)
    return file(fits.BinTableHDU.from_columns([mask, *columns], fits.Header(cards), name="PSF_DATA"))


@pytest.mark.parametrize(
    ("cards", "ratio"),
    [
        ({"OVERSAMP": 3}, 1 / 3),
        ({"PSF_SAMP": 0.7}, 0.7),
        ({"HIERARCH OVERSAMPLING": 2}, 0.5),
        ({"PSFSAMP": 0.5}, 0.5),
        ({"OVERSAMP": 2, "PIXSCALE": 0.262}, 0.5),
        ({"OVERSAMP": 2, "PIXELSCL": 0.131}, 0.5),
        ({"CDELT1": -0.131 / 3600}, 0.5),
        ({"CDELT1": 1.0}, 1),
    ],
)
def test_a_stated_sampling_is_used(cards, ratio):
    assert seeing(viewer(), file(hdu(stamp(pixel=ratio * fields.PIXEL, side=121), **cards))) == [1.2]


def test_sampling_counts_the_pixels_of_an_image_on_another_grid():
    fine = fields.hdus(fields.noise((100, 100)), fields.header((100, 100), 0.168))
    assert seeing(fine, file(hdu(stamp(0.8, 0.084, 121), OVERSAMP=2))) == [0.8]


def test_a_psfex_model_gives_its_constant_term(tmp_path):
    image = stamp(pixel=0.6 * fields.PIXEL)
    psfex(image, PSF_SAMP=0.6).writeto(tmp_path / "model.psf")
    assert seeing(viewer(), tmp_path / "model.psf") == [1.2]
    assert seeing(viewer(), psfex(image, columns=[fits.Column("psf_samp", "D", array=[0.6])])) == [1.2]


def test_a_cube_is_matched_plane_by_plane():
    cube = np.array([stamp(width) for width in (1.5, 1.2, 0.9)])
    unnamed = fields.hdus(np.array([BLANK, 0 * BLANK, BLANK]))
    assert seeing(viewer("grz"), file(hdu(cube))) == [1.5, 1.2, 0.9]
    assert seeing(viewer("grz"), cube, band="z") == [0.9]
    assert seeing(unnamed, cube) == [1.5, 0.9]
    assert seeing(viewer("grz"), file(hdu(cube, BANDS="zrg"))) == [0.9, 1.2, 1.5]


@pytest.mark.parametrize("names", [("PSF_R", "PSF_G"), ("DES_R_PSF", "DES_G_PSF")])
def test_an_extension_name_gives_the_band(names):
    assert seeing(viewer("gr"), file(hdu(stamp(1.0), names[0]), hdu(stamp(1.5), names[1]))) == [1.5, 1.0]


def test_a_bundle_gives_the_psf_of_the_chosen_image(tmp_path):
    hdus = []
    for name, width in (("DES_Y", 1.4), ("NIR_Y", 0.9)):
        sky = BLANK + fields.galaxy(SHAPE, 32, 32, 60, 0.8, 0.5)
        hdus.append(fits.ImageHDU(sky, fields.header(SHAPE, FILTER="Y"), name=f"{name}_BGSUB"))
        hdus.append(hdu(stamp(width), f"{name}_PSF", FILTER=name))
        hdus.append(hdu(np.full(SHAPE, fields.NOISE), f"{name}_RMS"))
    file(*hdus).writeto(tmp_path / "bundle.fits")
    for name, width in (("DES_Y_BGSUB", 1.4), ("NIR_Y_BGSUB", 0.9)):
        assert seeing(tmp_path / "bundle.fits", tmp_path / "bundle.fits", hdu=name) == [width]
        assert seeing(tmp_path / "bundle.fits", None, hdu=name) == [width]


def test_a_bundle_may_pair_its_extensions_by_number():
    skies = [fits.ImageHDU(BLANK, fields.header(SHAPE), name="SCI", ver=number) for number in (1, 2)]
    bundle = file(*skies, hdu(stamp(1.0), "PSF", EXTVER=1), hdu(stamp(1.5), "PSF", EXTVER=2))
    assert seeing(bundle, bundle, hdu=2) == [1.5]


def test_the_sky_is_passed_over_for_a_psf_of_an_unknown_name():
    sky = BLANK + fields.galaxy(SHAPE, 32, 32, 60, 0.8)
    bundle = file(fits.ImageHDU(sky, fields.header(SHAPE, FILTER="r"), name="SCI"), hdu(stamp(), "KERNEL"))
    assert seeing(bundle, bundle) == [1.2]


@pytest.mark.parametrize("name", ["PSF_MODEL", "EPSF", "PSF_IMAGE"])
def test_other_names_of_a_psf_outrank_a_galaxys_stamp(name):
    galaxy = fields.galaxy((41, 41), 20, 20, 1, 0.6)
    assert seeing(viewer(), file(hdu(galaxy, "SCI"), hdu(stamp(), name))) == [1.2]


def test_an_image_is_not_its_own_psf(tmp_path):
    viewer(image=BLANK + fields.galaxy(SHAPE, 32, 32, 60, 0.8)).writeto(tmp_path / "sky.fits")
    with pytest.raises(InputError, match="the image itself"):
        seeing(tmp_path / "sky.fits", tmp_path / "sky.fits")


@pytest.mark.parametrize("cards", [NORTH, {"CRVAL2": 31.0, "VERSION": "DR9-north"}])
def test_the_viewers_northern_stamps_have_their_cameras_pixels(cards):
    stamps = file(hdu(stamp(1.6, 0.455, 31), BAND="g"), hdu(stamp(1.0), BAND="z"))
    assert seeing(viewer("gz", **cards), stamps) == [1.6, 1.0]
    assert seeing(viewer("g", **cards), file(hdu(stamp(1.3), BAND="g"))) == [1.3]


def test_the_stars_decide_the_camera_of_an_unlabelled_northern_stamp():
    starry = viewer(image=BLANK + fields.star(SHAPE, 30, 30, 100, 1.6), **NORTH)
    assert seeing(starry, stamp(1.6, 0.455, 41)) == seeing(starry, stamp(1.6, side=41)) == [1.6]
    with pytest.raises(InputError, match="add a PIXSCALE card"):
        seeing(viewer(**NORTH), stamp(1.6, 0.455, 41))


def test_an_unstated_oversampling_that_the_stars_show_is_refused():
    starry = viewer(image=BLANK + fields.star(SHAPE, 30, 30, 100, 1.2))
    with pytest.raises(InputError, match=r"2\.\d\d\" wide.*PIXSCALE"):
        seeing(starry, stamp(pixel=0.131))


def test_an_unstated_oversampling_that_only_a_galaxy_shows_is_refused():
    starless = viewer(image=BLANK + fields.galaxy(SHAPE, 30, 30, 5, 0.35, 0.3))
    with pytest.raises(InputError, match="no star"):
        seeing(starless, None)
    assert seeing(starless, stamp()) == [1.2]
    with pytest.raises(InputError, match=r"a source is under.*PIXSCALE"):
        seeing(starless, stamp(pixel=fields.PIXEL / 2.5, side=121))


@pytest.mark.parametrize(
    ("psf", "cause"),
    [
        (file(hdu(stamp(), OVERSAMP="two")), "OVERSAMP card is not a positive number"),
        (file(hdu(stamp(), OVERSAMP=2, PSF_SAMP=0.7)), "disagree"),
        (file(hdu(stamp(), OVERSAMP=2, PIXSCALE=0.2)), "keep only a PIXSCALE"),
        (file(hdu(stamp(), "PSF_G")), "no PSF for band r"),
        (file(hdu(stamp(), BAND="r"), hdu(stamp(1.4), BAND="r")), "several PSFs for band r"),
        (file(hdu(stamp(), "WHT")), "a weight map"),
        (np.array([stamp(), stamp(1.4)]), "holds 2 PSFs"),
        (psfex(stamp(), rows=2), "holds 2 PSFs"),
        (stamp() + 0.8 * np.roll(stamp(), 18, 0), "one star alone"),
    ],
)
def test_a_doubtful_psf_is_refused(psf, cause):
    with pytest.raises(InputError, match=cause):
        seeing(viewer(), psf)
