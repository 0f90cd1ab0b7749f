import numpy as np
import pytest

from astro_fluxflow import superresolve

from .. import fields


def assert_agree(first, second, scale):
    np.testing.assert_allclose(first, second, rtol=1e-3, atol=0.1 * fields.NOISE / scale**2)


@pytest.mark.parametrize("steps", [1, 10])
def test_tiles_agree_with_a_bright_star_on_the_seam_and_a_varying_psf(steps, scale):
    shape = (160, 400)
    image = fields.noise(shape) + fields.star(shape, 79.5, 200, 3000, 1.2)
    image += sum(fields.star(shape, y, x, 40, 1 + x / 1000) for y, x in fields.grid(shape, 40))
    whole, tiled = (
        superresolve(fields.hdus(image), scale=scale, steps=steps, tile_size=size) for size in (400, 200)
    )
    assert len(whole.band_results[0].psf.stamps) > 1
    assert_agree(tiled.data, whole.data, scale)


def test_small_uneven_tiles_agree_across_holes_and_saturation(scale):
    shape = (101, 135)
    image = (fields.noise(shape) + fields.star(shape, 50, 47, 3000) + fields.star(shape, 80, 100, 50)).clip(
        max=20
    )
    image[:20, 60:] = image[60:64, 90:94] = np.nan
    whole, tiled = (superresolve(fields.hdus(image), scale=scale, fwhm=1.1, tile_size=n) for n in (200, 50))
    assert_agree(tiled.data, whole.data, scale)


def test_a_star_at_one_edge_leaves_no_ghost_at_the_other(scale):
    shape = (64, 320)
    blank = fields.noise(shape)
    without, beside = (
        superresolve(fields.hdus(image, invvar=fields.NOISE**-2), scale=scale, psf=fields.psf()).data
        for image in (blank, blank + fields.star(shape, 32, 2, 1e4))
    )
    assert_agree(beside[:, -40 * scale :], without[:, -40 * scale :], scale)


def test_one_seed_gives_one_sample(field_file):
    first, again, other = (
        superresolve(field_file, steps=3, seed=seed, tile_size=48, threads=threads).data
        for seed, threads in ((1, 1), (1, 2), (2, 1))
    )
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > fields.NOISE
