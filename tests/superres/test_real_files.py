import numpy as np
import pytest
from scipy import ndimage

from astro_fluxflow import InputError, read_coadd, superresolve

from .. import fields


def test_a_galaxy_has_one_flux_at_two_pixel_scales(real_sky):
    results = [
        superresolve(
            real_sky / f"legacy/galaxy_{name}.fits",
        )
        for name in ("0p262", "0p100")
    ]
    centre = results[0].wcs.pixel_to_world(*(np.array(results[0].data.shape[:0:-1]) - 1) / 2)
    fluxes = []
    for result in results:
        x, y = result.coadd.wcs.world_to_pixel(centre)
        fluxes.append(
            [fields.aperture(plane, y, x, radius, 2)[0] for plane in result.data for radius in (3, 5, 10)]
        )
    np.testing.assert_allclose(*fluxes, rtol=0.01)


def test_two_stars_give_the_seeing_of_the_survey_psf(real_sky):
    cutout, psf = (real_sky / f"legacy/{kind}_192.6009_-28.2675.fits" for kind in ("cutout", "copsf"))
    fitted, given = (superresolve(cutout, band="i", psf=each).header["FWHM0"] for each in (None, psf))
    assert fitted == pytest.approx(given, rel=0.04)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("legacysurvey-0959p805-image-z.fits.fz", "no usable data"),
        ("legacysurvey-0959p805-invvar-g.fits.fz", "a weight map"),
        ("galaxy_1p000.fits", "too coarse"),
        ("truncated.fits", "truncated"),
        ("cat-ls-dr10.fits", "a table"),
        ("copsf_192.6009_-28.2675.fits", "a PSF"),
    ],
)
def test_files_that_are_no_usable_sky_are_refused(real_sky, name, message):
    with pytest.raises(InputError, match=message):
        superresolve(real_sky / "legacy" / name)


@pytest.mark.parametrize(
    ("name", "hdu", "weights"),
    [("other/DES_i.fits", None, "weight"), ("colour/euclid_q1_lens.fits", "DES_I_BGSUB", "rms")],
)
def test_des_images_have_zero_point_30_and_their_weights(real_sky, name, hdu, weights):
    coadd = read_coadd(real_sky / name, hdu=hdu)
    assert (coadd.unit, coadd.factor, coadd.weight_kind) == ("nanomaggy", pytest.approx(1e-3), weights)


def test_only_the_two_saturated_stars_of_a_viewer_field_are_masked(real_sky):
    coadd = read_coadd(sorted(real_sky.glob("colour/dr7_*_img_?.fits")))
    assert coadd.bands == ("g", "r", "z")
    for band in coadd.planes:
        assert band.saturated[[219, 177], [11, 334]].all()
        assert ndimage.label(band.saturated)[1] == 2
