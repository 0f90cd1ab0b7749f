"""The training objectives. Images are in units of the noise."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..arrays import pyramid, smoothing
from ..arrays.fourier import from_spectrum, radii, spectrum, transfer
from ..arrays.types import Shape
from ..flow import faithful
from ..flow.conservation import conserve_flux
from ..flow.corrections import CORRECTIONS, adjoint_correction, wiener_correction
from ..flow.observation import Observation
from ..flow.sampler import Network
from ..optics.psf import SURVEY_PIXEL
from .batches import Batch, tensor

# A fine pixel belongs to a source above this value of the flow, about the noise of HST.
_SOURCE_LEVEL = 1.0
# FIRM's least ``1 - t`` in its loss, which its paper does not give.
_LEAST_REMAINDER = 0.5
# In use, a lower pedestal gives faint sources back the flux that a posterior mean shrinks. A network
# trained through that would learn to undo it.
_CORRECTIONS = (wiener_correction, replace(adjoint_correction, pedestal=4.0))
# The share of a normal distribution that lies within one standard deviation.
_COVERAGE = 0.683
# The error bars take little of the network from the image.
_SPREAD_WEIGHT = 0.004
# In arcsec: the radii of the apertures whose fluxes the samples are scored on.
_APERTURES = (0.25, 0.5, 1.0)
# At 1 the score is unbiased, but nothing pulls a wild sample back.
_DIVERSITY = 0.98


def weighted_flow_matching(velocity: Tensor, target: Tensor, weight: Tensor, sources: Tensor) -> Tensor:
    """Return FluxFlow's Eq. 5 for each image: squared error weighted by ``sqrt(W) (1 + M)``."""
    importance = weight.sqrt() * (1 + sources)
    return (importance * (velocity - target) ** 2).sum((-2, -1)) / importance.sum((-2, -1)).clamp(min=1e-20)


def firm_error(error: Tensor, time: Tensor) -> Tensor:
    """Return FIRM's squared error of the velocity, weighted by the time, from that of the end point."""
    remainder = (1 - time).clamp(min=_LEAST_REMAINDER)
    return (1 + remainder**3) / remainder * (error / remainder) ** 2


def flux_divergence(image: Tensor, truth: Tensor) -> Tensor:
    """Return the Bregman divergence whose link function is ``asinh``, pixel by pixel.

    Its minimiser is the posterior mean of the flux itself. That of a squared error between
    ``asinh`` values is fainter wherever the light's position is uncertain.
    """
    ours, true = (torch.sqrt(1 + each * each) for each in (image, truth))
    # Both images are positive, so this logarithm is the difference of their asinh, and is faster.
    return truth * torch.log((truth + true) / (image + ours)) + ours - true


def _known(batch: Batch) -> Tensor:
    """Weigh the pixels that have data nearby; nothing can be learnt about the others."""
    return (4 * smoothing.smooth((batch.observation.weight > 0).float(), 1.5) - 1).clamp(0, 1)


def trusted(batch: Batch) -> Tensor:
    """Weigh the fine pixels that have a truth, and data nearby."""
    return pyramid.repeat(_known(batch), batch.observation.operator.scale) * batch.truth_weight.clamp(max=1)


def flow_loss(network: Network, batch: Batch, time: Tensor, noise: Tensor) -> Tensor:
    """Match the velocity along the straight path from ``noise`` to the truth, at ``time``."""
    observation = batch.observation
    end = faithful.encode(batch.truth, observation)
    state = (1 - time) * noise + time * end
    velocity = faithful.velocity(
        faithful.predict(network, observation, state, time), state, time, observation
    )
    errors = weighted_flow_matching(velocity, end - noise, trusted(batch), (end > _SOURCE_LEVEL).float())
    return batch.average(errors)


def _level(observation: Observation) -> Tensor:
    """Return the local brightness. Weights follow the data alone, since knowing the truth would bias them."""
    return smoothing.smooth(smoothing.fill(observation.data, observation.weight > 0), 2.0).clamp(min=0)


def _corrected(
    image: Tensor, observation: Observation, corrections: Sequence[Callable[..., Tensor]]
) -> Tensor:
    for correction in corrections:
        image = image + correction(
            image, pyramid.reduce(image, observation.operator.scale), observation=observation
        )
    return image


