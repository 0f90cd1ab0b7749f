import numpy as np
import pytest

from astro_fluxflow.optics import psf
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
