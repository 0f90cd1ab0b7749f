"""Training batches from stored scenes, which stay on the device and are observed afresh each time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..arrays.fourier import transfer
from ..arrays.pyramid import bin_pixels
from ..arrays.types import Array
from ..arrays.windows import whole
from ..flow.observation import Observation
from ..optics.operator import Component, Operator
from ..simulation.scene_file import RELATIVE_NOISE, SCALES, SKY_SCALE, read_scenes
from . import defects
from .batches import Batch, Origin, scene_band_matrix, tensor
from .random_numbers import BatchRandom
from .settings import Settings

#: The range of sky noise, in nanomaggies a survey pixel.
NOISE_RANGE = (0.0008, 0.04)
# In nanomaggies a survey pixel. Scenes have no noise, so this stands for SEP's threshold on HST.
_SOURCE_LEVEL = 0.005
# The scenes of a batch take their numbers of bands from this list in turn, so 16 always hold 44 images.
_BAND_COUNTS = (1, 4, 3, 1, 4, 2, 1, 3, 4, 1, 5, 3, 1, 4, 3, 4)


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
        self._scale = settings.scale
        self._noise = settings.noise
        self._device = device
        self._shape = (stored.scenes.shape[-1] // SKY_SCALE,) * 2
        self._scenes = torch.from_numpy(stored.scenes).to(device)
        self.in_colour = stored.scenes.shape[1] > 1
        self._transfers = transfer(tensor(stored.kernels[:, SCALES.index(self._scale)], device), self._shape)
        self._descriptors = tensor(stored.descriptors, device)[..., None, None]

    def __len__(self) -> int:
        return len(self._scenes)

    def _depths(self, random: BatchRandom, band_counts: Array, bands: Array) -> Tensor:
        """Draw each image's noise: its scene's depth times its band's. A few bands are far shallower."""
        if self._noise:
            return random.uniform(*self._noise)
        rng = random.rng
        depths = np.repeat(rng.lognormal(np.log(0.0048), 0.6, len(band_counts)), band_counts)
        depths *= rng.lognormal(0, 0.3, random.count) * (
            np.take(RELATIVE_NOISE, bands) if self.in_colour else 1
        )
        depths *= np.where(rng.random(random.count) < 0.04, rng.uniform(2, 8, random.count), 1)
        return random.each(depths.clip(*NOISE_RANGE))

    def _observe(self, rng: Generator, picks: Array, band_counts: Array) -> Batch:
        scale = self._scale
        # A scene with more bands than are stored is seen twice in one of them.
        bands = np.concatenate(
            [np.resize(rng.permutation(self._scenes.shape[1]), each) for each in band_counts]
        )
        count = len(bands)
        random = BatchRandom(rng, count, self._device)
        depths = self._depths(random, band_counts, bands)
        scenes = (
            self._scenes[np.repeat(picks, band_counts), bands].float().rot90(int(rng.integers(4)), (1, 2))
        )
        shift = rng.integers(scenes.shape[-1], size=2).tolist()
        scenes = (scenes.mT if rng.random() < 0.5 else scenes).roll(shift, (1, 2))
        truth = bin_pixels(scenes, SKY_SCALE // scale).contiguous() / depths

        chosen = rng.integers(len(self._transfers), size=count)
        transfers, descriptors = (
            each[chosen].transpose(0, 1) for each in (self._transfers, self._descriptors)
        )
        scene_bands = scene_band_matrix(band_counts, self._device)
        data, weight, whiteness = defects.degrade(
            random, Operator([Component(transfers, None)], scale).forward(truth), scene_bands
        )
        # The noise level and its whiteness are measured on real images, so they are never exact.
        sigma, error = (torch.exp(0.06 * random.normal(1, 1)) for _ in range(2))
        operator = Operator([Component(transfers[1:], descriptors)], scale)
        observation = Observation(data, sigma.expand_as(data), weight, whiteness * error, operator)
        sources = (truth > _SOURCE_LEVEL / scale**2 / depths).float()
        return Batch(
            observation, truth, torch.ones_like(truth), sources, depths, whole(self._shape), scene_bands
        )

    def __call__(self, rng: Generator, count: int, *, joint: bool = False) -> Batch:
        """Draw a batch of ``count`` scenes."""
        choices = _BAND_COUNTS if joint and self.in_colour else (1,)
        band_counts = np.resize(np.roll(choices, rng.integers(len(choices))), count)
        return self._observe(rng, rng.integers(len(self), size=count), band_counts)

    def each(self) -> Iterator[Batch]:
        """Observe each scene once, in one band."""
        rng = np.random.default_rng(0)
        return (self._observe(rng, [index], [1]) for index in range(len(self)))