def finished(image: Tensor, observation: Observation) -> Tensor:
    """Correct a prediction and conserve its flux, as ``superres`` does."""
    image = _corrected(image, observation, CORRECTIONS)
    light = pyramid.reduce(image, observation.operator.scale)
    maps = light, observation.residual(light), torch.zeros_like(light), torch.ones_like(light)
    return image + conserve_flux(image, *maps, observation=observation)


def _averaged(error: Tensor, weight: Tensor, batch: Batch) -> Tensor:
    """Average an error on any fine grid, where there is a truth, under a ``weight`` on the survey grid."""
    trust = functional.avg_pool2d(batch.truth_weight.clamp(max=1), batch.truth.shape[-1] // error.shape[-1])
    error = functional.avg_pool2d(error * trust, error.shape[-1] // weight.shape[-1])
    return batch.average((_known(batch) * weight * error).mean((-2, -1)))


def _source_weight(level: Tensor) -> Tensor:
    """Weigh pixels so that blank sky does not outvote sources, nor faint sources the rare bright ones."""
    return 0.05 + torch.tanh(level / 2) * (1 + level / 8) ** 0.25


def _spread_error(predicted: Tensor, spread: Tensor, batch: Batch) -> Tensor:
    """Return the quantile loss that is least when the error bars cover the truth as often as they should."""
    with torch.no_grad():
        image = finished(predicted, batch.observation)
    bar = faithful.standard_deviation(image, spread, batch.observation.sigma)
    excess = torch.log((abs(image - batch.truth) / bar).clamp(min=1e-6))
    return torch.maximum(_COVERAGE * excess, (_COVERAGE - 1) * excess)


def mean_loss(network: Network, batch: Batch, *, with_spread: bool) -> Tensor:
    """Make the first step, before and after its corrections, the posterior mean of the flux."""
    observation = batch.observation
    area = observation.operator.scale**2
    level = _level(observation)
    if with_spread:
        predicted, spread = faithful.mean_and_spread(network, observation)
        loss = _SPREAD_WEIGHT * _averaged(
            _spread_error(predicted, spread, batch), _source_weight(level), batch
        )
    else:
        predicted = faithful.predict(network, observation, None, 0.0)
        loss = torch.zeros(())
    truth = batch.truth * area
    error = 0.8 * flux_divergence(_corrected(predicted, observation, _CORRECTIONS) * area, truth)
    error = error + 0.2 * flux_divergence(predicted * area, truth)
    # Bright sources would drown the rest.
    return loss + _averaged(error, (1 + level / 8) ** -0.8, batch)


@lru_cache(maxsize=2)
def _aperture_transfers(shape: Shape, device: torch.device) -> Tensor:
    """Return the spectra of `_APERTURES` on the grid of scale 2, each over its noise."""
    discs = np.array([(radius / (SURVEY_PIXEL / 2) + 0.5 - radii(17)).clip(0, 1) for radius in _APERTURES])
    return transfer(tensor(discs * 2 / np.sqrt(discs.sum((1, 2), keepdims=True)), device), shape)


def _measured(image: Tensor, scale: int) -> list[Tensor]:
    """Return the asinh of an image's pixels, and of its flux in each aperture around every position."""
    binned = functional.avg_pool2d(image, scale // 2, divisor_override=1)
    modes = spectrum(binned)
    gains = _aperture_transfers(tuple(binned.shape[-2:]), image.device)
    fluxes = [from_spectrum(modes * gain, binned.shape) for gain in gains]
    return [each.asinh() for each in (image * scale**2, *fluxes)]


def sample_loss(network: Network, batch: Batch, normal: Callable[[Tensor], Tensor]) -> Tensor:
    """Score two finished samples by the continuous ranked probability score, in pixels and in apertures.

    The score is least when the samples scatter as the truth does. ``normal`` draws noise like an image.
    """
    observation = batch.observation
    scale = observation.operator.scale
    error_bar = observation.sigma * observation.weight.where(observation.weight > 0, np.inf) ** -0.5

    def sample() -> list[Tensor]:
        perturbed = replace(observation, data=observation.data + error_bar * normal(observation.data))
        return _measured(
            finished(faithful.jump(network, normal(batch.truth), observation=observation), perturbed), scale
        )

    weight = _source_weight(_level(observation))
    scores = [
        _averaged(abs(first - truth) + abs(second - truth) - _DIVERSITY * abs(first - second), weight, batch)
        for first, second, truth in zip(sample(), sample(), _measured(batch.truth, scale), strict=True)
    ]
    return torch.stack(scores).mean() / 2
