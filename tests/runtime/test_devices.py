"""What is said when CUDA does not start. NVIDIA's driver and ONNX Runtime's CUDA provider are mocked."""

from types import SimpleNamespace

import onnxruntime
import pytest

from astro_fluxflow import DeviceError
from astro_fluxflow.runtime import devices, model

GRAPH = (model.PACKAGED / "default_x2.onnx").read_bytes()
CUDA = "CUDAExecutionProvider"


@pytest.fixture
def machine(monkeypatch):
    """A machine on which CUDA starts, until a test changes it."""
    state = SimpleNamespace(driver=True, status=0, version=13000, built=True, printed="", error=None)
    open_really = devices._open

    def report_version(reference):
        reference._obj.value = state.version

    def load_driver(_):
        if not state.driver:
            raise OSError("not found")
        return SimpleNamespace(cuInit=lambda _: state.status, cuDriverGetVersion=report_version)

    def open_on_cpu(graph, threads, providers):
        session = open_really(graph, threads, providers[-1:])
        if len(providers) > 1:
            state.settings = providers[0][1]
            if state.error:
                raise RuntimeError(state.error)
            if not state.printed:
                session.get_providers = lambda: [CUDA]
        return session

    monkeypatch.setattr(devices.ctypes, "CDLL", load_driver)
    monkeypatch.setattr(devices, "_open", open_on_cpu)
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0", raising=False)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA] * state.built)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print(state.printed))
    devices._say_once.cache_clear()
    return state


@pytest.mark.parametrize(
    ("fault", "cause", "said_unasked"),
    [
        ({"driver": False}, "no NVIDIA driver", False),
        ({"status": 100}, "sees no GPU", False),
        ({"status": 803}, "CUDA error 803", True),
        ({"version": 12040}, "supports CUDA 12, and ONNX Runtime needs 13", True),
        ({"built": False}, "built for the CPU", True),
        ({"printed": "Failed to load libcublas.so.13: no such file"}, "libcublas.so.13 cannot be", True),
        ({"error": "CUDA failure 2: out of memory"}, "out of memory", True),
    ],
)
def test_the_cause_is_named(fault, cause, said_unasked, machine, cautions):
    vars(machine).update(fault)
    with pytest.raises(DeviceError, match=cause):
        devices.open_session(GRAPH, "cuda", 1, "float32")
    for _ in range(2):
        assert devices.open_session(GRAPH, "auto", 1, "float32")[1] == "cpu"
    assert "\n".join(cautions).count(cause) == said_unasked


@pytest.mark.parametrize(("precision", "tf32"), [("float32", "0"), ("float16", "1")])
def test_only_float16_uses_the_tensor_cores(precision, tf32, machine):
    assert devices.open_session(GRAPH, "auto", 1, precision)[1] == "cuda"
    assert machine.settings["use_tf32"] == tf32
