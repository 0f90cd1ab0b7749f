import subprocess
import sys

import loky
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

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
    metadata = load_model("default", 2, "cpu", 1).card.to_metadata() | {"astro_fluxflow_format": "3"}
    with pytest.raises(InputError, match="upgrade"):
        ModelCard.from_metadata(metadata)


def test_wrong_model_files_are_refused(field_file):
    with pytest.raises(InputError, match="not an ONNX model"):
        load_model(field_file, None, "cpu", 1)
    with pytest.raises(InputError, match="for scale 4, not 2"):
        load_model(PACKAGED / "default_x4.onnx", 2, "cpu", 1)


@pytest.mark.skipif(HAS_CUDA, reason="CUDA works here")
def test_asking_for_absent_cuda_fails(field_file):
    with pytest.raises(DeviceError, match="device='cpu'"):
        superresolve(field_file, device="cuda")


@pytest.mark.parametrize(("slurm", "expected"), [("", 16), ("5", 5), ("64", 16)])
def test_threads_follow_the_allocation(slurm, expected, monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 16)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    assert threads.allocated_cpus() == expected


def test_blas_has_one_thread_until_the_last_of_overlapping_blocks_ends():
    def blas_threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    first = threads.single_threaded_blas()
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        first.__enter__()
        with threads.single_threaded_blas():
            first.__exit__(None, None, None)
            assert blas_threads() <= {1}
        assert blas_threads() == before


@pytest.mark.parametrize(
    "use", ["superresolve(sys.argv[1])", "measure(sys.argv[1])", "compare", "evaluate", "write_table"]
)
def test_the_api_needs_no_torch_and_turns_telemetry_off(use, field_file, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = f"""
import os, sys

class Watch:
    def find_spec(self, name, *_):
        assert name not in ("torch", "galsim"), name
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"

sys.meta_path.insert(0, Watch())
import astro_fluxflow
astro_fluxflow.{use}
"""
    subprocess.run([sys.executable, "-c", script, field_file], check=True)


def test_the_package_lists_its_names_without_importing_astropy():
    script = (
        "import sys, astro_fluxflow as aff; "
        "print('measure' in aff.__all__, aff.__version__[0].isdigit(), 'astropy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True True False\n"
