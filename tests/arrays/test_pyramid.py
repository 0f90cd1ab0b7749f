import numpy as np
import pytest
import torch
from scipy import ndimage

from astro_fluxflow.arrays import pyramid

LIBRARIES = pytest.mark.parametrize("convert", [np.asarray, torch.asarray], ids=["numpy", "torch"])


def halved(image):
    for axis in (-2, -1):
        image = ndimage.correlate1d(image, np.array([1, 5, 10, 10, 5, 1]) / 16, axis, mode="wrap")
    return image[..., 1::2, 1::2]


@LIBRARIES
@pytest.mark.parametrize("shape", [(8, 12), (2, 7, 5), (1, 2)])
def test_reduce_is_a_binomial_filter_and_expand_is_its_adjoint(shape, scale, convert):
    rng = np.random.default_rng(0)
    coarse = rng.normal(size=shape)
    fine = rng.normal(size=pyramid.repeat(coarse, scale).shape)
    expected = halved(fine) if scale == 2 else halved(halved(fine))
    np.testing.assert_allclose(pyramid.reduce(convert(fine), scale), expected, atol=1e-12)
    expanded = np.asarray(pyramid.expand(convert(coarse), scale))
    assert np.vdot(expanded, fine) == pytest.approx(np.vdot(coarse, expected))


@LIBRARIES
def test_a_piece_is_reduced_as_if_zeros_lay_around_it(scale, convert):
    piece = np.random.default_rng(0).normal(size=(5 * scale, 8 * scale))
    expected = pyramid.reduce(np.pad(piece, pyramid.REACH * scale), scale)
    np.testing.assert_allclose(pyramid.reduce_piece(convert(piece), scale), expected, atol=1e-12)
