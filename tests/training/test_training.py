import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from astropy.io import fits

from astro_fluxflow import FluxFlowError, InputError, read_coadd, superresolve
from astro_fluxflow.background.noise import measure_noise
from astro_fluxflow.runtime.model import load_model
from astro_fluxflow.simulation.scene_file import read_scenes
from astro_fluxflow.training import defects, losses, network
from astro_fluxflow.training.batches import scene_band_matrix
from astro_fluxflow.training.checkpoint import load_checkpoint
from astro_fluxflow.training.export import export
from astro_fluxflow.training.integer import rounding
from astro_fluxflow.training.loop import train
from astro_fluxflow.training.random_numbers import BatchRandom
from astro_fluxflow.training.settings import Settings
from astro_fluxflow.training.weights import read_weights

from ..runtime.test_integer import needs_vnni

TINY = Settings(scale=2, steps=8, batch_size=1, widths=(8, 8, 8))


def test_scenes_do_not_depend_on_the_workers(sky, run):
    run("simulate", "-o", "again.npz", "--scenes", 2, "--psfs", 2, "--threads", 2)
    np.testing.assert_equal(vars(read_scenes(Path("again.npz"))), vars(read_scenes(sky)))


def test_training_needs_no_compiled_package_but_torch_and_numpy(sky, tmp_path):
    script = """
import runpy, sys
sys.modules.update(dict.fromkeys(["astropy", "galsim", "matplotlib", "onnx", "onnxruntime", "scipy", "sep"]))
runpy.run_module("astro_fluxflow", run_name="__main__")
"""
    options = ["--data", sky, "-o", tmp_path / "run.pt", "--steps", "4", "--widths", "8,8,8", "--debug"]
    subprocess.run([sys.executable, "-c", script, "train", *options], check=True)
    assert load_checkpoint(tmp_path / "run.pt")["step"] == 4


def test_simulated_noise_has_the_level_and_the_whiteness_that_superres_would_measure():
    data, weight, whiteness = defects.degrade(
        BatchRandom(np.random.default_rng(0), 24, torch.device("cpu")),
        torch.zeros(24, 128, 128),
        torch.eye(24),
    )
    assert whiteness.min() < 0.4 < 0.9 < whiteness.max()
    assert (weight == 0).any()
    assert not data[weight == 0].any()
    for image, stated in zip(
        *(each[(weight == 1).all((1, 2))].numpy() for each in (data, whiteness)), strict=True
    ):
        noise = measure_noise(image, np.ones(image.shape, bool), None)
        assert np.median(noise.sigma.values) == pytest.approx(1, abs=0.2)
        assert np.median(noise.whiteness.values) == pytest.approx(stated.item(), abs=0.1)


def test_a_mock_coadd_has_the_flux_of_its_truth(run):
    run("simulate", "-o", "mock.fits", "--field", 96)
    observed, truth = (fits.getdata("mock.fits", name).sum((1, 2)) for name in ("PRIMARY", "TRUTH"))
    assert read_coadd("mock.fits").bands == ("g", "r", "i", "z")
    assert observed == pytest.approx(truth, abs=3)
    run("simulate", "-o", "one.fits", "--field", 96, "--bands", "i")
    np.testing.assert_array_equal(fits.getdata("one.fits"), fits.getdata("mock.fits")[2])


def test_train_and_export_make_a_model_that_superres_runs(sky, run, field_file):
    run("train", "--data", sky, "-o", "run.pt", "--scale", 4, "--minutes", 0.005)
    run("export", "run.pt", "-o", "model.onnx")
    result = superresolve(field_file, model="model.onnx")
    assert result.scale == 4
    assert result.data.sum() == pytest.approx(result.coadd.data.sum(), rel=0.05)


