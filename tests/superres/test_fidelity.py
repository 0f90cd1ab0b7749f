"""What the packaged models promise under default settings."""

import numpy as np
import pytest

from astro_fluxflow import Flag, superresolve

from .. import fields

SHAPE = (128, 128)


def sharpen(image, scale, invvar=None, **options):
    return superresolve(fields.hdus(image, invvar=invvar), scale=scale, psf=fields.psf(), **options)


@pytest.mark.parametrize("flux", [20, 1e3, 1e6])
def test_stars_keep_their_flux_and_place_and_are_sharpened(flux, scale):
    image, places = fields.star_field(SHAPE, 64, flux)
    sharp = sharpen(image, scale).data
    for y, x in places:
        total, centre = fields.aperture(sharp, y, x, 2, scale)
        assert total == pytest.approx(flux, rel=0.02)
        assert np.hypot(*(centre - (y, x))) * fields.PIXEL < 0.02
        assert fields.aperture(sharp, y, x, 0.3, scale)[0] > 0.7 * flux


@pytest.mark.parametrize("sky", [-5, 0, 5])
def test_flux_is_conserved_locally_whatever_the_sky(sky, scale):
    image = fields.noise(SHAPE) + sky * fields.NOISE + fields.star(SHAPE, 30, 90, 200)
    image += fields.galaxy(SHAPE, 95, 35, 300, 1.5, 0.5, 20) + fields.galaxy(SHAPE, 96, 96, 2, 0.6)
    blocks = fields.binned(sharpen(image, scale).data, 64 * scale)
    np.testing.assert_allclose(blocks, fields.binned(image, 64), rtol=0.003, atol=64 * fields.NOISE)


@pytest.mark.parametrize("smoothing", [0, 0.45, 0.8])
def test_noise_makes_no_source(smoothing, scale):
    sharp = sharpen(fields.noise((256, 256), smoothing=smoothing), scale).data
    five_sigma_star = 5 * fields.NOISE / np.linalg.norm(fields.psf())
    assert fields.binned(sharp, 4 * scale).max() < 0.7 * five_sigma_star


def test_a_large_disc_stays_smooth(scale):
    clean = fields.galaxy((192, 192), 96, 96, 3000, 8)
    sharp = fields.binned(sharpen(clean + fields.noise(clean.shape), scale).data, scale)
    assert np.sqrt(np.mean((sharp / clean - 1)[clean > 10 * fields.NOISE] ** 2)) < 0.05


def test_a_saturated_star_is_flagged_and_does_not_ring(scale):
    clean = fields.star(SHAPE, 64, 64, 5000) + fields.noise(SHAPE)
    result = sharpen(clean.clip(max=10), scale, (clean < 10) / fields.NOISE**2)
    assert result.mask[64 * scale, 64 * scale] & Flag.SATURATED
    seen = fields.binned(result.data, scale)
    assert seen.max() < 10
    np.testing.assert_allclose(seen[clean < 2], clean[clean < 2], rtol=0.25, atol=6 * fields.NOISE)


def test_no_data_stays_empty_and_a_bad_column_is_bridged(scale):
    image, invvar = fields.star(SHAPE, 64, 90, 100) + fields.noise(SHAPE), np.full(SHAPE, fields.NOISE**-2)
    for lost in (np.s_[:, :40], np.s_[:, 92]):
        image[lost], invvar[lost] = 1e3, 0
    result = sharpen(image, scale, invvar)
    assert not result.data[:, : 40 * scale].any()
    assert (result.mask[:, : 40 * scale] & Flag.NO_DATA).all()
    assert fields.aperture(result.data, 64, 90, 3, scale)[0] == pytest.approx(100, rel=0.05)


def test_the_result_does_not_depend_on_the_unit(scale):
    image = fields.star_field()[0]
    np.testing.assert_allclose(
        sharpen(image * 2**20, scale).data / 2**20, sharpen(image, scale).data, rtol=1e-3, atol=1e-5
    )
