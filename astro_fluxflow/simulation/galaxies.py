"""Galaxies and lensed arcs in colour.

Each is a stack of one stamp for each band, with a flux of 1 in i.
"""

import galsim
import numpy as np
from numpy.random import Generator
from scipy import ndimage, special

from ..arrays.types import Array, Image
from . import cosmos, spectra
from .scene_file import BANDS
from .stamps import PIXEL, at_target_psf, draw_profile, faded, positions

# Medians of COSMOS F814W galaxies by magnitude, extrapolated at both ends.
_MAGNITUDES = (16.0, *cosmos.MAGNITUDES, 27.0)
_RADII = (2.6, *cosmos.RADII, 0.13)
_INDICES = (2.7, 2.6, 1.9, 1.2, 1.2, 1.1)
# GalSim tabulates each Sersic index once, slowly.
_INDEX_GRID = np.array([0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0, 5.0])


def _coloured(colours: Image, light: Image) -> Image:
    return colours.astype(np.float32)[:, None, None] * light


def _normalised(light: Image) -> Image:
    light = faded(light)
    return light / light[BANDS.index("i")].sum()


def _texture(rng: Generator, size: int, sigma: float) -> Image:
    field = ndimage.gaussian_filter(rng.standard_normal((size, size), np.float32), sigma, truncate=3)
    return field / field.std()


def _coarse_texture(rng: Generator, size: int, radius: float) -> Image:
    return _texture(rng, size, np.clip(rng.uniform(0.15, 0.4) * radius / PIXEL, 2, 10))


def _structure(rng: Generator, disc: Array, radius: float) -> Image:
    """Return the logarithm of a factor that gives a smooth disc arms, a bar, a ring and clumps.

    ``disc`` is each pixel's position in the disc's plane, in half-light radii.
    """
    distance = abs(disc)
    azimuth = np.angle(disc)
    winding = rng.choice([-1, 1]) * rng.uniform(2, 7) * np.log(distance + 0.2)
    arms = np.cos(rng.choice([1, 2, 2, 2, 3]) * azimuth + winding + rng.uniform(0, 2 * np.pi))
    pattern = rng.uniform(0, 0.8) * np.tanh(2 * distance**2) * arms
    if rng.random() < 0.15:
        pattern += rng.uniform(0.5, 1.5) * np.exp(-0.5 * ((distance - rng.uniform(0.8, 1.5)) / 0.2) ** 2)
    if rng.random() < 0.15:
        bar = disc * np.exp(1j * rng.uniform(0, np.pi)) / rng.uniform(0.4, 0.9)
        pattern += rng.uniform(0.4, 1.1) * np.exp(-(bar.real**4) - (bar.imag / 0.3) ** 2)
    pattern = ndimage.gaussian_filter(pattern.astype(np.float32), 1.0)
    roughest = rng.choice([0.4, 0.8], p=[0.75, 0.25])
    pattern += rng.uniform(0, roughest) * _texture(rng, len(disc), rng.uniform(1.3, 2.2))
    return pattern + rng.uniform(0, roughest) * _coarse_texture(rng, len(disc), radius)


def _populations(light: Image, youth: Array, old: Image, young: Image) -> Image:
    """Divide light between old and young stars. ``youth`` is the logit of the young stars' share in i."""
    return _coloured(old, light) + _coloured(young - old, light * special.expit(youth).astype(np.float32))


def _knots(rng: Generator, light: Image, redshift: float) -> Image:
    """Scatter star-forming knots over a disc of unit flux. Some shine mostly in one emission line."""
    probability = np.sqrt(light, dtype=float).ravel() * (light.ravel() > 0.01 * light.max())
    count = 1 + rng.poisson(rng.uniform(1, 8))
    share = min(10 ** rng.uniform(-1.7, -0.6) / count, 0.1)
    knots = np.zeros((len(BANDS), light.size), np.float32)
    for pixel in rng.choice(light.size, count, p=probability / probability.sum()):
        colours = spectra.scattered(rng, spectra.young_stars(redshift, rng.lognormal(5.3, 1.0)), 0.15)
        knots[:, pixel] += share * rng.lognormal(0, 0.6) * colours / colours.mean()
    sigma = rng.uniform(0.3, 1.8)
    return at_target_psf(ndimage.gaussian_filter(knots.reshape(-1, *light.shape), (0, sigma, sigma)))


def _dust(rng: Generator, disc: Array, radius: float, ratio: float) -> Image:
    """Return the light that passes patches of dust, or the lane of an inclined disc, in each band."""
    if ratio < 0.45 and rng.random() < 0.7:
        thickness = max(rng.uniform(0.15, 0.5), 1.5 * PIXEL / radius / ratio**0.5)
        depth = np.exp(-0.5 * ((disc.imag - rng.normal(0, 0.4)) / thickness) ** 2)
    else:
        depth = np.exp(-((_coarse_texture(rng, len(disc), radius) / 0.6) ** 2))
    depth = rng.uniform(0.1, 0.7) * depth * np.exp(-abs(disc) / 2.5)
    return np.exp(-_coloured(spectra.EXTINCTION, depth.astype(np.float32)))


