import numpy as np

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
