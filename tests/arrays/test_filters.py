import numpy as np
import pytest
from scipy import ndimage

from astro_fluxflow.arrays import parallel
from astro_fluxflow.arrays.filters import filtered, quantile


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("shape", [(41, 30), (2, 3)])
@pytest.mark.parametrize(("edges", "mode"), [("constant", "constant"), ("symmetric", "reflect")])
def test_strips_are_filtered_as_scipy_filters_the_whole(shape, step, edges, mode, monkeypatch):
    monkeypatch.setattr(parallel, "_STRIP_PIXELS", 130)
    image = np.random.default_rng(0).normal(size=shape)
    taps = [1.0, 2.0, -1.0, 4.0, 0.5]
    expected = ndimage.correlate(image, np.outer(taps, taps), mode=mode)[::step, ::step]
    with parallel.with_threads(2):
        np.testing.assert_allclose(filtered(image, taps, edges, step), expected, atol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 101, 1000])
@pytest.mark.parametrize("fraction", [0, 0.25, 0.5, 1])
def test_a_quantile_is_numpys(count, fraction):
    values = np.random.default_rng(0).normal(size=count)
    assert quantile(values, fraction) == pytest.approx(np.quantile(values, fraction))