def galaxy(rng: Generator, magnitude: float, shift: Image, radius: float | None = None) -> Image:
    """Draw a galaxy typical of ``magnitude``, or of half-light ``radius`` arcsec.

    Its centre is ``shift`` (y, x) pixels from the stamp's origin.
    """
    if radius is None:
        radius = float(np.interp(magnitude, _MAGNITUDES, _RADII) * rng.lognormal(-0.08, 0.52))
    index = np.interp(magnitude, _MAGNITUDES, _INDICES) * rng.lognormal(0, 0.75)
    index = _INDEX_GRID[abs(np.log(_INDEX_GRID / index)).argmin()]
    ratio = 0.15 + 0.85 * rng.beta(2.2, 2.0)
    angle = rng.uniform(0, np.pi)
    size = 32 * int(np.clip(np.ceil((radius * (9 + 2 * index) / np.sqrt(ratio) + 1.5) / PIXEL / 32), 2, 16))

    def centred(profile: galsim.GSObject) -> Image:
        return draw_profile(profile.shift(*shift[::-1] * PIXEL), size)

    def sersic(n: float, half_light: float, q: float, twist: float = 0.0) -> Image:
        profile = galsim.Sersic(n, half_light_radius=half_light)
        return centred(profile.shear(q=q, beta=(angle + twist) * galsim.radians))

    composite = magnitude < 24 and rng.random() < 0.5
    has_disc = composite or index < 2.5
    redshift = spectra.galaxy_redshift(rng, magnitude)
    old = spectra.scattered(rng, spectra.old_stars(redshift), 0.08)
    young = spectra.scattered(rng, spectra.young_stars(redshift, rng.lognormal(4.3, 0.8)), 0.08)
    youth: Array = rng.normal(-0.3, 1.3) if has_disc else rng.normal(-3, 1.3)
    smooth = sersic(rng.choice([0.7, 1, 1]) if composite else index, radius, ratio)
    if magnitude >= 25:
        return _normalised(_populations(smooth, youth, old, young))

    turned = positions(size) * np.complex64(np.exp(-1j * angle))
    disc = (turned.real * ratio**0.5 + np.complex64(1j) * turned.imag / ratio**0.5) / radius
    # Most galaxies are bluer outside, and their arms and clumps are bluer than the rest.
    youth = youth + rng.normal(0.4, 0.45) * np.log(abs(disc) + 0.3)
    if has_disc and rng.random() < 0.65:
        pattern = _structure(rng, disc, radius)
        smooth = smooth * np.exp(pattern)
        youth = youth + rng.uniform(0, 1.3) * pattern
        youth = youth + rng.uniform(0, 0.4) * _coarse_texture(rng, size, radius)
    smooth = smooth / smooth.sum()
    light = _populations(smooth, youth, old, young)
    if has_disc and rng.random() < 0.3:
        light = light + _knots(rng, smooth, redshift)
    if composite:
        bulge = sersic(
            rng.choice([1, 2, 4]),
            radius * rng.uniform(0.1, 0.6),
            rng.uniform(ratio**0.5, 1),
            rng.normal(0, 0.2),
        )
        fraction = min(0.8 * rng.beta(0.8, 2.2) * index**0.15, 0.95)
        light = (1 - fraction) * light + fraction * _populations(bulge, rng.normal(-2.5, 1.3), old, young)
    if has_disc and magnitude < 23.5 and rng.random() < 0.25:
        light = light * _dust(rng, disc, radius, ratio)
    # Where the data cannot show a nucleus, too many would make every galaxy come out too small.
    if rng.random() < np.interp(magnitude, (19.5, 21.5, 24), (0.14, 0.03, 0)):
        colours = spectra.quasar(rng) if rng.random() < 0.6 else old
        light = light + 10 ** rng.uniform(-1.3, 1.0) * _coloured(colours, centred(galsim.DeltaFunction()))
    return _normalised(light)


def arc(rng: Generator) -> Image:
    """Draw the images of a distant galaxy, of one clump or two, behind a sheared isothermal lens."""
    position = positions(160) + (0.5 + 0.5j) * PIXEL
    einstein = rng.uniform(0.6, 2.4)
    shear = complex(*rng.normal(0, 0.07, 2))
    source = position - einstein * position / abs(position) - shear * position.conj()
    centre = complex(*rng.normal(0, 0.22 * einstein, 2))
    redshift = rng.triangular(0.8, 1.8, 4.5)
    colours = spectra.young_stars(redshift, 60) if rng.random() < 0.85 else spectra.old_stars(redshift / 2)
    clumps = []
    for brightness in (1.0, rng.uniform(0.2, 1))[: rng.choice([1, 1, 2])]:
        profile = np.exp(-1.68 * np.hypot(abs(source - centre), 0.03) / rng.uniform(0.06, 0.3))
        clumps.append(brightness * _coloured(spectra.scattered(rng, colours, 0.12), profile))
        centre += complex(*rng.normal(0, 0.15, 2))
    return _normalised(at_target_psf(np.sum(clumps, axis=0)))
