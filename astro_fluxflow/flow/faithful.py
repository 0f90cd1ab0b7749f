"""The default recipe: what the network is shown, and what its answer means.

The flow runs on ``asinh`` of the surface brightness in units of the noise. The network sees and
predicts light relative to a local brightness envelope, so a source a thousand times brighter
than any it was trained on poses the same problem and is never clipped.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from array_api_compat import device

from ..arrays import pyramid, smoothing
from ..arrays.types import Array, clipped, namespace
from ..optics import kernels
from .corrections import CORRECTIONS
from .observation import Observation
from .sampler import Network, State, Sweep

# In survey pixels. The networks are trained with this envelope, so another needs new models.
_ENVELOPE_SIGMA = 1.0
# The relative error varies slowly, so it is given on a grid this much finer than the survey's.
_SPREAD_SCALE = 2
# In units of the noise: what conserving the flux leaves on blank sky.
_ERROR_FLOOR = 0.1
# A time outside the flow, which asks the network for a sample.
_JUMP_TIME = -1.0
# The first channels show the data, and then their deconvolutions.
_VIEWS = 1 + len(kernels.WIENER_NOISE)
#: How far the input features reach, in survey pixels.
FEATURE_REACH = smoothing.FILL_REACH + kernels.WIENER_REACH


def _unit(sigma: Array, scale: int) -> Array:
    """Divide the noise of each survey pixel among its fine ones."""
    return pyramid.repeat(sigma / scale**2, scale)


def _envelope(smoothed: Array, sigma: Array) -> Array:
    return namespace(sigma).sqrt(1 + (smoothed / sigma) ** 2)


def envelope_of(data: Array, observation: Observation) -> Array:
    """Return the local brightness of ``data`` in units of the noise, and at least 1."""
    return _envelope(smoothing.smooth(data, _ENVELOPE_SIGMA), observation.sigma)


def encode(image: Array, observation: Observation) -> Array:
    """Map a fine-grid image in physical units to the space of the flow."""
    return namespace(image).asinh(image / _unit(observation.sigma, observation.operator.scale))


@dataclass(frozen=True)
class _Answer:
    """The network's output for the core, and the brightness envelope that it is relative to."""

    channels: Array
    envelope: Array
    observation: Observation

    def light(self) -> Array:
        """Return the fine pixels as channels, in units of the noise."""
        xp = namespace(self.channels)
        logarithm = self.channels[:, : self.observation.operator.scale**2]
        return self.envelope[:, None] * xp.exp(clipped(logarithm, -20.0, 10.0))

    def image(self, light: Array) -> Array:
        """Turn such channels into an image in physical units."""
        scale = self.observation.operator.scale
        return pyramid.from_channels(
            light * (self.observation.cropped(self.observation.sigma) / scale**2)[:, None], scale
        )


def _features(observation: Observation, time: Array) -> tuple[list[Array], Array]:
    """Return the channels that describe the data, and their brightness envelope, over the core and its rim.

    The data are filtered in their own precision. In float64 that gives the same features in any tile.
    """
    xp = namespace(observation.data)

    def near(values: Array) -> Array:
        whole = xp.broadcast_to(values, observation.data.shape)
        return xp.astype(observation.cropped(whole, observation.rim), observation.sigma.dtype, copy=False)

    data = smoothing.fill(observation.data, observation.weight > 0)
    sigma = near(observation.sigma)
    envelope = _envelope(near(smoothing.smooth(data, _ENVELOPE_SIGMA)), sigma)
    views = [data, *observation.operator.wiener(data, len(kernels.WIENER_NOISE))]
    unit = 2 * envelope * sigma
    features = [
        *(xp.asinh(near(view) / unit) for view in views),
        clipped(xp.log(envelope), None, 9.0) / 2 - 0.5,
        xp.sqrt(clipped(near(observation.weight), None, 4.0)) - 1,
        2 * near(observation.whiteness) - 1,
        time,
        *map(near, observation.operator.descriptors()),
    ]
    return features, envelope


def brighter_than(features: Array, level: float) -> Array:
    """Say where a network's input has an envelope above a ``level``, in units of the noise."""
    return features[:, _VIEWS] > math.log(level) / 2 - 0.5


def network_input(
    observation: Observation, time: Array, hint: Callable[[Array], Array] | None
) -> tuple[Array, Array]:
    """Return all the channels and the envelope, over the core and its rim."""
    xp = namespace(observation.data)
    sigma = observation.cropped(observation.sigma, observation.rim)
    count, *sides = observation.cropped(observation.data, observation.rim).shape
    scale = observation.operator.scale
    features = xp.zeros(
        (count, Faithful().channels(scale)[0], *sides), dtype=sigma.dtype, device=device(sigma)
    )
    envelopes = []
    # One band at a time stays in the processor's cache.
    for index, band in enumerate(observation.bands or [observation]):
        channels, envelope = _features(band, time)
        envelopes.append(envelope)
        for channel, values in enumerate(channels):
            features[index * len(envelope) : (index + 1) * len(envelope), channel] = values
    envelope = xp.concat(envelopes)
    if hint is not None:
        features[:, -(scale**2) :] = hint(xp.log(envelope))
    return features, envelope


