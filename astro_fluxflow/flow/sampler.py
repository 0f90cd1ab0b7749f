"""What every recipe offers: a way from noise to an image, by operations of limited reach."""

from collections.abc import Callable
from typing import ClassVar, Protocol, TypeVar

from ..arrays.types import Array
from .corrections import Correction

State = TypeVar("State")
#: Maps ``(batch, input channels, H, W)`` to ``(batch, output channels, H, W)``.
Network = Callable[[Array], Array]


class Sweep(Protocol[State]):
    """Applies an operation of limited reach to fine-grid images of any size.

    Every operation covers the whole field before the next begins, which keeps the result free of
    the tiling however many steps there are.
    """

    def __call__(self, operation: Callable[..., Array], *states: State) -> State:
        """Return the image of ``operation(*windows of states, observation=...)``."""

    def correct(self, correction: Correction, state: State) -> State:
        """Add one of `corrections.CORRECTIONS` to an image, which is used up."""


class Recipe(Protocol):
    """A frozen dataclass, whose fields a model's card stores.

    Attributes
    ----------
    steps
        The default number of Euler steps.
    conserves_flux
        Its image is finished by `conservation`, which also leaves saturated stars unsharpened.
    needs_nanomaggies
        Its network expects fluxes in that unit, so the input must have a zero point.
    gives_samples
        Its samples are calibrated as draws from the posterior.
    runs_on_device
        Its operations take CuPy's arrays as well as NumPy's.
    caveat
        What to tell the user of its images, if anything.
    """

    name: ClassVar[str]
    normalisation: ClassVar[str]
    steps: ClassVar[int]
    conserves_flux: ClassVar[bool]
    needs_nanomaggies: ClassVar[bool]
    gives_samples: ClassVar[bool]
    runs_on_device: ClassVar[bool]
    caveat: ClassVar[str]

    @property
    def joint(self) -> bool:
        """Whether the network's first axis holds the bands of one sky, which it sharpens together."""

    def channels(self, scale: int) -> tuple[int, int]:
        """Count the network's inputs and outputs."""

    def sweep_count(self, steps: int) -> int:
        """Count the sweeps that `sample` makes."""

    def sample(self, sweep: Sweep[State], network: Network, steps: int, noise: Callable[[], State]) -> State:
        """Follow the flow from unit Gaussian ``noise()`` to an image in physical units."""
