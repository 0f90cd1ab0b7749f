import numpy as np
import pytest
import torch

from astro_fluxflow.arrays import smoothing


def test_double_precision_does_not_depend_on_the_window():
    rng = np.random.default_rng(0)
    image = rng.normal(size=(90, 100))
    known = rng.random(image.shape) > 0.1
    whole, part = (
        smoothing.smooth(smoothing.fill(image[:side, :side], known[:side, :side]), 1.0)[20:40, 20:40]
        for side in (90, 64)
    )
    np.testing.assert_allclose(part, whole, rtol=0, atol=1e-12)


@pytest.mark.parametrize("hole", [np.s_[1, :30, 100:], np.s_[:, 39:42, -2:], np.s_[0], np.s_[:, ::9]])
def test_numpy_fills_holes_as_torch_does(hole):
    image = np.random.default_rng(0).normal(size=(2, 170, 190))
    known = np.ones(image.shape, bool)
    known[hole] = False
    expected = smoothing.fill(torch.asarray(image), torch.asarray(known))
    np.testing.assert_allclose(smoothing.fill(image, known), expected, rtol=0, atol=1e-11)
