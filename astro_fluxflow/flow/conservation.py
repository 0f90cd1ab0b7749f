"""The last correction: give back, unsharpened, all the light that the prediction leaves out."""

from ..optics import pyramid, smoothing
from ..optics.arrays import Array, namespace
from .observation import Observation

# In survey pixels: wide enough to add almost no noise, narrow enough to keep flux local.
_RESIDUAL_SIGMA = 8.0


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
    diffuse = total / xp.clip(count, 0.05, None)

    if not xp.all(covered & (sharpness == 1)):
        continued = smoothing.fill(light, covered) / xp.maximum(light, 1e-3 * seen.sigma)
        kept = sharpness * xp.where(covered, 1, xp.clip(continued, 0, 1))
        image = image * pyramid.repeat(kept, operator.scale)
        removed = light - pyramid.reduce(image, operator.scale)
        diffuse = diffuse + operator.blur(removed) + (seen.data != 0) * (1 - sharpness) * residual
    return image + pyramid.expand(diffuse / operator.scale**2, operator.scale)
