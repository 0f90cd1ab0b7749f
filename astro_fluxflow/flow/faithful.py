"""The default recipe: what the network is shown, and what its answer means.

The flow runs on ``asinh`` of the surface brightness in units of the noise. The network sees and
predicts light relative to a local brightness envelope, so a source a thousand times brighter
than any it was trained on poses the same problem and is never clipped.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from ..optics import kernels, pyramid, smoothing
from ..optics.arrays import Array, namespace
from .corrections import CORRECTIONS
from .observation import Observation
from .sampler import Network, Plane, Sweep

_ENVELOPE_SIGMA = 1.0
#: How far the input features reach, in survey pixels.
FEATURE_REACH = smoothing.FILL_REACH + kernels.WIENER_REACH


def _unit(seen: Observation) -> Array:
    scale = seen.operator.scale
    return pyramid.repeat(seen.sigma / scale**2, scale)


def envelope_of(data: Array, seen: Observation) -> Array:
    """Return the local brightness of ``data`` in units of the noise, and at least 1."""
    return namespace(data).sqrt(1 + (smoothing.smooth(data, _ENVELOPE_SIGMA) / seen.sigma) ** 2)


def encode(image: Array, seen: Observation) -> Array:
    """Map a fine-grid image in physical units to the space of the flow."""
    return namespace(image).asinh(image / _unit(seen))


def predict(network: Network, seen: Observation, state: Array | None, time: Array) -> Array:
    """Predict, in physical units and for the core, where the flow through ``state`` at ``time`` ends.

    At time zero the state is noise that says nothing of the sky and may be `None`. The
    prediction is then the network's estimate of the posterior mean.
    """
    xp, scale = namespace(seen.data), seen.operator.scale
    data = smoothing.fill(seen.data, seen.weight > 0)
    envelope = envelope_of(data, seen)
    views = [data, *seen.operator.wiener(data, len(kernels.WIENER_NOISE))]
    brightness, blank = xp.log(envelope), xp.zeros_like(data)
    features = [
        *(xp.asinh(view / (2 * envelope * seen.sigma)) for view in views),
        xp.clip(brightness, None, 9.0) / 2 - 0.5,
        xp.sqrt(xp.clip(seen.weight, None, 4.0)) - 1,
        2 * seen.grain - 1,
        (when := blank + time),
        *seen.operator.descriptors(),
    ]
    if state is None:
        features += [blank] * scale**2
    else:
        pixels = pyramid.to_channels(state, scale)
        features += [time * (pixels[:, index] - time * brightness) for index in range(scale**2)]
    answer = seen.cropped(network(xp.stack(xp.broadcast_arrays(*features), axis=1)))

    light = seen.cropped(envelope)[:, None] * xp.exp(xp.clip(answer[:, :-1], -20.0, 10.0))
    if state is not None:
        trust = (0.5 + 0.5 * xp.tanh(answer[:, -1]))[:, None]
        when, pixels = seen.cropped(when)[:, None], seen.cropped(pixels)
        light = xp.sinh(xp.asinh(light) * (1 - trust * when**2) + trust * when * pixels)
    return pyramid.from_channels(light * (seen.cropped(seen.sigma) / scale**2)[:, None], scale)


def velocity(end: Array, state: Array, time: Array, seen: Observation) -> Array:
    """Return the straight-line velocity from ``state`` to a predicted ``end`` image."""
    return (encode(end, seen) - state) / (1 - time)


@dataclass(frozen=True)
class Faithful:
    """The default recipe, which has no settings."""

    name: ClassVar[str] = "default"
    normalisation: ClassVar[str] = "asinh of the flux a survey pixel over the local noise"
    steps: ClassVar[int] = 1
    caveat: ClassVar[str] = ""

    def channels(self, scale: int) -> tuple[int, int]:
        """Count the images, brightness, weight, grain, time, PSF and state; and the pixels and the trust."""
        return 1 + len(kernels.WIENER_NOISE) + 4 + kernels.DESCRIPTORS + scale**2, scale**2 + 1

    def sweep_count(self, steps: int) -> int:
        """Count the sweeps that `sample` makes."""
        return steps * (len(CORRECTIONS) + 2) - 1

    def sample(self, sweep: Sweep[Plane], network: Network, steps: int, noise: Callable[[], Plane]) -> Plane:
        """Predict the end point, correct it towards the data, and move straight at it.

        The last step arrives, so a single step is the posterior mean and needs no noise.
        """

        def guess(state: Array | None = None, *, seen: Observation, time: float) -> Array:
            return predict(network, seen, state, time)

        def euler(state: Array, end: Array, *, seen: Observation, time: float) -> Array:
            return state + velocity(end, state, time, seen) / steps

        state: list[Plane] = []
        for index in range(steps):
            end = sweep(partial(guess, time=index / steps), *state)
            for correction in CORRECTIONS:
                end = sweep.correct(correction, end)
            if index < steps - 1:
                state = [sweep(partial(euler, time=index / steps), *(state or [noise()]), end)]
        return end
