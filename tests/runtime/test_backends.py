"""The device path. Without a GPU, torch's CPU tensors stand in for CuPy's arrays."""

from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from array_api_compat import torch as xp

from astro_fluxflow import superresolve
from astro_fluxflow.runtime import backends
from astro_fluxflow.runtime.model import load_model
from astro_fluxflow.superres import bands

from .. import fields

needs_cuda = pytest.mark.skipif(load_model("default", 2, "auto", 1).device != "cuda", reason="needs CUDA")


@pytest.fixture(scope="module")
def hdus():
    """Five tiles of 80 pixels, with a varying PSF, a hole and a saturated star."""
    shape = (80, 400)
    image = fields.noise(shape) + fields.star(shape, 40, 200, 3000, 1.2).clip(max=20)
    image += sum(fields.star(shape, y, x, 40, 1 + x / 1000) for y, x in fields.grid(shape, 40))
    image[:20, 330:] = np.nan
    return fields.hdus(image)


def assert_agree(ours, theirs, tolerance):
    """Allow this fraction of each pixel, and fifty times it of the noise."""
    noise = fields.NOISE / ours.scale**2
    np.testing.assert_allclose(ours.data, theirs.data, rtol=tolerance, atol=50 * tolerance * noise)
    assert ours.data.sum(dtype=float) == pytest.approx(theirs.data.sum(dtype=float), rel=tolerance / 10)


@pytest.mark.parametrize("steps", [1, 3])
def test_tiles_bound_to_the_network_give_the_hosts_result(hdus, steps, monkeypatch):
    expected, shapes = superresolve(hdus, steps=steps, tile_size=96, device="cpu"), []

    def address(array):
        assert array.is_contiguous()
        shapes.append(array.shape[0])
        return array.data_ptr()

    def refuse(*_, **__):
        raise AssertionError("CuPy does not mix with NumPy")

    stand_in = backends.Backend(xp=xp, download=torch.Tensor.numpy, address=address)
    monkeypatch.setattr(bands, "backend_for", lambda _: stand_in)
    for name in ("__array__", "__array_wrap__"):
        monkeypatch.setattr(torch.Tensor, name, refuse)
    result = superresolve(hdus, steps=steps, tile_size=96, device="cpu")
    assert len(result.band_results[0].psf.stamps) > 1
    assert shapes == [1] * 10 * steps
    assert_agree(result, expected, 1e-3)
    np.testing.assert_allclose(result.residual, expected.residual, rtol=1e-2, atol=0.05)


@pytest.mark.skipif(backends.backend_for("cuda") is backends.HOST, reason="needs CuPy and a GPU")
@pytest.mark.parametrize("options", [{"samples": 2}, {"steps": 3}], ids=["samples", "steps"])
def test_cupy_corrects_a_cube_as_numpy_does(hdus, scale, options, monkeypatch):
    """The network stays on the CPU, so that this runs without ONNX Runtime's CUDA provider."""
    device = backends.backend_for("cuda")
    cube = fields.hdus(np.array([hdus[0].data, hdus[0].data[::-1, :]]), fields.viewer_header((80, 400), "gr"))
    options = {"scale": scale, "tile_size": 200, "device": "cpu", "precision": "float32", **options}
    expected = superresolve(cube, **options)

    def run(model, features):
        return device.xp.asarray(backends.HOST.run(model, device.download(features)))

    stand_in = SimpleNamespace(xp=device.xp, download=device.download, run=run)
    monkeypatch.setattr(bands, "backend_for", lambda _: stand_in)
    result = superresolve(cube, **options)
    assert_agree(result, expected, 1e-3)
    if "samples" in options:
        np.testing.assert_allclose(result.std, expected.std, rtol=1e-2, atol=0.02 * fields.NOISE)
        np.testing.assert_allclose(result.samples, expected.samples, rtol=1e-2, atol=0.05 * fields.NOISE)


def test_half_precision_is_recorded_and_close(hdus):
    half, single = (superresolve(hdus, precision=each) for each in ("float16", "float32"))
    assert half.header["PRECISN"] == "float16"
    assert (half.data != single.data).any()
    assert_agree(half, single, 2e-2)


@needs_cuda
@pytest.mark.parametrize("cupy", [True, False])
def test_cuda_agrees_with_the_cpu(hdus, scale, cupy, monkeypatch):
    if not cupy:
        monkeypatch.setattr(bands, "backend_for", lambda _: backends.HOST)
    elif backends.backend_for("cuda") is backends.HOST:
        pytest.skip("needs CuPy")
    on_gpu, on_cpu = (superresolve(hdus, scale=scale, tile_size=96, device=name) for name in ("cuda", "cpu"))
    assert on_gpu.header["DEVICE"] == "cuda"
    assert_agree(on_gpu, on_cpu, 1e-3)


def test_info_notices_two_onnx_runtime_packages(run, tmp_path, monkeypatch):
    assert "both installed" not in run("info").stderr
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert metadata.distribution("onnxruntime")
    assert "pip uninstall both" in run("info").stderr
