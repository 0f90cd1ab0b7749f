"""How each recipe is trained: its network, its schedule and its loss."""

import math
from dataclasses import asdict, replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from ..arrays.windows import scaled
from ..flow.firm import Firm, Units, denoise
from ..flow.fluxflow import FluxFlow, normalised
from ..flow.recipes import build_recipe
from ..flow.sampler import Network
from ..optics.solve import DataStep
from . import fluxflow_network, losses, network
from .batches import Batch, Batches
from .random_numbers import BatchRandom
from .settings import Settings


def _like(values: Any, batch: Batch) -> Tensor:
    return torch.as_tensor(values).to(batch.truth)


def _noise(rng: Generator, image: Tensor) -> Tensor:
    return BatchRandom(rng, len(image), image.device).normal(*image.shape[1:])


def _around_peak(layers: Tensor, side: int, rng: Generator) -> Tensor:
    """Crop images around a bright pixel of the first. Going by the input alone leaves the flow unbiased."""
    size = layers.shape[-1]
    probability = layers[0, ::4, ::4].cpu().numpy().clip(1e-3).astype(float) ** 2
    peak = 4 * np.array(
        np.unravel_index(
            rng.choice(probability.size, p=probability.ravel() / probability.sum()), probability.shape
        )
    )
    y, x = (peak - rng.integers(side // 4, 3 * side // 4, 2)).clip(0, max(size - side, 0)) // 4 * 4
    return layers[:, y : y + side, x : x + side]


class Trainer:
    """Trains the default recipe, whose fields are ``parameters``. The others change what they must."""

    warm_up: ClassVar[int] = 100
    ema_decay: ClassVar[float] = 0.999
    largest_gradient: ClassVar[float] = 0.3
    bfloat16: ClassVar[bool] = True
    # What the steps train in turn: the posterior mean, samples in one jump, and the flow's later times.
    _LESSONS = ("mean", "mean", "jump", "mean", "mean", "mean", "jump", "mean", "mean", "flow")

    def __init__(self, settings: Settings, parameters: dict[str, Any]) -> None:
        self.settings = settings
        self.recipe: Any = build_recipe(settings.recipe, parameters)

    @classmethod
    def fit_parameters(cls, settings: Settings, batches: Batches) -> dict[str, Any]:
        """Measure on the data what the recipe fixes before training."""
        return {"joint": batches.in_colour}

    def geometry(self) -> tuple[int, int, int]:
        """Return the network's pixels to a survey pixel, and its stride and reach in survey pixels."""
        return 1, network.STRIDE, network.REACH

    def build_network(self) -> nn.Module:
        """Return an untrained network."""
        inputs, outputs = self.recipe.channels(self.settings.scale)
        return network.UNet(inputs, outputs, self.settings.widths, joint=self.recipe.joint)

    def rate(self, step: int, done: float) -> float:
        """Return the learning rate when a fraction ``done`` of the budget is spent."""
        return self.settings.learning_rate * min(step / self.warm_up, 1) * (1.002 - done)

    def loss(self, run: Network, batch: Batch, rng: Generator, step: int, done: float) -> Tensor:
        """Return the loss of one step."""
        lesson = self._LESSONS[step % len(self._LESSONS)]
        if lesson == "mean":
            return losses.mean_loss(run, batch, with_spread=self.recipe.joint)
        if lesson == "jump" and self.recipe.joint:
            return losses.sample_loss(run, batch, lambda like: _noise(rng, like))
        # A source's outline is settled early in the flow, and only its texture late.
        time = _like(0.05 + 0.87 * rng.random(len(batch.scene_bands)) ** 1.4, batch)
        time = (time @ batch.scene_bands)[:, None, None]
        return 0.3 * losses.flow_loss(run, batch, time, _noise(rng, batch.truth))


class FluxFlowTrainer(Trainer):
    """The schedule and the loss of the paper's Section 6 and Appendix D."""

    warm_up = 1000
    ema_decay = 0.9999
    largest_gradient = 1.0
    bfloat16 = False

    @classmethod
    def fit_parameters(cls, settings: Settings, batches: Batches) -> dict[str, Any]:
        """Fit the normalisation, and if asked the Gaussian's width."""
        from .calibration import clipping_limits, fit_gaussian

        observed, sharp = clipping_limits(batches, [each / 100 for each in settings.clip_percent])
        recipe = FluxFlow(observed_range=observed, sharp_range=sharp, bridge=settings.bridge)
        return asdict(replace(recipe, psf_sigma=fit_gaussian(batches)) if settings.fit_sigma else recipe)

    def geometry(self) -> tuple[int, int, int]:
        """Return the geometry of a network that runs on the fine grid."""
        scale = self.settings.scale
        return scale, fluxflow_network.STRIDE // scale, fluxflow_network.REACH // scale

    def build_network(self) -> nn.Module:
        """Return the published U-Net."""
        return fluxflow_network.FluxFlowNet(*self.settings.widths)

    def rate(self, step: int, done: float) -> float:
        """Warm up linearly, and then fall as a cosine to zero."""
        if step <= self.warm_up:
            return self.settings.learning_rate * step / self.warm_up
        warming = done * self.warm_up / step
        return self.settings.learning_rate * (1 + math.cos(math.pi * (done - warming) / (1 - warming))) / 2

    def loss(self, run: Network, batch: Batch, rng: Generator, step: int, done: float) -> Tensor:
        """Return Eq. 5 on the straight path from the start to the normalised truth."""
        settings = self.settings
        recipe = self.recipe
        guide = recipe.guide(replace(batch.observation, data=batch.observation.data * batch.depth))
        end = normalised(batch.truth * batch.depth, recipe.sharp_range)
        weight = torch.ones_like(end) if settings.no_weight_map else batch.truth_weight
        layers = torch.stack([guide, end, weight, batch.sources * (not settings.no_source_weight)], 1)
        layers = layers[..., *scaled(batch.window, settings.scale)]
        if settings.crop:
            layers = torch.stack([_around_peak(each, settings.crop * settings.scale, rng) for each in layers])
        guide, end, weight, sources = layers.unbind(1)
        start = recipe.start(_noise(rng, end), guide)
        time = _like(rng.uniform(0, settings.latest_time, (len(end), 1, 1)), batch)
        velocity = recipe.velocity(run, (1 - time) * start + time * end, time, guide)
        return losses.weighted_flow_matching(velocity, end - start, weight, sources).mean()


class FirmTrainer(Trainer):
    """Trains one network through all the passes of the inner loop, after a warm-up without it."""

    largest_gradient = 1.0
    # The paper's warm-up is 20 of 500 epochs.
    _WITHOUT_DATA = 0.04
    _ITERATIONS = 4

    @classmethod
    def fit_parameters(cls, settings: Settings, batches: Batches) -> dict[str, Any]:
        """Return the published settings."""
        return asdict(Firm())

    def loss(self, run: Network, batch: Batch, rng: Generator, step: int, done: float) -> Tensor:
        """Return the time-weighted error of the end point, in the units of the flow."""
        observation = batch.observation
        recipe = self.recipe
        units = Units.of(batch.observation)
        time = _like(rng.random((len(batch.truth), 1, 1)), batch)
        state = time * batch.truth + (1 - time) * units.flux * _noise(rng, batch.truth)

        def refine(image: Tensor) -> Tensor:
            return recipe.damped(image, denoise(run, image, state, time, units))

        if done < self._WITHOUT_DATA:
            end = denoise(run, state, state, time, units)
        else:
            solve = DataStep(
                observation.operator, observation.data, observation.weight, recipe.rho, self._ITERATIONS
            )
            end = recipe.end_point(state, solve, refine)
        return (losses.trusted(batch) * losses.firm_error((end - batch.truth) / units.flux, time)).mean()


TRAINERS: dict[str, type[Trainer]] = {"default": Trainer, "fluxflow": FluxFlowTrainer, "firm": FirmTrainer}
