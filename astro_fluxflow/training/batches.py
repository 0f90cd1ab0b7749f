"""Training batches: stored scenes, observed afresh each time."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator

from ..flow.observation import Observation
from ..optics import psf
from ..optics.arrays import Array, Image, transfer
from ..optics.kernels import build_kernels
from ..optics.operator import Component, Operator
from ..optics.pyramid import bin_pixels
from . import defects, seeing
from .sources import SKY_SCALE

#: The range of sky noise, in nanomaggies a survey pixel.
NOISE_RANGE = (0.0008, 0.04)


@dataclass(frozen=True)
class Batch:
    """Observations and their fine-grid truth, both in units of the noise."""

    seen: Observation
    truth: torch.Tensor


class BatchMaker:
    """Observe ``scenes`` through a bank of ``psf_count`` random PSFs, at random depths."""

    def __init__(self, scenes: Image, scale: int, psf_count: int, seed: int, device: torch.device) -> None:
        self.scenes = bin_pixels(scenes, SKY_SCALE // scale)
        self.scale, self.device = scale, device
        self.size = scenes.shape[-1] // SKY_SCALE
        rng = np.random.default_rng(seed)
        self._bank = [self._random_psf(rng) for _ in range(psf_count)]

    def _random_psf(self, rng: Generator) -> tuple[Array, Array, Image]:
        width = seeing.random_width(rng)
        profile = seeing.random_profile(rng, width)
        true, assumed = (
            build_kernels(seeing.draw(each), psf.ACS_F814W, self.scale)
            for each in (profile, seeing.misjudge(rng, profile, width))
        )
        shape = (self.size, self.size)
        return transfer(true.stack[:1], shape), transfer(assumed.stack, shape), assumed.descriptors

    def _random_scene(self, rng: Generator) -> Image:
        scene = np.rot90(self.scenes[rng.integers(len(self.scenes))], int(rng.integers(4)))
        shift = tuple(rng.integers(len(scene), size=2))
        return np.roll(scene.T if rng.random() < 0.5 else scene, shift, (0, 1))

    def _tensor(self, values: Array) -> torch.Tensor:
        return torch.as_tensor(np.asarray(values, np.float32), device=self.device)

    def __call__(self, rng: Generator, count: int) -> Batch:
        """Draw a batch of ``count`` scenes."""
        depths = np.clip(rng.lognormal(np.log(0.0048), 0.7, count), *NOISE_RANGE).astype(np.float32)
        truth = np.stack([self._random_scene(rng) / depth for depth in depths])
        chosen = [self._bank[index] for index in rng.integers(len(self._bank), size=count)]
        true, assumed, descriptors = (np.stack(part, axis=1) for part in zip(*chosen, strict=True))
        clean = Operator([Component(true, None)], self.scale).forward(truth)
        data, weight, grain = map(
            self._tensor, zip(*(defects.degrade(rng, one) for one in clean), strict=True)
        )

        component = Component(
            torch.as_tensor(assumed, device=self.device), self._tensor(descriptors)[..., None, None]
        )
        # The noise level and its grain are measured on real images, so they are never exact.
        sigma, error = self._tensor(rng.lognormal(0, 0.06, (2, count, 1, 1)))
        operator = Operator([component], self.scale)
        seen = Observation(data, sigma.expand_as(data), weight, grain[:, None, None] * error, operator)
        return Batch(seen, self._tensor(truth))
