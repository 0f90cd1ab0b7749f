import numpy as np
import pytest

from astro_fluxflow import InputError
from astro_fluxflow.background.noise import measure_noise

from .. import fields

SHAPE = (192, 256)
KNOWN = np.ones(SHAPE, bool)


def test_a_galaxy_filling_the_field_is_not_noise():
    image = fields.noise(SHAPE) + fields.galaxy(SHAPE, 96, 128, 2e4, 12)
    noise = measure_noise(image, KNOWN, None)
    assert np.median(noise.sigma.values) == pytest.approx(fields.NOISE, rel=0.06)
    assert np.median(noise.whiteness.values) == pytest.approx(1, abs=0.08)


def test_correlated_noise_is_not_mistaken_for_depth():
    image = fields.noise(SHAPE, smoothing=0.6)
    noise = measure_noise(image, KNOWN, None)
    assert np.median(noise.sigma.values) == pytest.approx(fields.NOISE, rel=0.2)
    assert np.median(noise.whiteness.values) < 0.5


def test_the_level_is_measured_where_weights_were_added_twice():
    noise = measure_noise(fields.noise(SHAPE), KNOWN, np.full(SHAPE, 2 / fields.NOISE**2))
    assert np.median(noise.sigma.values) == pytest.approx(fields.NOISE, rel=0.06)
    assert noise.ratio == pytest.approx(np.sqrt(2), rel=0.06)


def test_a_depth_step_is_followed():
    sigma = measure_noise(fields.noise(SHAPE) * np.repeat([1, 3], 128), KNOWN, None).sigma.full()
    np.testing.assert_allclose(sigma[96, [20, 235]] / fields.NOISE, [1, 3], rtol=0.12)


def test_a_constant_image_has_no_noise_to_measure():
    with pytest.raises(InputError, match="give invvar"):
        measure_noise(np.ones(SHAPE), KNOWN, None)


def error_map(noise):
    return noise.sigma.full() / np.sqrt(noise.weight) / fields.NOISE


@pytest.mark.parametrize("strip", [np.s_[:, :24], np.s_[:8], np.s_[90:110], np.s_[-40:, -40:]])
def test_a_narrow_shallow_part_is_found_without_weights(strip):
    image = fields.noise(SHAPE)
    image[strip] *= 3
    error = error_map(measure_noise(image, KNOWN, None))
    assert 2.7 < np.median(error[strip]) < 3.8
    assert np.median(error) == pytest.approx(1, rel=0.06)


def test_even_noise_and_bright_stars_keep_even_weights():
    image = fields.resampled(fields.star_field(SHAPE, flux=300)[0])
    assert (measure_noise(image, KNOWN, None).weight == 1).all()


@pytest.mark.parametrize("deeper", [False, True])
@pytest.mark.parametrize(("part", "factor"), [(np.s_[:, :30], 2), (np.s_[:130], 2), (np.s_[:40, :40], 4)])
def test_added_weights_count_only_where_the_noise_is_lower(part, factor, deeper):
    weights = np.ones(SHAPE)
    weights[part] = factor
    truth = weights**-0.5 if deeper else np.ones(SHAPE)
    noise = measure_noise(fields.noise(SHAPE) * truth, KNOWN, weights / fields.NOISE**2)
    assert np.median((error_map(noise) / truth)[part]) == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("side", [14, 16, 25])
def test_a_star_filling_a_stamp_is_not_noise(side):
    shape = (side, side)
    image = fields.noise(shape) + fields.star(shape, side / 2, side / 2, 50, 0.8)
    noise = measure_noise(image, np.ones(shape, bool), None)
    assert 0.8 < noise.sigma.values.item() / fields.NOISE < 1.8
