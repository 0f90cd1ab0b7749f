"""The integer network, on a simulated field of three bands."""

import numpy as np
import pytest

from astro_fluxflow import InputError, superresolve
from astro_fluxflow.runtime import integer
from astro_fluxflow.runtime.model import load_model
from astro_fluxflow.simulation.mock import mock_coadd
from astro_fluxflow.superres import precision

from .. import fields


def has_integers():
    try:
        return bool(load_model("default", 2, "cpu", 1).in_integers(1))
    except InputError:
        return False


needs_vnni = pytest.mark.skipif(not has_integers(), reason="needs a processor with exact integer sums")


@pytest.fixture(scope="module")
def sharpen():
    hdus = mock_coadd(160, seed=5, bands="grz", enriched=True)
    return lambda **options: superresolve(hdus, psf=hdus["PSF"].data, device="cpu", **options)


@needs_vnni
@pytest.mark.parametrize("separate", [False, True])
def test_rounding_is_far_below_the_errors(sharpen, scale, separate):
    rounded, exact = (
        sharpen(scale=scale, separate=separate, std=True, precision=each) for each in ("int8", "float32")
    )
    assert (rounded.header["PRECISN"], exact.header["PRECISN"]) == ("int8", "float32")
    change = (rounded.data - exact.data) / exact.std
    assert 1e-3 < change.std() < 0.06
    assert abs(change).max() < 1
    assert np.quantile(abs(rounded.std / exact.std - 1), 0.99) < 0.1
    np.testing.assert_allclose(rounded.data.sum((1, 2)), exact.data.sum((1, 2)), rtol=1e-3)


@needs_vnni
def test_a_bright_star_is_left_to_the_floats():
    shape = (120, 120)
    hdus = fields.hdus(fields.noise(shape) + fields.star(shape, 60.3, 55.6, 100, 1.2))
    rounded, exact = (superresolve(hdus, fwhm=1.2, precision=each).data for each in ("int8", "float32"))
    core = exact > 0.02 * exact.max()
    np.testing.assert_allclose(rounded[core], exact[core], rtol=1e-3)
    assert not np.allclose(rounded[~core], exact[~core], rtol=1e-3, atol=1e-3 * fields.NOISE)


@needs_vnni
def test_tiles_and_samples_do_not_change_the_image(sharpen, monkeypatch):
    expected = sharpen(precision="int8")
    monkeypatch.setattr(integer, "_LONGEST_PATCH", 24)
    result = sharpen(precision="int8", tile_size=72, samples=2, threads=2)
    np.testing.assert_allclose(result.data, expected.data, rtol=1e-3, atol=2e-3 * fields.NOISE)
    assert (result.samples[0] != result.samples[1]).mean() > 0.9


@needs_vnni
def test_only_a_large_and_sparse_image_gets_integers_unasked(monkeypatch):
    shape = (100, 400)
    sky = fields.noise(shape)
    crowd = sum(fields.star(shape, 50, x, 100, 1.2) for x in range(30, 400, 60))

    def used(image, **options):
        return superresolve(fields.hdus(image), fwhm=1.2, device="cpu", **options).header["PRECISN"]

    assert used(sky) == "float32"
    monkeypatch.setattr(precision, "_LARGE_AREA", 30_000)
    assert used(sky) == "int8"
    assert used(sky + crowd) == used(sky, steps=2) == used(sky, precision="float32") == "float32"


def test_a_processor_whose_sums_overflow_gets_floats(sharpen, monkeypatch):
    monkeypatch.setattr(integer, "open_integer", lambda *_: None)
    monkeypatch.setattr(precision, "_LARGE_AREA", 0)
    monkeypatch.setattr(precision, "_MOST_BRIGHT", 2)
    assert sharpen().header["PRECISN"] == "float32"
    with pytest.raises(InputError, match=r"lacks VNNI.*leave out precision"):
        sharpen(precision="int8")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"steps": 2}, "only one step"), ({"model": "firm", "steps": 1}, "no integer network")],
)
def test_integers_are_refused_where_they_cannot_serve(sharpen, options, cause):
    with pytest.raises(InputError, match=cause):
        sharpen(precision="int8", **options)