def _ask(
    network: Network, observation: Observation, time: Array, hint: Callable[[Array], Array] | None
) -> _Answer:
    """Show the network the data. ``hint`` makes the state's channels from the local brightness."""
    features, envelope = network_input(observation, time, hint)
    core = slice(observation.rim, -observation.rim or None)
    return _Answer(network(features)[..., core, core], envelope[..., core, core], observation)


def predict(network: Network, observation: Observation, state: Array | None, time: Array) -> Array:
    """Predict, in physical units and for the core, where the flow through ``state`` at ``time`` ends.

    At time zero the state is noise that says nothing of the sky and may be `None`. The
    prediction is then the network's estimate of the posterior mean.
    """
    if state is None:
        answer = _ask(network, observation, time, None)
        return answer.image(answer.light())
    xp = namespace(state)
    scale = observation.operator.scale
    pixels = pyramid.to_channels(state, scale)
    when = (xp.zeros_like(observation.sigma) + time)[:, None]
    near = partial(observation.cropped, margin=observation.rim)
    answer = _ask(
        network,
        observation,
        time,
        lambda brightness: near(when) * (near(pixels) - near(when) * brightness[:, None]),
    )
    when = observation.cropped(when)
    pull = (0.5 + 0.5 * xp.tanh(answer.channels[:, scale**2, None])) * when
    encoded = xp.asinh(answer.light()) * (1 - pull * when) + pull * observation.cropped(pixels)
    return answer.image(xp.sinh(encoded))


def mean_and_spread(network: Network, observation: Observation) -> tuple[Array, Array]:
    """Return a joint network's posterior mean, and the relative error that `standard_deviation` takes."""
    xp = namespace(observation.data)
    answer = _ask(network, observation, 0.0, None)
    spread = xp.exp(clipped(answer.channels[:, -(_SPREAD_SCALE**2) :], -12.0, 6.0))
    spread = pyramid.repeat(
        pyramid.from_channels(spread, _SPREAD_SCALE), observation.operator.scale // _SPREAD_SCALE
    )
    return answer.image(answer.light()), spread


def standard_deviation(image: Array, spread: Array, sigma: Array) -> Array:
    """Return the error of a finished posterior mean. ``sigma`` is the noise on the survey grid."""
    floor = _ERROR_FLOOR * _unit(sigma, image.shape[-1] // sigma.shape[-1])
    return spread * namespace(image).sqrt(image**2 + floor**2)


def jump(network: Network, noise: Array, *, observation: Observation) -> Array:
    """Carry fine-grid ``noise`` to the end of the flow in one pass of a joint network."""
    state = observation.cropped(pyramid.to_channels(noise, observation.operator.scale), observation.rim)
    answer = _ask(network, observation, _JUMP_TIME, lambda _: state)
    return answer.image(answer.light())


def velocity(end: Array, state: Array, time: Array, observation: Observation) -> Array:
    """Return the straight-line velocity from ``state`` to a predicted ``end`` image."""
    return (encode(end, observation) - state) / (1 - time)


@dataclass(frozen=True)
class Faithful:
    """The default recipe.

    A ``joint`` network sees all the bands of a sky at once, and also offers `mean_and_spread` and `jump`.
    """

    name: ClassVar[str] = "default"
    normalisation: ClassVar[str] = "asinh of the flux a survey pixel over the local noise"
    steps: ClassVar[int] = 1
    conserves_flux: ClassVar[bool] = True
    needs_nanomaggies: ClassVar[bool] = False
    gives_samples: ClassVar[bool] = True
    runs_on_device: ClassVar[bool] = True
    caveat: ClassVar[str] = ""

    joint: bool = False

    def channels(self, scale: int) -> tuple[int, int]:
        """Count the network's inputs and outputs."""
        # The four are the brightness, the weight, the noise's correlation and the time.
        inputs = _VIEWS + 4 + kernels.DESCRIPTORS + scale**2
        # The fine pixels, the trust in the state, and the relative errors.
        return inputs, scale**2 + 1 + self.joint * _SPREAD_SCALE**2

    def sweep_count(self, steps: int) -> int:
        """Count the sweeps that `sample` makes."""
        return steps * (len(CORRECTIONS) + 2) - 1

    def sample(self, sweep: Sweep[State], network: Network, steps: int, noise: Callable[[], State]) -> State:
        """Predict the end point, correct it towards the data, and move straight at it.

        The last step arrives, so a single step is the posterior mean and needs no noise.
        """

        def guess(state: Array | None = None, *, observation: Observation, time: float) -> Array:
            return predict(network, observation, state, time)

        def euler(state: Array, end: Array, *, observation: Observation, time: float) -> Array:
            return state + velocity(end, state, time, observation) / steps

        state: list[State] = []
        for index in range(steps):
            end = sweep(partial(guess, time=index / steps), *state)
            for correction in CORRECTIONS:
                end = sweep.correct(correction, end)
            if index < steps - 1:
                state = [sweep(partial(euler, time=index / steps), *(state or [noise()]), end)]
        return end
