"""Open ONNX Runtime sessions on the device that really works."""

import contextlib
import ctypes
import io
import sys
from importlib import metadata

import numpy as np
import onnxruntime

from ..errors import DeviceError

DEVICES = ("auto", "cpu", "cuda")
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _open(graph: bytes, threads: int, providers: list[object]) -> onnxruntime.InferenceSession:
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # Left unset, ONNX Runtime pins threads to CPUs outside the allocation.
    options.intra_op_num_threads = threads
    # A planned block would come on top of the memory that the first run has taken.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)


def _open_cuda(graph: bytes, threads: int) -> onnxruntime.InferenceSession | None:
    if _CUDA not in onnxruntime.get_available_providers() or not _has_driver():
        return None
    # TF32 would round the logarithm of the flux to ten bits.
    settings = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    # ONNX Runtime reports missing libraries on stdout, and raises classes with no common base.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(Exception):
        onnxruntime.preload_dlls()
        session = _open(graph, threads, [(_CUDA, settings), _CPU])
        # Asking for CUDA succeeds on the CPU when CUDA does not load.
        if _CUDA in session.get_providers():
            # cuDNN is loaded only when a convolution needs it.
            (features,) = session.get_inputs()
            session.run(None, {features.name: np.zeros((1, features.shape[1], 128, 128), np.float32)})
            return session
    return None


def package_clash() -> str | None:
    """Explain what to do if ONNX Runtime's two packages are installed over each other."""
    if all(
        next(iter(metadata.distributions(name=name)), None) for name in ("onnxruntime", "onnxruntime-gpu")
    ):
        return (
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other; "
            "pip uninstall both, then pip install onnxruntime-gpu"
        )
    return None


def open_session(graph: bytes, device: str, threads: int) -> tuple[onnxruntime.InferenceSession, str]:
    """Return a session for ``graph``, and ``cpu`` or ``cuda`` for where it runs."""
    if device != "cpu" and (session := _open_cuda(graph, threads)) is not None:
        return session, "cuda"
    if device == "cuda":
        remedy = package_clash() or "check the NVIDIA driver and install the [cuda] extra (CUDA 13, cuDNN 9)"
        raise DeviceError(f"ONNX Runtime cannot run on CUDA here: {remedy}, or pass --device cpu.")
    return _open(graph, threads, [_CPU]), "cpu"
