"""Training batches from stored scenes, which stay on the device and are observed afresh each time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from ..flow.observation import Observation
from ..io.windows import whole
from ..optics.arrays import Array, transfer
from ..optics.operator import Component, Operator
from ..optics.pyramid import bin_pixels
from . import defects
from .batches import Batch, Origin, tensor
from .chance import Chance
from .scene_file import SCALES, SKY_SCALE, read_scenes
from .settings import Settings

#: The range of sky noise, in nanomaggies a survey pixel.
NOISE_RANGE = (0.0008, 0.04)
# In nanomaggies a survey pixel. Scenes have no noise, so this stands for SEP's threshold on HST.
_SOURCE_LEVEL = 0.005


class SceneBatches:
    """Observes a file's scenes through its PSFs, at random depths."""

    def __init__(self, path: Path, settings: Settings, device: torch.device) -> None:
        stored = read_scenes(path)
        low, high = stored.fwhm_range.tolist()
        self.origin = Origin(
            description="simulated sky",
            name="sky.npz",
            command=str(stored.command),
            fwhm_range=(low, high),
            noise_range=settings.noise or NOISE_RANGE,
        )
        self._scale, self._noise, self._device = settings.scale, settings.noise, device
        self._shape = (stored.scenes.shape[-1] // SKY_SCALE,) * 2
        self._scenes = torch.from_numpy(stored.scenes).to(device)
        self._transfers = transfer(tensor(stored.kernels[:, SCALES.index(self._scale)], device), self._shape)
        self._descriptors = tensor(stored.descriptors, device)[..., None, None]

    def __len__(self) -> int:
        return len(self._scenes)

    def _observe(self, rng: Generator, picks: Array) -> Batch:
        count, scale = len(picks), self._scale
        chance = Chance(rng, count, self._device)
        usual = np.clip(rng.lognormal(np.log(0.0048), 0.7, count), *NOISE_RANGE)
        depths = chance.uniform(*self._noise) if self._noise else chance.each(usual)
        scenes = self._scenes[picks].float().rot90(int(rng.integers(4)), (1, 2))
        shift = rng.integers(scenes.shape[-1], size=2).tolist()
        scenes = (scenes.mT if rng.random() < 0.5 else scenes).roll(shift, (1, 2))
        truth = bin_pixels(scenes, SKY_SCALE // scale).contiguous() / depths

        chosen = rng.integers(len(self._transfers), size=count)
        transfers, descriptors = (
            each[chosen].transpose(0, 1) for each in (self._transfers, self._descriptors)
        )
        data, weight, grain = defects.degrade(
            chance, Operator([Component(transfers, None)], scale).forward(truth)
        )
        # The noise level and its grain are measured on real images, so they are never exact.
        sigma, error = (torch.exp(0.06 * chance.normal(1, 1)) for _ in range(2))
        operator = Operator([Component(transfers[1:], descriptors)], scale)
        seen = Observation(data, sigma.expand_as(data), weight, grain * error, operator)
        sources = (truth > _SOURCE_LEVEL / scale**2 / depths).float()
        return Batch(seen, truth, torch.ones_like(truth), sources, depths, whole(self._shape))

    def __call__(self, rng: Generator, count: int) -> Batch:
        """Draw a batch of ``count`` scenes."""
        return self._observe(rng, rng.integers(len(self), size=count))

    def each(self) -> Iterator[Batch]:
        """Observe each scene once."""
        rng = np.random.default_rng(0)
        return (self._observe(rng, [index]) for index in range(len(self)))
