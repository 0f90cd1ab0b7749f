import os
import subprocess
import sys

import pytest

from astro_fluxflow import DeviceError, InputError, superresolve
from astro_fluxflow.runtime import threads
from astro_fluxflow.runtime.card import ModelCard
from astro_fluxflow.runtime.model import PACKAGED, load_model

HAS_CUDA = load_model("default", 2, "auto", 1).device == "cuda"


def test_packaged_models_are_small_and_say_how_they_were_made(scale):
    graph = (PACKAGED / f"default_x{scale}.onnx").read_bytes()
    assert len(graph) < 8e6
    assert b".py" not in b"".join(word for word in graph.split(b"\0") if word.isascii())
    assert f"--scale {scale} --steps" in load_model("default", scale, "cpu", 1).card.commands[1]


def test_a_later_model_format_is_refused():
    metadata = load_model("default", 2, "cpu", 1).card.to_metadata() | {"astro_fluxflow_format": "2"}
    with pytest.raises(InputError, match="upgrade"):
        ModelCard.from_metadata(metadata)


def test_wrong_model_files_are_refused(field_file):
    with pytest.raises(InputError, match="not an ONNX model"):
        load_model(field_file, None, "cpu", 1)
    with pytest.raises(InputError, match="for scale 4, not 2"):
        load_model(PACKAGED / "default_x4.onnx", 2, "cpu", 1)


@pytest.mark.skipif(HAS_CUDA, reason="CUDA works here")
def test_asking_for_absent_cuda_fails(field_file):
    with pytest.raises(DeviceError, match="--device cpu"):
        superresolve(field_file, device="cuda")


@pytest.mark.parametrize(
    ("quota", "slurm", "expected"), [("max 100000", "", 16), ("250000 100000", "", 3), ("max 100000", "5", 5)]
)
def test_threads_follow_the_allocation(quota, slurm, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    assert threads.allocated_cpus() == expected


def test_the_api_needs_no_torch_and_turns_telemetry_off(field_file, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        assert name not in ("torch", "galsim"), name
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"

sys.meta_path.insert(0, Watch())
import astro_fluxflow
print(astro_fluxflow.superresolve(sys.argv[1]).data.shape)
"""
    assert subprocess.check_output([sys.executable, "-c", script, field_file], text=True) == "(192, 192)\n"
