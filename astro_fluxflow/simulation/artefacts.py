"""Lines of light in a coadd that are not on the sky. A model should not break them into sources."""

import numpy as np
from numpy.random import Generator

from ..arrays.types import Image
from .stamps import PIXEL, at_target_psf, faded, positions


def _unit_stamp(light: Image) -> Image:
    light = faded(at_target_psf(light))
    return light[None] / light.sum()


def trail(rng: Generator) -> Image:
    """Draw 30 arcsec of a satellite's or an asteroid's trail, of unit flux."""
    across = (positions(512) * np.exp(1j * rng.uniform(0, np.pi))).imag
    return _unit_stamp(np.exp(-0.5 * (across / (PIXEL * 10 ** rng.uniform(0, 1))) ** 2))


def spikes(rng: Generator) -> Image:
    """Draw a bright star's four diffraction spikes, of unit flux."""
    position = positions(384) * np.exp(1j * rng.choice([0, np.pi / 4, rng.uniform(0, np.pi)]))
    across = np.minimum(abs(position.real), abs(position.imag))
    distance = abs(position)
    # Near the star they are part of the PSF that is measured.
    along = np.tanh((distance / 2) ** 4) / (1 + distance**2)
    return _unit_stamp(along * np.exp(-0.5 * (across / (PIXEL * rng.uniform(1, 3))) ** 2))
