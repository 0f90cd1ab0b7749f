"""What a training step sees, whether it was simulated or observed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..arrays.types import Array, Image
from ..arrays.windows import Window
from ..flow.observation import Observation
from ..optics.operator import Component, Operator


@dataclass(frozen=True)
class Batch:
    """Periodic observations and their fine-grid truth, in units of each one's noise ``depth``.

    ``truth_weight`` is the truth's relative inverse variance and ``sources`` its source mask.
    ``window`` is the survey pixels to use where no margin is needed. The first axis runs over the bands
    of all scenes. ``scene_bands`` has a row for each scene, with a 1 for each of its bands.
    """

    observation: Observation
    truth: Tensor
    truth_weight: Tensor
    sources: Tensor
    depth: Tensor
    window: Window
    scene_bands: Tensor

    def average(self, values: Tensor) -> Tensor:
        """Average one number for each band, so that every scene counts alike."""
        return (self.scene_bands @ values / self.scene_bands.sum(1)).mean()


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a model card says of its data. ``command`` makes them, as the file called ``name``."""

    description: str
    name: str
    command: str
    fwhm_range: tuple[float, float]
    noise_range: tuple[float, float]


class Batches(Protocol):
    """A set of training examples. If they are ``in_colour``, a scene can be seen in several bands."""

    origin: Origin
    in_colour: bool

    def __len__(self) -> int: ...

    def __call__(self, rng: Generator, count: int, *, joint: bool = False) -> Batch:
        """Draw a batch of ``count`` scenes, each in one band or, for a ``joint`` network, in any number."""

    def each(self) -> Iterator[Batch]:
        """Yield the examples whole, one at a time."""


def tensor(values: Array, device: torch.device) -> Tensor:
    """Copy values to a device as float32."""
    return torch.as_tensor(np.asarray(values, np.float32), device=device)


def scene_band_matrix(band_counts: Array, device: torch.device) -> Tensor:
    """Return `Batch.scene_bands` for scenes with these numbers of bands."""
    return tensor(np.repeat(np.eye(len(band_counts)), band_counts, axis=1), device)


def batch_operator(psfs: Sequence[tuple[Array, Image]], scale: int, device: torch.device) -> Operator:
    """Make the operator of a batch from each example's kernel spectra and descriptors."""
    transfers, descriptors = (np.stack(part, axis=1) for part in zip(*psfs, strict=True))
    component = Component(
        torch.as_tensor(transfers, device=device), tensor(descriptors, device)[..., None, None]
    )
    return Operator([component], scale)
