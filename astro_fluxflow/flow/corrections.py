"""MC-FS corrections, which hold a predicted image to the data in physical units.

Each takes the residual ``r = y - A x`` back to the fine grid and applies it in proportion to
the light already there, ``x <- x + x B(r / (A x + p sigma / w))``, for a back-projection ``B``,
relative weight ``w`` and pedestal ``p``. The residual of a star therefore returns to the star
and not to a blur around it, and light well below the pedestal is left to the network.

All its FFTs run on the survey grid.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..arrays.types import Array, clipped, namespace
from ..arrays.windows import Window
from ..optics.operator import Operator
from .observation import Observation, expanded

# The pedestals, in units of the noise. A Wiener filter amplifies noise, so it acts only on bright light.
# The networks are trained through these corrections, so other values need new models.
_WIENER_PEDESTAL = 60.0
_ADJOINT_PEDESTAL = 0.7
# A correction leaves at least a tenth of a pixel's light, since no later one could scale up a zero.
_LEAST_CHANGE = -0.9


@dataclass(frozen=True)
class Correction:
    """A correction in two steps, each of which reaches as far as the operator."""

    back: Callable[[Operator, Array], Array]
    pedestal: float

    def ratio(self, observation: Observation, light: Array) -> Array:
        """Return the relative residual of an image that is reduced to this ``light``."""
        model = observation.operator.blur(light)
        level = observation.weight * namespace(light).abs(model) + self.pedestal * observation.sigma
        return observation.weight * (observation.data - model) / level

    def change(self, image: Array, ratio: Array, operator: Operator, core: Window | None = None) -> Array:
        """Return what to add to the fine ``image`` of a window's ``core``, given the window's ``ratio``."""
        factor = expanded(self.back(operator, ratio), operator.scale, core)
        return clipped(image, 0, None) * clipped(factor, _LEAST_CHANGE, None)

    def __call__(self, image: Array, light: Array, *, observation: Observation) -> Array:
        """Take both steps."""
        return self.change(image, self.ratio(observation, light), observation.operator, observation.core)


#: Corrects the structure of bright sources, whose model errors exceed the amplified noise.
wiener_correction = Correction(lambda operator, ratio: operator.wiener(ratio, 1)[0], _WIENER_PEDESTAL)
#: Restores each source's observed flux, even where the PSF is somewhat wrong.
adjoint_correction = Correction(Operator.spread, _ADJOINT_PEDESTAL)
#: The corrections applied to every predicted end point, in order.
CORRECTIONS = (wiener_correction, adjoint_correction)
