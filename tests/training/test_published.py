import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

from astro_fluxflow import superresolve
from astro_fluxflow.runtime.model import load_model
from astro_fluxflow.training import fluxflow_network
from astro_fluxflow.training.checkpoint import load_tensors
from astro_fluxflow.training.fluxflow_network import FluxFlowNet
from astro_fluxflow.training.settings import Settings
from astro_fluxflow.training.trainers import FluxFlowTrainer

LIMITS = {"desi_sci": {"min": -0.02, "max": 2.0}, "hst_sci": {"min": -0.004, "max": 0.7}}


def test_the_defaults_are_the_published_network_and_schedule():
    settings = Settings.for_recipe("fluxflow", scale=2)
    trainer = FluxFlowTrainer(settings, {"observed_range": (0, 1), "sharp_range": (0, 1)})
    assert sum(each.numel() for each in trainer.build_network().parameters()) == 13_117_025
    assert (settings.epochs, settings.batch_size, settings.optimiser) == (300, 32, "adamw")
    rates = [trainer.rate(step, step / 11_000) for step in (500, 1000, 6000, 11_000)]
    assert rates == pytest.approx([5e-5, 1e-4, 5e-5, 0])


def test_the_network_sees_no_further_than_it_declares():
    torch.manual_seed(0)
    module, features = FluxFlowNet(2).double(), torch.randn(1, 3, 288, 288).double()
    outside = torch.ones(288, 288, dtype=bool)
    outside[(near := slice(128 - fluxflow_network.REACH, 144 + fluxflow_network.REACH)), near] = False
    changed = features + outside * torch.tensor([1e3, 1e3, 0])[:, None, None]
    with torch.no_grad():
        torch.testing.assert_close(*(module(each)[..., 128:144, 128:144] for each in (features, changed)))


def as_described(weights, x, time):
    """Run the authors' layers by their names, independently of the package's module."""

    def layer(function, name, values, **options):
        return function(values, weights[f"{name}.weight"], weights[f"{name}.bias"], **options)

    phases = time * 10000 ** (-torch.arange(128) / 128)[None]
    hidden = layer(functional.linear, "time_mlp.0", torch.cat([phases.sin(), phases.cos()], 1))
    when = functional.silu(layer(functional.linear, "time_mlp.2", functional.silu(hidden)))

    def block(name, x):
        scale, shift = layer(functional.linear, f"{name}.time_proj.mlp.1", when).reshape(2, -1, 1, 1)
        h = functional.leaky_relu(layer(functional.conv2d, f"{name}.conv1.0", x, padding=1), 0.2)
        h = layer(functional.conv2d, f"{name}.conv2.0", h * (1 + scale) + shift, padding=1)
        skip = layer(functional.conv2d, f"{name}.skip", x) if f"{name}.skip.bias" in weights else x
        return functional.leaky_relu(h, 0.2) + skip

    def level(number, x):
        if number == 5:
            return block("bottleneck", x)
        skip = block(f"enc{number}", x)
        below = level(number + 1, functional.max_pool2d(skip, 2))
        return block(
            f"dec{number}",
            torch.cat([layer(functional.conv_transpose2d, f"up{number}", below, stride=2), skip], 1),
        )

    return layer(functional.conv2d, "out_conv", level(1, x), padding=1)


def save_as_the_authors(average, config):
    """Their schedule is computed with NumPy, whose numbers end up in the optimiser's state."""
    rates = {"param_groups": [{"lr": np.float64(1e-4)}]}
    state = {"model": FluxFlowNet(4).state_dict(), "ema_model": average, "optimizer": rates, "config": config}
    torch.save(state, "theirs.pt")
    Path("normalize.json").write_text(json.dumps(LIMITS))


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [({}, [], "give --scale"), ({"data": {"scale_factor": 4}}, ["--scale", 2], "scale 4, not 2")],
)
def test_the_authors_scale_is_never_guessed_or_overridden(config, options, cause, run):
    save_as_the_authors(FluxFlowNet(4).state_dict(), config)
    line = ["export", "theirs.pt", "--normalize", "normalize.json", "-o", "model.onnx", *options]
    assert cause in run(*line, status=1).stderr


def test_a_checkpoint_from_numpy_1_loads(tmp_path):
    path = tmp_path / "old.pt"
    torch.save({"rate": np.float64(0.5)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"numpy._core.", b"numpy.core."))
    assert load_tensors(path) == {"rate": 0.5}


def test_export_needs_no_galsim():
    script = "import sys; sys.modules['galsim'] = None; from astro_fluxflow.training import export, foreign"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_checkpoint_in_the_authors_layout_is_converted(run, field_file):
    average = FluxFlowNet(4).state_dict()
    save_as_the_authors(average, {"data": {"scale_factor": 4}})
    assert "--normalize" in run("export", "theirs.pt", "-o", "model.onnx", status=1).stderr
    run("export", "theirs.pt", "--normalize", "normalize.json", "-o", "model.onnx")
    assert not any("Sequence" in node.op_type for node in onnx.load("model.onnx").graph.node)
    features = torch.cat([torch.randn(1, 2, 48, 64), torch.full((1, 1, 48, 64), 0.3)], 1)
    answer = load_model("model.onnx", None, "cpu", 1)(features.numpy())
    np.testing.assert_allclose(answer, as_described(average, features[:, :2], 0.3), atol=1e-5)
    result = superresolve(field_file, model="model.onnx", steps=1)
    assert result.scale == 4
    assert load_model("model.onnx", None, "cpu", 1).card.parameters["sharp_range"] == [-0.004, 0.7]


@pytest.mark.parametrize("options", ["--bridge", "--recipe firm --widths 8", "--from firm --recipe default"])
def test_settings_of_another_recipe_are_refused(options, run, sky):
    run(
        "train",
        "--data",
        sky,
        "-o",
        "run.pt",
        "--steps",
        1,
        *options.split(),
        status=1 + ("--from" in options),
    )
    assert not Path("run.pt").exists()
