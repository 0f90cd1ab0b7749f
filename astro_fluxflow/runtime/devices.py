"""Open ONNX Runtime sessions on the device that really works."""

import contextlib
import ctypes
import io
import re
import sys
import textwrap
import threading
from functools import cache
from importlib import metadata

import numpy as np
import onnxruntime

from ..cautions import caution
from ..errors import DeviceError, argument

DEVICES = ("auto", "cpu", "cuda")
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
# ONNX Runtime's log level.
_FATAL_ONLY = 4
_LONGEST_CAUSE = 600
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
# Loading CUDA's libraries redirects the standard output of the whole process.
_LOADING = threading.Lock()


class _NoGPUError(DeviceError):
    """The machine has no GPU to use, which is no fault unless one was asked for."""


def _check_driver() -> None:
    """Raise unless NVIDIA's driver starts, and is new enough for ONNX Runtime's CUDA."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise _NoGPUError("there is no NVIDIA driver; install it") from error
    status = driver.cuInit(0)
    if status == _NO_DEVICE:
        raise _NoGPUError(
            "the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES and the job's allocation"
        )
    if status:
        raise DeviceError(f"the NVIDIA driver does not start (CUDA error {status}); check nvidia-smi")
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    supported = version.value // 1000
    needed = int(getattr(onnxruntime, "cuda_version", "").partition(".")[0] or 0)
    if supported < needed:
        raise DeviceError(
            f"the NVIDIA driver supports CUDA {supported}, and ONNX Runtime needs {needed}; "
            "update the driver, or for CUDA 12 install the [cuda12] extra"
        )


def _load_libraries() -> list[str]:
    """Load CUDA and cuDNN, and name the libraries that did not load."""
    with _LOADING, contextlib.redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    return re.findall(r"Failed to load (.+?): ", printed.getvalue())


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


def _open_cuda(graph: bytes, threads: int, precision: str) -> onnxruntime.InferenceSession:
    """Return a session that has run on CUDA, or raise the cause and the remedy."""
    _check_driver()
    if _CUDA not in onnxruntime.get_available_providers():
        raise DeviceError(
            package_clash()
            or "this ONNX Runtime is built for the CPU; "
            'pip uninstall onnxruntime, then pip install "onnxruntime-gpu[cuda,cudnn]"'
        )
    missing = _load_libraries()
    # TF32 would round float32's logarithm of the flux to ten bits. But turning it off also turns off
    # the tensor cores for float16, whose operands have no more bits than that.
    settings = {"use_tf32": "1" if precision == "float16" else "0", "cudnn_conv_algo_search": "HEURISTIC"}
    try:
        session = _open(graph, threads, [(_CUDA, settings), _CPU])
        # Asking for CUDA succeeds on the CPU when CUDA does not load.
        if _CUDA in session.get_providers():
            # cuDNN is loaded only when a convolution needs it.
            (features,) = session.get_inputs()
            session.run(None, {features.name: np.zeros((1, features.shape[1], 128, 128), np.float32)})
            return session
        cause = "ONNX Runtime did not load its CUDA provider"
    except Exception as error:  # ONNX Runtime's classes have no common base.
        cause = f"ONNX Runtime says {textwrap.shorten(str(error), _LONGEST_CAUSE)!r}"
    if missing:
        raise DeviceError(f"{', '.join(missing)} cannot be loaded; install the [cuda] extra")
    raise DeviceError(f"{cause}; check the GPU with nvidia-smi, and install the [cuda] extra")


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


@cache
def _say_once(cause: str) -> None:
    caution(f"running on the CPU, since CUDA does not start: {cause}")


def open_session(
    graph: bytes, device: str, threads: int, precision: str
) -> tuple[onnxruntime.InferenceSession, str]:
    """Return a session for ``graph``, and ``cpu`` or ``cuda`` for where it runs."""
    fault = None
    if device != "cpu":
        try:
            return _open_cuda(graph, threads, precision), "cuda"
        except DeviceError as error:
            fault = error
    # This comes first, so that CUDA is not blamed for a graph that runs nowhere.
    session = _open(graph, threads, [_CPU])
    if device == "cuda":
        raise DeviceError(f"CUDA does not start: {fault}, or pass {argument('device', 'cpu')}.") from fault
    if fault is not None and not isinstance(fault, _NoGPUError):
        _say_once(str(fault))
    return session, "cpu"
