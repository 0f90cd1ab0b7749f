import numpy as np
import pytest

from astro_fluxflow.optics import psf
from astro_fluxflow.optics.locus import stellar_locus
from astro_fluxflow.optics.mesh import Mesh
from astro_fluxflow.optics.psf_field import fit_psf

from .. import fields


def fit(clean):
    sigma = Mesh(np.full((1, 1), fields.NOISE), clean.shape)
    return fit_psf(np.float32(clean + fields.noise(clean.shape)), np.ones(clean.shape, bool), sigma)


@pytest.mark.parametrize(("size", "centre", "step"), [(40, 19.5, 1), (51, 22.3, 1), (125, 62, 2)])
def test_any_stamp_is_centred_and_normalised(size, centre, step):
    stamp = fields.star((size, size), centre, centre + 1, flux=700, pixel=fields.PIXEL / step)
    np.testing.assert_allclose(psf.standardise(stamp, step), fields.psf(), atol=2e-4)


def test_stars_give_the_psf_and_galaxies_do_not_widen_it():
    shape, image = (256, 256), 0
    for index, (y, x) in enumerate(fields.grid(shape, 64)):
        image += fields.galaxy(shape, y, x, 40, 0.5) if index % 4 else fields.star(shape, y, x, 20)
    fitted = fit(image)
    assert fitted.star_count == 4
    assert fitted.stamps[0].max() == pytest.approx(fields.psf().max(), rel=0.03)


def test_a_nucleus_is_not_a_star():
    shape = (160, 160)
    assert fit(fields.galaxy(shape, 80, 80, 2000, 4) + fields.star(shape, 80, 80, 40)) is None


def test_a_gradient_in_the_seeing_is_followed():
    shape = (384, 768)
    fitted = fit(sum(fields.star(shape, y, x, 40, 1 + 0.4 * x / 768) for y, x in fields.grid(shape, 64)))
    widths = fitted.fwhm_arcsec().reshape(fitted.shares.shape[1:])
    nodes = (np.arange(widths.shape[1]) + 0.5) / widths.shape[1]
    np.testing.assert_allclose(widths.mean(axis=0), 1 + 0.4 * nodes, rtol=0.035)


def test_stars_are_found_on_both_sides_of_a_step_in_the_seeing():
    rng = np.random.default_rng(0)
    positions, is_star = rng.uniform(-1, 1, (900, 2)), rng.random(900) < 0.3
    worse = (abs(positions) < 0.35).all(axis=1)
    size = 0.3 * worse + rng.normal(0, 0.01, 900) + ~is_star * rng.uniform(0.08, 0.5, 900)
    found = stellar_locus(positions, size, np.full(900, 0.01))
    assert found[is_star & worse].mean() > 0.7
    assert is_star[found].mean() > 0.97


def test_a_lobe_that_all_stars_share_is_kept():
    def comatic(shape, y, x):
        return fields.star(shape, y, x, 0.96) + fields.star(shape, y - 2, x + 4.5, 0.04)

    fitted = fit(sum(200 * comatic((192, 192), y, x) for y, x in fields.grid((192, 192), 64)))
    true = psf.standardise(comatic((63, 63), 31, 31))
    np.testing.assert_allclose(fitted.stamps[0], true, atol=0.006 * true.max())
