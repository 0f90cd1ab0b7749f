"""The colours of stars, quasars and stellar populations.

Each function returns a flux in each of `BANDS`, relative to the flux in i. The spectra are rough: a
model is never told which band is which, so only the spread of colours matters.
"""

import numpy as np
from numpy.random import Generator

from ..arrays.types import Image
from .scene_file import BANDS

# In angstroms: DECam's filters, as top hats.
_EDGES = np.array([(4000, 5500), (5650, 7150), (7100, 8550), (8500, 10000)])
_WAVELENGTHS = np.linspace(_EDGES[:, 0], _EDGES[:, 1], 12, axis=1)
_I = BANDS.index("i")
#: The optical depth of dust in each band, for a depth of 1 in i.
EXTINCTION = (_EDGES.mean(1) / _EDGES[_I].mean()) ** -1.2

# AB magnitudes at rest, of an elliptical's stars and of a starburst's.
_REST = (912, 1500, 2500, 3200, 3700, 4100, 4500, 5500, 7000, 9000)
_OLD = (8.0, 6.2, 4.8, 2.9, 2.0, 1.0, 0.5, 0.0, -0.45, -0.75)
_YOUNG = (1.0, 0.35, 0.35, 0.4, 0.45, 0.0, 0.0, 0.0, 0.05, 0.1)
# Wavelength and relative equivalent width of Lyman alpha, [O II], H beta with [O III], and H alpha.
_NEBULAR_LINES = ((1216, 0.1), (3727, 0.25), (4980, 0.8), (6563, 1.0))
# The same for a quasar's Lyman alpha, C IV, Mg II, H beta and H alpha, in angstroms.
_BROAD_LINES = ((1216, 90), (1549, 35), (2798, 35), (4861, 60), (6563, 200))
# g - i, r - i and z - i along the stellar locus, from white dwarfs to late M dwarfs.
_LOCUS = np.array(
    [
        (-0.5, -0.2, 0.2),
        (0.4, 0.1, -0.02),
        (1.0, 0.28, -0.14),
        (1.8, 0.55, -0.3),
        (2.4, 1.0, -0.52),
        (3.4, 1.85, -0.95),
    ]
)


def _observed(continuum: Image, lines: list[tuple[float, float]], redshift: float) -> Image:
    """Average a spectrum over the filters, after the Lyman forest and the Lyman limit."""
    rest = _WAVELENGTHS / (1 + redshift)
    forest = np.exp(-0.0036 * (_WAVELENGTHS / 1216) ** 3.46)  # Madau's (1995) optical depth.
    flux = (continuum * np.where(rest < 1216, forest, 1) * (rest > 912)).mean(1)
    for wavelength, width in lines:
        inside = abs(wavelength * (1 + redshift) - _EDGES.mean(1)) < np.ptp(_EDGES, axis=1) / 2
        flux = flux * (1 + inside * width * (1 + redshift) / np.ptp(_EDGES, axis=1))
    return flux / flux[_I]


def galaxy_redshift(rng: Generator, magnitude: float) -> float:
    """Draw a redshift typical of a galaxy of this i magnitude."""
    median = np.interp(magnitude, (16, 20, 22, 24, 26), (0.08, 0.3, 0.55, 0.9, 1.4))
    return min(float(median * rng.lognormal(0, 0.45)), 5.0)


def old_stars(redshift: float) -> Image:
    """Return the colours of a population that forms no stars."""
    magnitudes = np.interp(_WAVELENGTHS / (1 + redshift), _REST, _OLD)
    return _observed(10 ** (-0.4 * magnitudes), [], redshift)


def young_stars(redshift: float, h_alpha_width: float) -> Image:
    """Return the colours of a starburst, whose H alpha has this equivalent width in angstroms."""
    magnitudes = np.interp(_WAVELENGTHS / (1 + redshift), _REST, _YOUNG)
    lines = [(float(wavelength), share * h_alpha_width) for wavelength, share in _NEBULAR_LINES]
    return _observed(10 ** (-0.4 * magnitudes), lines, redshift)


def scattered(rng: Generator, colours: Image, scatter: float) -> Image:
    """Change the colours at random, as variability does, by a fraction of about ``scatter``."""
    changed = colours * rng.lognormal(0, scatter, len(BANDS))
    return changed / changed[_I]


def star(rng: Generator) -> Image:
    """Draw a star from the stellar locus. Most are near the halo's turn-off, or are M dwarfs."""
    g_i = rng.choice([rng.normal(0.7, 0.35), rng.normal(2.4, 0.4), rng.uniform(-0.5, 3.4)])
    g, r, z = (np.interp(g_i, _LOCUS[:, 0], column) for column in _LOCUS.T)
    return scattered(rng, 10 ** (-0.4 * np.array([g, r, 0, z])), 0.04)


def quasar(rng: Generator) -> Image:
    """Draw a quasar: a power law with broad lines, which varied between the bands' exposures."""
    continuum = _WAVELENGTHS ** rng.normal(0.5, 0.5)
    colours = _observed(continuum, [*_BROAD_LINES], rng.triangular(0.3, 1.5, 5))
    return scattered(rng, colours, 0.1)


def dropout(rng: Generator) -> Image:
    """Draw the fluxes, at most 1, of a source that the bluest one or two bands lack."""
    return (np.arange(len(BANDS)) >= rng.integers(1, 3)) * rng.uniform(0.5, 1, len(BANDS))


def some_bands(rng: Generator) -> Image:
    """Draw the fluxes, at most 1, of a transient or line emitter in one band, or of a dropout."""
    bands = np.arange(len(BANDS))
    if rng.random() < 0.65:
        return (bands == rng.choice(bands)).astype(float)
    return dropout(rng)
