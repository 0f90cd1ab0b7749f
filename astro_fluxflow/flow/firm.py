"""FIRM (arXiv:2609.12953): a half-quadratic solver inside every evaluation of the velocity.

The paper's images lie between -1 and 1. Here the unit of the flow is a multiple of the observed
local brightness, so that nothing is clipped, while the data step stays in physical units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from ..arrays import pyramid, smoothing
from ..arrays.types import Array, namespace
from ..optics.solve import DataStep
from .faithful import envelope_of
from .observation import Observation
from .sampler import Network, State, Sweep

# A sharpened star peaks at a few of these units.
_UNIT = 10.0


@dataclass(frozen=True)
class Units:
    """The observed brightness in units of the noise, and the flux of a fine pixel whose flow value is 1."""

    envelope: Array
    flux: Array

    @classmethod
    def of(cls, observation: Observation) -> "Units":
        """Measure an observation."""
        envelope = envelope_of(smoothing.fill(observation.data, observation.weight > 0), observation)
        scale = observation.operator.scale
        return cls(envelope, pyramid.expand(_UNIT * envelope * observation.sigma / scale**2, scale))


def denoise(network: Network, image: Array, state: Array, time: Array, units: Units) -> Array:
    """Return ``R(x, x_t, t)``, the network's estimate of the clean image, in physical units."""
    xp = namespace(image)
    scale = image.shape[-1] // units.envelope.shape[-1]
    ours, theirs = (pyramid.to_channels(each / units.flux, scale) for each in (image, state))
    brightness = xp.clip(xp.log(units.envelope), None, 9.0)[:, None] / 2 - 0.5
    when = xp.zeros_like(brightness) + xp.reshape(xp.zeros_like(image[:, :1, :1]) + time, (-1, 1, 1, 1))
    answer = network(xp.concat([xp.asinh(_UNIT * ours) / 2, when * theirs, brightness, when], axis=1))
    light = xp.exp(xp.clip(answer[:, 2:], -20.0, 10.0)) / _UNIT
    # Gates pass the two images on, or cancel them, more exactly than a small network could copy them.
    passed = xp.tanh(answer[:, :1]) * ours + (1 + xp.tanh(answer[:, 1:2])) * when * theirs
    return pyramid.from_channels(light + passed, scale) * units.flux


@dataclass(frozen=True, kw_only=True)
class Firm:
    """The inner loop's ``passes``, damping ``beta``, and coupling ``rho`` for an operator of norm 1."""

    name: ClassVar[str] = "firm"
    normalisation: ClassVar[str] = "flux over the observed local brightness"
    joint: ClassVar[bool] = False
    steps: ClassVar[int] = 2
    conserves_flux: ClassVar[bool] = False
    needs_nanomaggies: ClassVar[bool] = False
    gives_samples: ClassVar[bool] = False
    runs_on_device: ClassVar[bool] = False
    caveat: ClassVar[str] = "FIRM as published conserves flux only as far as its data step does"

    passes: int = 5
    beta: float = 0.5
    rho: float = 0.03

    def channels(self, scale: int) -> tuple[int, int]:
        """Count the iterate, the state, the brightness and the time; and two gates and the fine pixels."""
        return 2 * scale**2 + 2, scale**2 + 2

    def damped(self, consistent: Array, denoised: Array) -> Array:
        """Blend the results of the data step and the network."""
        return (1 - self.beta) * consistent + self.beta * denoised

    def end_point(
        self, state: State, solve: Callable[[State], State], refine: Callable[[State], State]
    ) -> State:
        """Alternate the data step and the `damped` network, starting from the state."""
        for _ in range(self.passes):
            state = refine(solve(state))
        return state

    def sweep_count(self, steps: int) -> int:
        """Count the sweeps that `sample` makes."""
        return steps * (2 * self.passes + 1) + 1

    def sample(self, sweep: Sweep[State], network: Network, steps: int, noise: Callable[[], State]) -> State:
        """Take Euler steps of the velocity ``(z - x_t) / (1 - t)``."""

        def solve(image: Array, *, observation: Observation) -> Array:
            return DataStep(observation.operator, observation.data, observation.weight, self.rho)(image)

        def refine(state: Array, image: Array, *, observation: Observation, time: float) -> Array:
            return self.damped(image, denoise(network, image, state, time, Units.of(observation)))

        def euler(state: Array, end: Array, *, observation: Observation, left: int) -> Array:
            return state + (end - state) / left

        state = sweep(lambda values, observation: values * Units.of(observation).flux, noise())
        for index in range(steps):
            end = self.end_point(
                state, partial(sweep, solve), partial(sweep, partial(refine, time=index / steps), state)
            )
            state = sweep(partial(euler, left=steps - index), state, end)
        return state
