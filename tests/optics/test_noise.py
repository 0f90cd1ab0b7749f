import numpy as np
import pytest

from astro_fluxflow import InputError
from astro_fluxflow.optics.noise import measure_noise

from .. import fields

SHAPE = (192, 256)
KNOWN = np.ones(SHAPE, bool)


def test_a_galaxy_filling_the_field_is_not_noise():
    image = fields.noise(SHAPE) + fields.galaxy(SHAPE, 96, 128, 2e4, 12)
    noise = measure_noise(image, KNOWN, None)
    assert np.median(noise.sigma.values) == pytest.approx(fields.NOISE, rel=0.06)
    assert np.median(noise.grain.values) == pytest.approx(1, abs=0.08)


def test_correlated_noise_is_not_mistaken_for_depth():
    image = fields.noise(SHAPE, smoothing=0.6)
    noise = measure_noise(image, KNOWN, None)
    assert np.median(noise.sigma.values) == pytest.approx(fields.NOISE, rel=0.2)
    assert np.median(noise.grain.values) < 0.5


def test_the_level_is_measured_where_weights_were_added_twice():
    noise = measure_noise(fields.noise(SHAPE), KNOWN, np.full(SHAPE, 2 / fields.NOISE**2))
    assert np.median(noise.sigma.values) == pytest.approx(fields.NOISE, rel=0.06)
    assert noise.ratio == pytest.approx(np.sqrt(2), rel=0.06)


def test_a_depth_step_is_followed():
    sigma = measure_noise(fields.noise(SHAPE) * np.repeat([1, 3], 128), KNOWN, None).sigma.full()
    np.testing.assert_allclose(sigma[96, [20, 235]] / fields.NOISE, [1, 3], rtol=0.12)


def test_a_constant_image_has_no_noise_to_measure():
    with pytest.raises(InputError, match="--invvar"):
        measure_noise(np.ones(SHAPE), KNOWN, None)
