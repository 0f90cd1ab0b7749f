"""Where the tiles live while the network and the corrections work on them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ..arrays.types import Array
from .model import Model

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Backend:
    """An array namespace ``xp``.

    ``download`` turns its arrays into NumPy's. ``address`` is where an array starts in the memory
    of ONNX Runtime's device, and ``wait`` returns when the work queued there is done.
    """

    xp: Any
    download: Callable[[Array], Array]
    address: Callable[[Array], int] | None = None
    wait: Callable[[], object] = lambda: None

    def run(self, model: Model, features: Array) -> Array:
        """Run the network on one of these arrays, which does not leave the device."""
        if self.address is None:
            return model(np.ascontiguousarray(features))
        session = model.session
        xp = self.xp
        # Flattening a crop copies it, in order.
        features = xp.reshape(xp.reshape(features, (-1,)), features.shape)
        count, _, *sides = features.shape
        answer = xp.empty((count, session.get_outputs()[0].shape[1], *sides), dtype=xp.float32)
        binding = session.io_binding()
        binding.bind_input(
            "features", model.device, 0, np.float32, tuple(features.shape), self.address(features)
        )
        binding.bind_output("answer", model.device, 0, np.float32, tuple(answer.shape), self.address(answer))
        self.wait()  # ONNX Runtime has a stream of its own.
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return answer


HOST = Backend(xp=np, download=np.asarray)


@cache
def backend_for(device: str) -> Backend:
    """Return CuPy for ``cuda``, if it works, and otherwise NumPy."""
    if device != "cuda":
        return HOST
    try:
        import cupy
        from array_api_compat import cupy as xp

        # CuPy loads its compiler, cuBLAS and cuFFT only when it first needs them.
        square = cupy.ones((8, 8), "f4") * 2
        cupy.fft.rfft2(square @ square).get()
    except Exception as error:  # Each missing library raises its own kind.
        log.info("the corrections run on the CPU, since CuPy does not: %s", error)
        return HOST
    return Backend(
        xp=xp,
        download=cupy.asnumpy,
        address=lambda array: array.data.ptr,
        wait=lambda: cupy.cuda.get_current_stream().synchronize(),
    )
