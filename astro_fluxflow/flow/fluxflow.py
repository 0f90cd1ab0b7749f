"""FluxFlow as published (arXiv:2605.03749): Algorithm 1 on clipped, min-max normalised pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import ClassVar

from ..arrays import pyramid, smoothing
from ..arrays.types import Array, namespace
from ..errors import InputError, argument
from ..optics.operator import FineOperator, gaussian_transfer
from .observation import Observation
from .sampler import Network, State, Sweep

CORRECTIONS = ("wiener", "adjoint", "none")
#: The noise of Appendix G's bridge start.
BRIDGE_NOISE = 0.4
# A wider Gaussian or a stronger Wiener filter would reach beyond a tile's halo.
_LIMITS = {"psf_sigma": (0.1, 10), "snr": (0.01, 1000), "eta": (0, 4)}


def normalised(image: Array, limits: Sequence[float]) -> Array:
    """Clip an image at ``limits``, and map these to 0 and 1."""
    low, high = limits
    return (namespace(image).clip(image, low, high) - low) / (high - low)


@dataclass(frozen=True, kw_only=True)
class FluxFlow:
    """The published recipe.

    Attributes
    ----------
    observed_range, sharp_range
        The clipping limits of the input and the output, in nanomaggies a pixel of each.
    bridge
        Whether the flow starts from the noisy, interpolated input.
    correction, psf_sigma, snr, eta
        MC-FS's back-projection, its Gaussian's sigma in output pixels, the Wiener filter's
        regularisation, and the first step size.
    """

    name: ClassVar[str] = "fluxflow"
    normalisation: ClassVar[str] = "global clip and min-max"
    joint: ClassVar[bool] = False
    steps: ClassVar[int] = 10
    conserves_flux: ClassVar[bool] = False
    needs_nanomaggies: ClassVar[bool] = True
    gives_samples: ClassVar[bool] = False
    runs_on_device: ClassVar[bool] = False
    caveat: ClassVar[str] = "FluxFlow as published clips bright sources and does not conserve flux"

    observed_range: Sequence[float]
    sharp_range: Sequence[float]
    bridge: bool = False
    correction: str = "wiener"
    psf_sigma: float = 2.0
    snr: float = 50.0
    eta: float = 0.5

    def __post_init__(self) -> None:
        if self.correction not in CORRECTIONS:
            raise InputError(f"correction must be one of {', '.join(CORRECTIONS)}, not {self.correction!r}.")
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not low <= float(value) <= high:
                raise InputError(f"{argument(name)} must be a number from {low} to {high}, not {value!r}.")
        if not all(low < high for low, high in (self.observed_range, self.sharp_range)):
            raise InputError("each minimum of the normalisation must lie below its maximum.")

    def channels(self, scale: int) -> tuple[int, int]:
        """Count the state, the interpolated input and the time; and the velocity."""
        return 3, 1

    def observed(self, observation: Observation) -> Array:
        """Return the normalised input, with its holes filled."""
        return normalised(
            smoothing.fill(observation.data, (observation.weight > 0) | (observation.data != 0)),
            self.observed_range,
        )

    def guide(self, observation: Observation) -> Array:
        """Return the network's condition on the fine grid."""
        return pyramid.bicubic(self.observed(observation), observation.operator.scale)

    def start(self, noise: Array, guide: Array) -> Array:
        """Return the state at time zero."""
        return guide + BRIDGE_NOISE * noise if self.bridge else noise

    def velocity(self, network: Network, state: Array, time: Array, guide: Array) -> Array:
        """Run the network."""
        xp = namespace(state)
        return network(xp.stack([state, guide, xp.zeros_like(state) + time], axis=1))[:, 0]

    def correct(self, state: Array, observed: Array, size: float) -> Array:
        """Take one step of ``size`` towards the normalised ``observed`` image: Eq. 11, or Eq. 9."""
        scale = state.shape[-1] // observed.shape[-1]
        blur = gaussian_transfer(self.psf_sigma, state.shape[-2:])
        back = blur / (blur**2 + 1 / self.snr) if self.correction == "wiener" else blur
        residual = FineOperator(blur, scale).forward(state) - observed
        return state - size * FineOperator(back, scale).adjoint(residual)

    def sweep_count(self, steps: int) -> int:
        """Count the sweeps that `sample` makes."""
        return steps * (1 + (self.correction != "none")) + self.bridge + 1

    def sample(self, sweep: Sweep[State], network: Network, steps: int, noise: Callable[[], State]) -> State:
        """Run Algorithm 1, and return to nanomaggies."""

        def euler(state: Array, *, observation: Observation, time: float) -> Array:
            return state + self.velocity(network, state, time, self.guide(observation)) / steps

        def correct(state: Array, *, observation: Observation, time: float) -> Array:
            return self.correct(state, self.observed(observation), self.eta * (1 - time))

        state = noise()
        if self.bridge:
            state = sweep(lambda values, observation: self.start(values, self.guide(observation)), state)
        for index in range(steps):
            state = sweep(partial(euler, time=index / steps), state)
            if self.correction != "none":
                state = sweep(partial(correct, time=index / steps), state)
        low, high = self.sharp_range
        return sweep(lambda values, observation: low + (high - low) * values, state)
