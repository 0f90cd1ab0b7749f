import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from astro_fluxflow import InputError, measure, superresolve
from astro_fluxflow.arrays.pyramid import bin_pixels
from astro_fluxflow.simulation.mock import mock_coadd

from .. import fields


def test_the_truth_is_usually_within_std_and_the_image_does_not_change(scale):
    hdus = mock_coadd(128, seed=5, enriched=True)
    plain, result = (
        superresolve(hdus, scale=scale, psf=hdus["PSF"].data, samples=count) for count in (None, 4)
    )
    assert plain.std is None
    np.testing.assert_array_equal(result.data, plain.data)
    assert result.samples.sum((1, 2)) == pytest.approx(result.data.sum(), abs=4 * 128 * 0.005)
    truth = bin_pixels(hdus["TRUTH"].data, 4 // scale)
    sources = (truth * scale**2 > 3 * 0.005) & (result.mask == 0)
    assert 0.55 < np.mean((abs(truth - result.data) < result.std)[sources]) < 0.85


def test_a_file_keeps_the_samples_of_each_band_for_the_catalogue(run):
    shape = (64, 96)
    light = fields.galaxy(shape, 32, 24, 0.5, 0.5, 0.5) + fields.galaxy(shape, 32, 66, 30, 0.9, 0.5)
    cube = np.array([factor * light + fields.noise(shape, factor) for factor in (1, 2)])
    cube[..., -6:] = np.nan
    fields.hdus(cube, fields.viewer_header(shape, "gr")).writeto("cube.fits")
    run("superres", "cube.fits", "--samples", 3, "--fwhm", 1.1)
    run("photometry", "cube_x2.fits", "-o", "table.ecsv")
    result, table = superresolve("cube.fits", samples=3, fwhm=1.1), Table.read("table.ecsv")
    np.testing.assert_array_equal(fits.getdata("cube_x2.fits", "STD"), result.std)
    np.testing.assert_array_equal(fits.getdata("cube_x2.fits", "SAMPLE2"), result.samples[2])
    np.testing.assert_array_equal(np.isnan(result.to_ccddata().uncertainty.array), result.mask & 1 != 0)
    assert result.samples[:, 1].sum() / result.samples[:, 0].sum() == pytest.approx(2, rel=0.05)
    faint, bright = table[np.argsort(table["flux"])]
    assert 0 < bright["e1_err"] + bright["e2_err"] < faint["e1_err"] + faint["e2_err"]
    np.testing.assert_allclose(measure(result)["size_err"].value, table["size_err"], rtol=1e-3)
    forced = measure(result, positions=result.wcs.pixel_to_world([132, 90], [64, 20]))
    assert np.isfinite(forced["e1_err"]).tolist() == [True, False]


@pytest.mark.parametrize("options", [{"samples": 1}, {"samples": 2.5}, {"samples": 4, "model": "firm"}])
def test_samples_that_could_give_no_error_are_refused(field_file, options):
    with pytest.raises(InputError, match="samples"):
        superresolve(field_file, **options)


def test_fluxes_scatter_among_the_samples_as_the_noise_moves_them():
    image, places = fields.star_field((160, 160), 32, flux=1.0)
    result = superresolve(fields.hdus(image), psf=fields.psf(), samples=3)
    fluxes = np.array([[fields.aperture(each, y, x, 2, 2)[0] for y, x in places] for each in result.samples])
    noise = fields.NOISE * np.sqrt(np.pi) * 2 / fields.PIXEL
    assert np.sqrt(fluxes.var(axis=0, ddof=1).mean()) == pytest.approx(noise, rel=0.35)


def test_each_band_has_noise_of_its_own():
    image = fields.star_field()[0]
    cube = fields.hdus(np.array([image, image]), fields.viewer_header(image.shape, "gr"))
    first, second = superresolve(cube, steps=3, separate=True).data
    assert abs(first - second).max() > fields.NOISE
    np.testing.assert_array_equal(superresolve(cube, steps=3, band="r", separate=True).data, second)
