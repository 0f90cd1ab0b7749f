"""The training objectives. Images are in units of the noise."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ..flow import faithful
from ..flow.corrections import adjoint_correction, wiener_correction
from ..flow.sampler import Network
from ..optics import pyramid, smoothing
from .batches import Batch

# A fine pixel belongs to a source above this value of the flow, about the noise of HST.
_SOURCE_LEVEL = 1.0
# FIRM's least ``1 - t`` in its loss, which its paper does not give.
_LEAST_REMAINDER = 0.5
# In use, a lower pedestal gives faint sources back the flux that a posterior mean shrinks. A network
# trained through that would learn to undo it.
_CORRECTIONS = (wiener_correction, partial(adjoint_correction, pedestal=4.0))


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
    return (4 * smoothing.smooth((batch.seen.weight > 0).float(), 1.5) - 1).clamp(0, 1)


def trusted(batch: Batch) -> Tensor:
    """Weigh the fine pixels that have a truth, and data nearby."""
    return pyramid.repeat(_known(batch), batch.seen.operator.scale) * batch.truth_weight.clamp(max=1)


def flow_loss(network: Network, batch: Batch, time: Tensor, noise: Tensor) -> Tensor:
    """Match the velocity along the straight path from ``noise`` to the truth, at ``time``."""
    seen = batch.seen
    end = faithful.encode(batch.truth, seen)
    state = (1 - time) * noise + time * end
    velocity = faithful.velocity(faithful.predict(network, seen, state, time), state, time, seen)
    return weighted_flow_matching(velocity, end - noise, trusted(batch), (end > _SOURCE_LEVEL).float()).mean()


def mean_loss(network: Network, batch: Batch) -> Tensor:
    """Make the first step, before and after its corrections, the posterior mean of the flux."""
    seen, scale = batch.seen, batch.seen.operator.scale
    predicted = corrected = faithful.predict(network, seen, None, 0.0)
    for correction in _CORRECTIONS:
        corrected = corrected + correction(corrected, pyramid.reduce(corrected, scale), seen=seen)

    # Bright sources would drown the rest. Their weight follows the data alone, since a weight
    # that knew the truth would bias the mean.
    level = smoothing.smooth(smoothing.fill(seen.data, seen.weight > 0), 2.0).clamp(min=0)
    weight = _known(batch) * (1 + level / 8) ** -0.8
    truth = batch.truth * scale**2
    error = 0.8 * flux_divergence(corrected * scale**2, truth) + 0.2 * flux_divergence(
        predicted * scale**2, truth
    )
    return (weight * functional.avg_pool2d(error * batch.truth_weight.clamp(max=1), scale)).mean()
