"""Random numbers for a training step, with whole images drawn on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..arrays.types import Array


class BatchRandom:
    """Draws for a batch of ``count`` examples. Everything follows from ``rng``."""

    def __init__(self, rng: Generator, count: int, device: torch.device) -> None:
        self.rng = rng
        self.count = count
        self.device = device
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

    def each(self, values: Array) -> Tensor:
        """Put one number for each example on the device, shaped to multiply its image."""
        return torch.from_numpy(np.float32(values).reshape(-1, 1, 1)).to(self.device, non_blocking=True)

    def uniform(self, low: Array, high: Array) -> Tensor:
        """Draw a number for each example."""
        return self.each(self.rng.uniform(low, high, self.count))

    def choice(self, values: Sequence[float], fractions: Sequence[float] | None = None) -> Tensor:
        """Choose a number for each example."""
        return self.each(self.rng.choice(values, self.count, p=fractions))

    def happens(self, fraction: float) -> Tensor:
        """Pick this share of the examples."""
        return self.uniform(0, 1) < fraction

    def normal(self, *shape: int) -> Tensor:
        """Draw unit Gaussian noise of ``shape`` for each example."""
        return torch.randn((self.count, *shape), generator=self._generator, device=self.device)
