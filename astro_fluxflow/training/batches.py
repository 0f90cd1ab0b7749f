"""What a training step sees, whether it was simulated or observed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..flow.observation import Observation
from ..io.windows import Window
from ..optics.arrays import Array, Image
from ..optics.operator import Component, Operator


@dataclass(frozen=True)
class Batch:
    """Periodic observations and their fine-grid truth, in units of each one's noise ``depth``.

    ``truth_weight`` is the truth's relative inverse variance and ``sources`` its source mask.
    ``window`` is the survey pixels to use where no margin is needed.
    """

    seen: Observation
    truth: Tensor
    truth_weight: Tensor
    sources: Tensor
    depth: Tensor
    window: Window


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a model card says of its data. ``command`` makes them, as the file called ``name``."""

    description: str
    name: str
    command: str
    fwhm_range: tuple[float, float]
    noise_range: tuple[float, float]


class Batches(Protocol):
    """A set of training examples."""

    origin: Origin

    def __len__(self) -> int: ...

    def __call__(self, rng: Generator, count: int) -> Batch:
        """Draw a batch of ``count`` examples."""

    def each(self) -> Iterator[Batch]:
        """Yield the examples whole, one at a time."""


def tensor(values: Array, device: torch.device) -> Tensor:
    """Copy values to a device as float32."""
    return torch.as_tensor(np.asarray(values, np.float32), device=device)


def batch_operator(psfs: Sequence[tuple[Array, Image]], scale: int, device: torch.device) -> Operator:
    """Make the operator of a batch from each example's kernel spectra and descriptors."""
    transfers, descriptors = (np.stack(part, axis=1) for part in zip(*psfs, strict=True))
    component = Component(
        torch.as_tensor(transfers, device=device), tensor(descriptors, device)[..., None, None]
    )
    return Operator([component], scale)
