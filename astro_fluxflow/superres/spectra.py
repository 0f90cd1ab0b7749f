"""Transform PSFs' kernels for the windows of a tiling when they are first needed, and keep the latest."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..arrays.fourier import transfer
from ..arrays.types import Array, Image, Shape
from ..optics.kernels import Kernels, build_kernels
from ..optics.operator import Component
from ..optics.psf import STAMP_SIZE, GaussianMixture
from ..runtime.card import ModelCard


@lru_cache(maxsize=256)
def _kernels(target: GaussianMixture, scale: int, stamp: bytes) -> Kernels:
    return build_kernels(np.frombuffer(stamp).reshape(STAMP_SIZE, STAMP_SIZE), target, scale)


class Spectra:
    """The spectra on a ``window``, in one precision, of as many kernels as fit in ``most_bytes``."""

    def __init__(self, card: ModelCard, window: Shape, xp: Any, dtype: Any, most_bytes: int) -> None:
        target = tuple((fraction, sigma) for fraction, sigma in card.target_psf)
        kernels = partial(_kernels, target, card.scale)

        @lru_cache(most_bytes // (math.prod(window) * xp.finfo(dtype).bits // 8))
        def spectrum(stamp: bytes, index: int) -> Array:
            return transfer(xp.asarray(kernels(stamp).stack[index, None], dtype=dtype), window)

        self.dtype = dtype
        self._xp = xp
        self._kernels = kernels
        self._spectrum = spectrum

    def component(self, stamp: Image, fraction: Array = 1.0) -> Component:
        """Return one PSF's part in an operator."""
        key = stamp.astype(float).tobytes()
        descriptors = self._xp.asarray(self._kernels(key).descriptors[:, None, None, None])
        return Component(_OnDemand(partial(self._spectrum, key)), descriptors, fraction)


@dataclass(frozen=True)
class _OnDemand:
    """Stands for an array whose items ``make`` returns."""

    make: Callable[[int], Array]

    def __getitem__(self, index: int) -> Array:
        return self.make(index)