def test_a_resumed_run_equals_an_unbroken_one(sky, tmp_path, monkeypatch):
    from astro_fluxflow.training import loop

    train(sky, tmp_path / "whole.pt", TINY)
    save = loop.save_checkpoint

    def save_and_die(path, state):
        save(path, state)
        if state["step"] == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "save_checkpoint", save_and_die)
    with pytest.raises(KeyboardInterrupt):
        train(sky, tmp_path / "broken.pt", TINY)
    with pytest.raises(InputError, match="seed = 0"):
        train(sky, tmp_path / "broken.pt", replace(TINY, seed=1), resume=True)
    train(sky, tmp_path / "broken.pt", TINY, resume=True)
    whole, resumed = (load_checkpoint(tmp_path / name)["average"] for name in ("whole.pt", "broken.pt"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_the_network_sees_no_further_than_it_declares():
    module = network.UNet(1, 1, (8, 8, 8), joint=True).eval()
    features = torch.randn(2, 1, 128, 128, requires_grad=True)
    module(features)[..., 64:68, 64:68].sum().backward()
    observation = features.grad.nonzero()[:, 2:]
    assert network.REACH / 2 < max(64 - observation.min(), observation.max() - 67) <= network.REACH


def test_the_rim_that_is_left_out_changes_nothing_within_reach():
    module, features = network.UNet(18, 2, (8, 8, 8), joint=True), torch.randn(3, 18, 80, 96)
    inner = ..., *[slice(network.REACH, -network.REACH)] * 2
    torch.testing.assert_close(module.eval()(features)[inner], module.train()(features)[inner])


def test_the_scenes_of_a_batch_do_not_see_each_other():
    module = network.UNet(2, 2, (8, 8, 8), joint=True)
    features = torch.randn(4, 2, 32, 32)
    together = module(features, scene_band_matrix([3, 1], torch.device("cpu")))
    torch.testing.assert_close(together, torch.cat([module(features[:3]), module(features[3:])]))
    assert not torch.allclose(together[0], module(features[:1])[0], atol=1e-3)


def test_wrapped_padding_has_the_right_gradient():
    features = torch.randn(1, 2, 5, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: network._Wrap.apply(x, 2), features)


def test_flow_matching_weighs_by_depth_and_doubles_sources():
    velocity, weight, sources = torch.tensor([[[1.0, 2, 9]], [[4, 1, 0]], [[0, 1, 1]]])
    loss = losses.weighted_flow_matching(velocity, torch.zeros(1, 3), weight, sources)
    assert loss.item() == pytest.approx((2 * 1 + 2 * 4) / 4)


def test_the_flux_divergence_is_least_at_the_mean():
    truths, guesses = torch.tensor([0.0, 0, 0, 40]), torch.arange(1.0, 30)
    assert guesses[losses.flux_divergence(guesses[:, None], truths).sum(1).argmin()] == 10


def test_a_checkpoint_never_runs_code(run):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save({"format_version": 1, "settings": Trap()}, "trap.pt")
    assert "not a readable checkpoint" in run("export", "trap.pt", "-o", "model.onnx", status=1).stderr
    assert not Path("ran").exists()


def test_training_leaves_the_arithmetic_of_its_process_as_it_was(sky, tmp_path):
    train(sky, tmp_path / "run.pt", replace(TINY, steps=1))
    assert np.nextafter(0.0, 1.0) > 0


@needs_vnni
def test_export_adds_an_integer_network_that_follows_the_floats(sky, run, field_file, monkeypatch):
    run("train", "--data", sky, "-o", "run.pt", "--from", "default", "--steps", 1, "--batch-size", 1)
    run("export", "run.pt", "-o", "model.onnx", "--int8", sky)
    rounded, exact = (
        superresolve(field_file, model="model.onnx", precision=each) for each in ("int8", "auto")
    )
    assert 0 < np.median(abs(rounded.data - exact.data)) < 0.02 * np.median(abs(exact.data))
    assert load_model("model.onnx", 2, "cpu", 1).card.commands[-1].endswith("--int8 sky.npz")

    monkeypatch.setattr(rounding, "LARGEST", 3)
    with pytest.raises(FluxFlowError, match="the integer network is off"):
        export(read_weights(Path("run.pt")), Path("coarse.onnx"), int8=sky)
    assert not Path("coarse.onnx").exists()
