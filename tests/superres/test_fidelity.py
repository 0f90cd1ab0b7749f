"""What the packaged models promise under default settings."""

import numpy as np
import pytest

from astro_fluxflow import Flag, SourceFlag, measure, superresolve

from .. import fields

SHAPE = (128, 128)


def sharpen(image, scale, invvar=None, **options):
    return superresolve(fields.hdus(image, invvar=invvar), scale=scale, psf=fields.psf(), **options)


@pytest.mark.parametrize("flux", [20, 1e3, 1e6])
def test_stars_keep_their_flux_and_position_and_are_sharpened(flux, scale):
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


@pytest.mark.parametrize("missing", [0, np.nan])
def test_a_sky_that_was_never_subtracted_changes_only_the_level(missing, scale, cautions):
    image, sky = fields.star_field(SHAPE, 64)[0], 2000 * fields.NOISE
    hole = np.broadcast_to(np.arange(128) < 10, SHAPE)
    plain, raised = (
        superresolve(fields.hdus(np.where(hole, missing, image + level)), scale=scale) for level in (0, sky)
    )
    assert "background of 10" in "\n".join(cautions)
    np.testing.assert_allclose(raised.data - sky / scale**2 * (plain.data != 0), plain.data, 1e-3, 1e-4)
    np.testing.assert_allclose(measure(raised)["flux"], measure(plain)["flux"], rtol=1e-3)


@pytest.mark.parametrize("marked", ["weights", "card", "crater", "nothing"])
def test_a_bleed_trail_is_flagged_and_makes_no_source(marked, scale):
    image = (fields.star(SHAPE, 64, 64, 2e4) + fields.noise(SHAPE)).clip(max=30)
    image[20:110, 63:66] = 30
    full, cards = image == 30, fields.header(SHAPE, SATURATE=30.0 if marked == "card" else None)
    image[full] = 10 if marked == "crater" else 30
    invvar = ~full / fields.NOISE**2 if marked in ("weights", "crater") else None
    result = superresolve(fields.hdus(image, cards, invvar), scale=scale, psf=fields.psf())
    assert (result.mask[::scale, ::scale][full] & (Flag.SATURATED | Flag.FILLED)).all()
    assert fields.binned(result.data, scale).max() < 32
    assert (measure(result)["flags"] & SourceFlag.SATURATED).all()


@pytest.mark.parametrize("width", [3, 12])
def test_a_hole_gains_no_source(width, scale):
    image = fields.noise(SHAPE) + fields.galaxy(SHAPE, 64, 40, 100, 3)
    image[60 : 60 + width, 55 : 55 + width] = image[20 : 20 + width, 100 : 100 + width] = np.nan
    result = sharpen(image, scale)
    assert result.mask[::scale, ::scale][np.isnan(image)].all()
    assert fields.binned(result.data, scale)[np.isnan(image)].max() < 1.5 * np.nanmax(image[:, 54:])
    assert len(measure(result)) == 1
