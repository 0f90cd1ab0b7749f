"""The last correction: give back, unsharpened, all the light that the prediction leaves out."""

from ..arrays import pyramid, smoothing
from ..arrays.types import Array, clipped, namespace
from .observation import Observation, expanded

# In survey pixels: wide enough to add little noise, narrow enough to keep faint sources' flux local.
_RESIDUAL_SIGMA = 2.5
# In survey pixels: how far a bright source gathers the residual around it.
_SHARING_SIGMA = 6.0
# In units of the noise: the smoothed brightness at which sources take half of the residual.
_SHARING_LEVEL = 10.0
#: How far `conserve_flux` reaches, in survey pixels: the light is smoothed twice.
REACH = 2 * int(3 * _SHARING_SIGMA) + pyramid.REACH


def withdrawal(
    image: Array, light: Array, covered: Array, sharpness: Array, *, observation: Observation
) -> Array:
    """Return the predicted light that the data cannot support.

    ``covered`` says where the output has pixels; a source outside keeps its observed wings inside.
    ``sharpness`` is 1 where the prediction stands, and falls to 0 where the input is to be shown.
    """
    xp = namespace(image)
    continued = smoothing.fill(light, covered) / xp.maximum(light, 1e-3 * observation.sigma)
    kept = sharpness * xp.where(covered, 1, clipped(continued, 0, 1))
    return image * pyramid.repeat(1 - observation.cropped(kept), observation.operator.scale)


def conserve_flux(
    image: Array,
    light: Array,
    residual: Array,
    withdrawn: Array,
    sharpness: Array,
    *,
    observation: Observation,
) -> Array:
    """Return what makes the image's local flux the observed one.

    The smoothed, signed residual returns the sky and whatever is too faint to predict. The
    `withdrawal` is blurred back into what was observed.

    Parameters
    ----------
    image
        The fine image of the core, after the withdrawal.
    light, residual
        The reduced light of the window before it, and the `Observation.residual` of that.
    withdrawn
        The reduced withdrawal.
    sharpness
        As for `withdrawal`.
    observation
        A pixel of zero weight holds the value to show there, or 0 for none.
    """
    xp = namespace(image)
    operator = observation.operator
    known = xp.astype(observation.weight > 0, light.dtype)
    missing = smoothing.smooth(known * sharpness * residual, _RESIDUAL_SIGMA)
    if not xp.all(known > 0):
        missing = missing / clipped(smoothing.smooth(known, _RESIDUAL_SIGMA), 0.05, None)
    # Around a bright source the residual comes from errors in the PSF, and would dig a moat.
    fraction = missing / (
        smoothing.smooth(sharpness * xp.abs(light), _SHARING_SIGMA) + _SHARING_LEVEL * observation.sigma
    )
    diffuse = fraction * _SHARING_LEVEL * observation.sigma
    gain = smoothing.smooth(fraction, _SHARING_SIGMA)
    if xp.any((withdrawn != 0) | (sharpness != 1)):
        diffuse = diffuse + operator.blur(withdrawn) + (observation.data != 0) * (1 - sharpness) * residual
    gain, diffuse = (
        expanded(each, operator.scale, observation.core) for each in (gain, diffuse / operator.scale**2)
    )
    return xp.abs(image) * gain + diffuse
