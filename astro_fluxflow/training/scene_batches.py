"""Training batches from stored scenes, which are observed afresh each time."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from ..flow.observation import Observation
from ..io.windows import whole
from ..optics import psf
from ..optics.arrays import Array, Image, transfer
from ..optics.kernels import build_kernels
from ..optics.operator import Component, Operator
from ..optics.pyramid import bin_pixels
from . import defects, seeing
from .batches import Batch, Origin, batch_operator, tensor
from .scene_file import read_scenes
from .settings import Settings
from .sources import SKY_SCALE

#: The range of sky noise, in nanomaggies a survey pixel.
NOISE_RANGE = (0.0008, 0.04)
# In nanomaggies a survey pixel. Scenes have no noise, so this stands for SEP's threshold on HST.
_SOURCE_LEVEL = 0.005


class SceneBatches:
    """Observes a file's scenes through a bank of random PSFs, at random depths."""

    def __init__(self, path: Path, settings: Settings, device: torch.device) -> None:
        scenes, command = read_scenes(path)
        self.origin = Origin(
            description="simulated sky",
            name="sky.fits",
            command=command,
            fwhm_range=settings.seeing or seeing.FWHM_RANGE,
            noise_range=settings.noise or NOISE_RANGE,
        )
        self._scenes = bin_pixels(scenes, SKY_SCALE // settings.scale)
        self._scale, self._device, self._size = settings.scale, device, scenes.shape[-1] // SKY_SCALE
        self._window = whole((self._size, self._size))
        self._seeing, self._noise = settings.seeing, settings.noise
        rng = np.random.default_rng(settings.seed)
        self._bank = [self._random_psf(rng) for _ in range(settings.psf_count)]

    def __len__(self) -> int:
        return len(self._scenes)

    def _random_psf(self, rng: Generator) -> tuple[Array, Array, Image]:
        width = rng.uniform(*self._seeing) if self._seeing else seeing.random_width(rng)
        profile = seeing.random_profile(rng, width)
        true, assumed = (
            build_kernels(seeing.draw(each), psf.ACS_F814W, self._scale)
            for each in (profile, seeing.misjudge(rng, profile, width))
        )
        shape = (self._size, self._size)
        return transfer(true.stack[:1], shape), transfer(assumed.stack, shape), assumed.descriptors

    def _random_scene(self, rng: Generator) -> Image:
        scene = np.rot90(self._scenes[rng.integers(len(self))], int(rng.integers(4)))
        shift = tuple(rng.integers(len(scene), size=2))
        return np.roll(scene.T if rng.random() < 0.5 else scene, shift, (0, 1))

    def _observe(self, rng: Generator, scenes: Sequence[Image | None]) -> Batch:
        """Observe ``scenes``, with a random one for each `None`."""
        count, convert = len(scenes), partial(tensor, device=self._device)
        usual = np.clip(rng.lognormal(np.log(0.0048), 0.7, count), *NOISE_RANGE)
        depths = (rng.uniform(*self._noise, count) if self._noise else usual).astype(np.float32)[
            :, None, None
        ]
        truth = np.stack([self._random_scene(rng) if each is None else each for each in scenes]) / depths
        chosen = [self._bank[index] for index in rng.integers(len(self._bank), size=count)]
        true = Component(np.stack([each[0] for each in chosen], axis=1), None)
        clean = Operator([true], self._scale).forward(truth)
        data, weight, grain = map(convert, zip(*(defects.degrade(rng, one) for one in clean), strict=True))
        # The noise level and its grain are measured on real images, so they are never exact.
        sigma, error = convert(rng.lognormal(0, 0.06, (2, count, 1, 1)))
        operator = batch_operator([each[1:] for each in chosen], self._scale, self._device)
        seen = Observation(data, sigma.expand_as(data), weight, grain[:, None, None] * error, operator)
        sources = convert(truth > _SOURCE_LEVEL / self._scale**2 / depths)
        return Batch(seen, convert(truth), torch.ones_like(sources), sources, convert(depths), self._window)

    def __call__(self, rng: Generator, count: int) -> Batch:
        """Draw a batch of ``count`` scenes."""
        return self._observe(rng, [None] * count)

    def each(self) -> Iterator[Batch]:
        """Observe each scene once."""
        rng = np.random.default_rng(0)
        return (self._observe(rng, [scene]) for scene in self._scenes)
