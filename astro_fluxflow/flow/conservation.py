"""The last correction: give back, unsharpened, all the light that the prediction leaves out."""

from ..optics import pyramid, smoothing
from ..optics.arrays import Array, namespace
from ..optics.operator import REACH as OPERATOR_REACH
from .observation import Observation

# In survey pixels: wide enough to add little noise, narrow enough to keep faint sources' flux local.
_RESIDUAL_SIGMA = 2.5
# In survey pixels: how far a bright source gathers the residual around it.
_SHARING_SIGMA = 6.0
# In units of the noise: the smoothed brightness at which sources take half of the residual.
_SHARING_LEVEL = 10.0
#: How far `conserve_flux` reaches, in survey pixels.
REACH = OPERATOR_REACH + int(3 * _RESIDUAL_SIGMA) + int(3 * _SHARING_SIGMA) + pyramid.REACH


def conserve_flux(image: Array, seen: Observation, covered: Array, sharpness: Array) -> Array:
    """Make the image's local flux the observed one.

    The smoothed, signed residual returns the sky and whatever is too faint to predict. Predicted
    sources that the data cannot support are blurred back into what was observed.

    Parameters
    ----------
    image
        The fine-grid prediction.
    seen
        The observation. A pixel of zero weight holds the value to show there, or 0 for none.
    covered
        Where the output has pixels. A source outside keeps its observed wings inside.
    sharpness
        1 where the prediction stands, falling to 0 where the input is to be shown instead.
    """
    xp, operator = namespace(image), seen.operator
    light = pyramid.reduce(image, operator.scale)
    residual = seen.data - operator.blur(light)
    known = xp.astype(seen.weight > 0, light.dtype)
    total, count = (smoothing.smooth(each, _RESIDUAL_SIGMA) for each in (known * sharpness * residual, known))
    missing = total / xp.clip(count, 0.05, None)
    # Around a bright source the residual comes from errors in the PSF, and would dig a moat.
    share = missing / (
        smoothing.smooth(sharpness * xp.abs(light), _SHARING_SIGMA) + _SHARING_LEVEL * seen.sigma
    )
    diffuse = share * _SHARING_LEVEL * seen.sigma
    gain = smoothing.smooth(share, _SHARING_SIGMA)

    if not xp.all(covered & (sharpness == 1)):
        continued = smoothing.fill(light, covered) / xp.maximum(light, 1e-3 * seen.sigma)
        kept = sharpness * xp.where(covered, 1, xp.clip(continued, 0, 1))
        image = image * pyramid.repeat(kept, operator.scale)
        removed = light - pyramid.reduce(image, operator.scale)
        diffuse = diffuse + operator.blur(removed) + (seen.data != 0) * (1 - sharpness) * residual
    image = image + xp.abs(image) * pyramid.expand(gain, operator.scale)
    return image + pyramid.expand(diffuse / operator.scale**2, operator.scale)
