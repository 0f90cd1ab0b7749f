import numpy as np
import pytest

from astro_fluxflow.arrays import pyramid
from astro_fluxflow.arrays.fourier import transfer
from astro_fluxflow.optics import psf
from astro_fluxflow.optics.kernels import build_kernels
from astro_fluxflow.optics.operator import Component, Operator

from .. import fields

SHAPE = (80, 96)


def make_operator(scale, stamps, fractions):
    kernels = [build_kernels(psf.standardise(stamp), psf.ACS_F814W, scale) for stamp in stamps]
    pairs = zip(kernels, fractions, strict=True)
    return Operator([Component(transfer(k.stack, SHAPE), k.descriptors, share) for k, share in pairs], scale)


@pytest.fixture
def varying(scale):
    lopsided = fields.psf(1.4) + 0.3 * fields.star((63, 63), 33, 28)
    ramp = np.linspace(0, 1, SHAPE[1])
    return make_operator(scale, [fields.psf(0.9), lopsided], [ramp, 1 - ramp])


def test_adjoint_is_the_transpose(varying, scale):
    rng = np.random.default_rng(0)
    image, observed = rng.normal(size=np.multiply(SHAPE, scale)), rng.normal(size=SHAPE)
    forward, back = np.vdot(varying.forward(image), observed), np.vdot(image, varying.adjoint(observed))
    assert forward == pytest.approx(back, rel=1e-6)


def test_a_varying_psf_conserves_flux(varying, scale):
    image = np.random.default_rng(0).exponential(size=np.multiply(SHAPE, scale)) ** 4
    assert varying.forward(image).sum() == pytest.approx(image.sum(), rel=1e-6)


@pytest.mark.parametrize("offset", [(0.0, 0.0), (0.3, -0.45)])
def test_a_target_star_is_observed_as_the_psf(scale, offset):
    sharp = psf.target_stamp(psf.ACS_F814W, 80 * scale, fields.PIXEL / scale, np.multiply(offset, scale))
    observed = make_operator(scale, [fields.psf()], [1.0]).forward(np.pad(sharp, ((0, 0), (0, 16 * scale))))
    expected = fields.star(SHAPE, 39.5 + offset[0], 39.5 + offset[1])
    np.testing.assert_allclose(observed, expected, atol=0.01 * expected.max())


def test_channels_hold_the_fine_pixels(scale):
    image = np.random.default_rng(0).normal(size=(2, 3 * scale, 5 * scale))
    channels = pyramid.to_channels(image, scale)
    np.testing.assert_array_equal(channels[:, 1], image[:, ::scale, 1::scale])
    np.testing.assert_array_equal(pyramid.from_channels(channels, scale), image)
