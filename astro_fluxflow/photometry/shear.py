"""Shear estimates from moments of each source's Fourier transform, with the PSF divided out.

The quadrupole under a fixed, round weight is linear in the pixels, and so is its response to a
shear, which is another moment. Their ratio over many galaxies is the shear whatever their profiles
are, so no galaxy model enters.
"""

import numpy as np

from ..arrays.types import Array, Image
from .profiles import Modes

# The window is (1 - k²/K²) to this power, which is close to a Gaussian a little wider than the PSF.
_POWER = 5
# Galaxies above this S/N count about equally, since their shapes scatter more than their noise does.
_EQUAL_SNR = 12.0
# Noise in the fitted centre makes a source look smaller. This many errors of the response, over the
# S/N, make up for it on simulated Sersic galaxies.
_CENTRING = 1.2
# A weight must be positive, though noise can make a response negative. In errors of the response, these
# are its least value and, over the S/N, the scale below which it is discounted to keep its mean true.
_LEAST_RESPONSE = 0.1
_DOUBTFUL_RESPONSE = 10.0
# Below this S/N, the scale grows no further.
_FAINTEST = 8.5


def estimate_shear(data: Array, variance: Image, modes: Modes, limit: float) -> tuple[Image, Image]:
    """Return each source's two components along the pixel axes, and its weight.

    ``data`` is the centred, deconvolved transform as (source, mode), whose noise has ``variance``.
    Wavenumbers beyond ``limit`` are not used.
    """
    squares = modes.squares.astype(float) / limit**2
    squared = squares[0]
    taper = (1 - squared).clip(0)
    window = taper**_POWER
    slope = _POWER * taper ** (_POWER - 1)

    def moment(weight: Image) -> Image:
        return (weight * modes.count) @ data.real.T

    def covariance(weight: Image, other: Image) -> Image:
        return (weight * other * modes.count) @ variance.T

    flux = moment(window)
    flux_error = np.sqrt(covariance(window, window))
    quadrupole_weight = -squares[1:] * window
    quadrupole = moment(quadrupole_weight)
    response_weight = 2 * squared * window - squared**2 * slope
    response = moment(response_weight)
    response_error = np.sqrt(covariance(response_weight, response_weight))

    # The shape is the quadrupole over this, whose flux a shear changes too.
    scale = flux.clip(0) + _EQUAL_SNR * flux_error
    change_weight = -squares[1:] * slope
    response += (quadrupole * moment(change_weight) - covariance(quadrupole_weight, change_weight)).sum(
        axis=0
    ) / scale

    snr = (flux / flux_error).clip(3)
    significance = response / response_error + _CENTRING / snr
    discount = -np.expm1(-((significance.clip(0) * snr.clip(_FAINTEST) / _DOUBTFUL_RESPONSE) ** 2))
    response = response_error * np.maximum(significance * discount, _LEAST_RESPONSE)
    return (quadrupole / response).T, response / scale
