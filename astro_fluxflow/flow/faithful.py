"""The default recipe: what the network is shown, and what its answer means.

The flow runs on ``asinh`` of the surface brightness in units of the noise. The network sees and
predicts light relative to a local brightness envelope, so a source a thousand times brighter
than any it was trained on poses the same problem and is never clipped.
"""

from collections.abc import Callable

from ..optics import kernels, pyramid, smoothing
from ..optics.arrays import Array, namespace
from .observation import Observation

NAME = "faithful"
#: Maps ``(batch, input_channels, H, W)`` to ``(batch, output_channels, H, W)``.
Network = Callable[[Array], Array]

_ENVELOPE_SIGMA = 1.0
#: How far the input features reach, in survey pixels.
FEATURE_REACH = smoothing.FILL_REACH + kernels.WIENER_REACH


def input_channels(scale: int) -> int:
    """Count the network's inputs: images, brightness, weight, grain, time, PSF and state."""
    return 1 + len(kernels.WIENER_NOISE) + 4 + kernels.DESCRIPTORS + scale**2


def output_channels(scale: int) -> int:
    """Count the network's outputs: the fine pixels, and the trust it puts in the state."""
    return scale**2 + 1


def _unit(seen: Observation) -> Array:
    scale = seen.operator.scale
    return pyramid.repeat(seen.sigma / scale**2, scale)


def encode(image: Array, seen: Observation) -> Array:
    """Map a fine-grid image in physical units to the space of the flow."""
    return namespace(image).asinh(image / _unit(seen))


def predict(network: Network, seen: Observation, state: Array | None, time: Array) -> Array:
    """Predict, in physical units, where the flow through ``state`` at ``time`` ends.

    At time zero the state is noise that says nothing of the sky and may be `None`. The
    prediction is then the network's estimate of the posterior mean.
    """
    xp, scale = namespace(seen.data), seen.operator.scale
    data = smoothing.fill(seen.data, seen.weight > 0)
    envelope = xp.sqrt(1 + (smoothing.smooth(data, _ENVELOPE_SIGMA) / seen.sigma) ** 2)
    views = [data, *seen.operator.wiener(data, len(kernels.WIENER_NOISE))]
    brightness = xp.log(envelope)
    features = [
        *(xp.asinh(view / (2 * envelope * seen.sigma)) for view in views),
        xp.clip(brightness, None, 9.0) / 2 - 0.5,
        xp.sqrt(xp.clip(seen.weight, None, 4.0)) - 1,
        2 * seen.grain - 1,
        time,
        *seen.operator.descriptors(),
    ]
    blank = xp.zeros_like(data)
    if state is None:
        features += [blank] * scale**2
    else:
        pixels = pyramid.to_channels(state, scale)
        features += [time * (pixels[:, index] - time * brightness) for index in range(scale**2)]
    answer = network(xp.stack([blank + feature for feature in features], axis=1))

    light = envelope[:, None] * xp.exp(xp.clip(answer[:, :-1], -20.0, 10.0))
    if state is not None:
        trust = (0.5 + 0.5 * xp.tanh(answer[:, -1]))[:, None]
        when = (blank + time)[:, None]
        light = xp.sinh(xp.asinh(light) * (1 - trust * when**2) + trust * when * pixels)
    return pyramid.from_channels(light * (seen.sigma / scale**2)[:, None], scale)


def velocity(end: Array, state: Array, time: Array, seen: Observation) -> Array:
    """Return the straight-line velocity from ``state`` to a predicted ``end`` image."""
    return (encode(end, seen) - state) / (1 - time)
