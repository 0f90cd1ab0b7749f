"""MC-FS corrections, which hold a predicted image to the data in physical units.

Each takes the residual ``r = y - A x`` back to the fine grid and applies it in proportion to
the light already there, ``x <- x + x B(r / (A x + p sigma / w))``, for a back-projection ``B``,
relative weight ``w`` and pedestal ``p``. The residual of a star therefore returns to the star
and not to a blur around it, and light well below the pedestal is left to the network.

A correction is given the fine ``image`` of the observation's core and the reduced ``light`` of all
its window, and returns what to add to the image. All its FFTs run on the survey grid.
"""

from collections.abc import Callable

from ..arrays.types import Array, clipped, namespace
from ..optics import operator
from .observation import Observation

#: How far one correction reaches, in survey pixels.
REACH = 2 * operator.REACH
# The pedestals, in units of the noise. A Wiener filter amplifies noise, so it acts only on bright light.
# The networks are trained through these corrections, so other values need new models.
_WIENER_PEDESTAL = 60.0
_ADJOINT_PEDESTAL = 0.7
# A correction leaves at least a tenth of a pixel's light, since no later one could scale up a zero.
_LEAST_CHANGE = -0.9


def _rescale(
    image: Array, light: Array, observation: Observation, pedestal: float, back: Callable[[Array], Array]
) -> Array:
    xp = namespace(image)
    model = observation.operator.blur(light)
    level = observation.weight * xp.abs(model) + pedestal * observation.sigma
    change = observation.expanded(back(observation.weight * (observation.data - model) / level))
    return clipped(image, 0, None) * clipped(change, _LEAST_CHANGE, None)


def wiener_correction(image: Array, light: Array, *, observation: Observation) -> Array:
    """Correct the structure of bright sources, whose model errors exceed the amplified noise."""
    return _rescale(
        image, light, observation, _WIENER_PEDESTAL, lambda ratio: observation.operator.wiener(ratio, 1)[0]
    )


def adjoint_correction(
    image: Array, light: Array, *, observation: Observation, pedestal: float = _ADJOINT_PEDESTAL
) -> Array:
    """Restore each source's observed flux, even where the PSF is somewhat wrong."""
    return _rescale(image, light, observation, pedestal, observation.operator.spread)


#: The corrections applied to every predicted end point, in order.
CORRECTIONS = (wiener_correction, adjoint_correction)
