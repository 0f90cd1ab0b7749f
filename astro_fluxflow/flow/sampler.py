"""Euler integration of the flow, with MC-FS corrections at every step."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

from ..optics.arrays import Array
from . import faithful
from .corrections import CORRECTIONS
from .observation import Observation

Plane = TypeVar("Plane")


class Sweep(Protocol[Plane]):
    """Applies an operation of limited reach to fine-grid planes of any size."""

    def __call__(self, operation: Callable[..., Array], *planes: Plane) -> Plane:
        """Return the plane of ``operation(*windows of planes, seen=observation)``."""


def _predict(
    state: Array | None = None, *, seen: Observation, network: faithful.Network, time: float
) -> Array:
    return faithful.predict(network, seen, state, time)


def _euler(state: Array, end: Array, *, seen: Observation, time: float, step: float) -> Array:
    return state + step * faithful.velocity(end, state, time, seen)


def sweep_count(steps: int) -> int:
    """Count the sweeps that `sample` makes."""
    return steps * (len(CORRECTIONS) + 2) - 1


def sample(sweep: Sweep[Plane], network: faithful.Network, steps: int, noise: Callable[[], Plane]) -> Plane:
    """Follow the flow from ``noise()`` to an image in physical units.

    Each step predicts the end point, corrects it towards the data, and moves straight at it. The
    last step arrives, so a single step is the posterior mean and needs no noise. Every operation
    covers the whole field before the next begins, which keeps the result free of the tiling
    however many steps there are.
    """
    state: list[Plane] = []
    for index in range(steps):
        time = index / steps
        end = sweep(partial(_predict, network=network, time=time), *state)
        for correction in CORRECTIONS:
            end = sweep(correction, end)
        if index < steps - 1:
            state = [sweep(partial(_euler, time=time, step=1 / steps), *(state or [noise()]), end)]
    return end
