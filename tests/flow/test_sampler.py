import numpy as np
import pytest

from astro_fluxflow.arrays import pyramid
from astro_fluxflow.flow import faithful
from astro_fluxflow.flow.conservation import conserve_flux
from astro_fluxflow.flow.corrections import CORRECTIONS
from astro_fluxflow.flow.observation import Observation
from astro_fluxflow.optics import psf

from .. import fields
from ..optics.test_operator import SHAPE, make_operator


@pytest.fixture
def truth(scale):
    stamp = psf.target_stamp(psf.ACS_F814W, 80 * scale, fields.PIXEL / scale)
    return 100 * np.pad(stamp, ((0, 0), (0, 16 * scale)))[None]


def observe(truth, scale, *, sky=0.0, hole=None):
    operator, ones = make_operator(scale, [fields.psf()], [1.0]), np.ones((1, *SHAPE))
    data, weight = operator.forward(truth) + sky, ones.copy()
    if hole:
        data[hole], weight[hole] = 1e6, 0
    return Observation(data, fields.NOISE * ones, weight, ones, operator)


def correct(image, observation):
    for correction in CORRECTIONS:
        image = image + correction(
            image, pyramid.reduce(image, observation.operator.scale), observation=observation
        )
    return image


def test_missing_flux_returns_to_the_star_and_not_to_a_blur(truth, scale):
    corrected = correct(0.7 * truth, observe(truth, scale))
    assert corrected.sum() == pytest.approx(100, rel=0.01)
    assert corrected.max() == pytest.approx(truth.max(), rel=0.02)


def test_pixels_of_zero_weight_have_no_say(truth, scale):
    corrected = correct(truth, observe(truth, scale, hole=np.s_[:, 38:41, 42:44]))
    np.testing.assert_allclose(corrected, truth, atol=1e-6)


@pytest.mark.parametrize("sky", [-0.01, 0.01])
def test_light_that_the_prediction_lacks_is_given_back(truth, scale, sky):
    observation, light = observe(truth, scale, sky=sky), pyramid.reduce(0.9 * truth, scale)
    maps = light, observation.residual(light), np.zeros_like(light), np.ones_like(light)
    added = conserve_flux(0.9 * truth, *maps, observation=observation)
    assert (0.9 * truth + added).sum() == pytest.approx(observation.data.sum(), rel=1e-4)


def test_euler_steps_follow_the_straight_path(truth, scale, monkeypatch):
    observation, start, states = observe(truth, scale), np.random.default_rng(0).normal(size=truth.shape), {}

    def oracle(network, observation, state, time):
        states[time] = state
        return truth

    def sweep(operation, *planes):
        return operation(*planes, observation=observation)

    sweep.correct = lambda correction, image: image + sweep(correction, image, pyramid.reduce(image, scale))
    monkeypatch.setattr(faithful, "predict", oracle)
    end = faithful.Faithful().sample(sweep, None, 4, lambda: start)
    np.testing.assert_allclose(end, truth, atol=1e-6)
    np.testing.assert_allclose(
        states[0.75], 0.25 * start + 0.75 * faithful.encode(truth, observation), atol=1e-5
    )
