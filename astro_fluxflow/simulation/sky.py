"""Periodic scenes of simulated sky in each of `BANDS`, in nanomaggies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage

from ..arrays.types import Image
from ..optics import psf
from . import artefacts, galaxies, spectra
from .scene_file import BANDS, SKY_SCALE
from .stamps import PIXEL

# In fine pixels: a point source's stamp reaches five sigma of the target PSF's widest Gaussian.
_POINT_SIZE = 63
# In fine pixels: the stamp of a galaxy with a half-light radius of about half an arcsecond.
_COMPACT_SIZE = 128
# Few distant quasars are brighter than this magnitude.
_BRIGHTEST_DROPOUT = 19.5


@dataclass(frozen=True)
class Source:
    """A source of some ``kind`` at ``position`` (y, x) in fine pixels, with a ``flux`` in each band.

    ``stamps`` have unit sums, and their origin is the nearest pixel. A point source has none.
    """

    kind: str
    flux: Image
    position: Image
    stamps: Image | None = None


def _flux(magnitude: float) -> float:
    return 10 ** (0.4 * (22.5 - magnitude))


def _extended(kind: str, magnitude: float, light: Image, position: Image) -> Source:
    colours = light.sum((1, 2))
    return Source(kind, _flux(magnitude) * colours, position, light / colours.clip(1e-12)[:, None, None])


def _galaxy(rng: Generator, magnitude: float, position: Image, radius: float | None = None) -> Source:
    light = galaxies.galaxy(rng, magnitude, position - np.rint(position), radius)
    return _extended("galaxy", magnitude, light, position)


def _star(rng: Generator, magnitude: float, position: Image) -> Source:
    return Source("star", _flux(magnitude) * spectra.star(rng), position)


def _near(rng: Generator, position: Image, closest: float, farthest: float) -> Image:
    angle = rng.uniform(0, 2 * np.pi)
    return position + rng.uniform(closest, farthest) / PIXEL * np.array([np.cos(angle), np.sin(angle)])


def _positions(rng: Generator, size: int, per_arcmin2: float) -> Image:
    area = (size * psf.SURVEY_PIXEL / 60) ** 2
    return rng.uniform(0, size * SKY_SCALE, (rng.poisson(per_arcmin2 * area), 2))


def _fair_sample(rng: Generator, size: int) -> Iterator[Source]:
    # COSMOS has 46 galaxies a square arcminute to magnitude 25, rising by 0.31 dex a magnitude.
    fewest, most = (46 * 10 ** (0.31 * (limit - 25)) for limit in (17, 26.5))
    for position in _positions(rng, size, most - fewest):
        yield _galaxy(rng, 25 + np.log10(rng.uniform(fewest, most) / 46) / 0.31, position)
    for position in _positions(rng, size, 2.5):
        yield _star(rng, rng.triangular(16, 25, 25), position)


def _rare_galaxies(rng: Generator, size: int) -> Iterator[Source]:
    for position in _positions(rng, size, 18):
        magnitude = rng.triangular(17.5, 22, 23.5)
        yield _galaxy(rng, magnitude, position)
        if rng.random() < 0.08:
            yield _galaxy(rng, magnitude + rng.uniform(0, 2.5), _near(rng, position, 0.4, 2.0))
        elif magnitude < 21.5 and rng.random() < 0.14:
            yield _extended("arc", magnitude + rng.uniform(0.5, 3), galaxies.arc(rng), position)
        elif rng.random() < 0.03:
            flux = _flux(rng.uniform(19.5, 23.5)) * spectra.some_bands(rng)
            yield Source("transient", flux, _near(rng, position, 0, 2.5))
    for position in _positions(rng, size, 4):
        yield _galaxy(rng, rng.uniform(18.5, 23), position, rng.uniform(0.1, 0.3))
    for position in _positions(rng, size, 1):
        large = _galaxy(rng, 17, position, rng.uniform(2, 7))
        yield replace(large, flux=large.flux * _flux(rng.uniform(14, 18.5)) / _flux(17))
    for position in _positions(rng, size, 1):
        magnitude = rng.uniform(20.5, 23.5)
        small = _galaxy(rng, magnitude, position, rng.uniform(0.08, 0.4))
        yield replace(small, kind="dropout", flux=_flux(magnitude) * spectra.some_bands(rng))


def _rare_points(rng: Generator, size: int) -> Iterator[Source]:
    # Quasars in their hosts: single, dual, or lensed into several images.
    for position in _positions(rng, size, 1.5):
        magnitude = rng.uniform(18, 22)
        yield _galaxy(rng, magnitude, position)
        colours = spectra.quasar(rng)
        count = rng.choice([1, 2, 2, 2, 4])
        for _ in range(count):
            limits = (0.1, rng.choice([0.5, 1.2])) if count > 1 else (0, 0.04)
            flux = _flux(magnitude + rng.uniform(-1, 2)) * spectra.scattered(rng, colours, 0.1)
            yield Source("quasar", flux, _near(rng, position, *limits))
    for position in _positions(rng, size, 8):
        magnitude = rng.triangular(12.5, 20.5, 23)
        yield _star(rng, magnitude, position)
        if rng.random() < 0.25:
            yield _star(rng, magnitude + rng.triangular(-0.5, 0, 3), _near(rng, position, 0.3, 1.6))
    for position in _positions(rng, size, 1.5):
        yield Source("transient", _flux(rng.uniform(19, 23.5)) * spectra.some_bands(rng), position)
    if rng.random() < 0.04:
        for position in _positions(rng, size, 10 ** rng.uniform(2, 3.2)):
            yield _star(rng, 25 - min(rng.exponential(2.0), 9), position)


def _artefacts(rng: Generator, size: int) -> Iterator[Source]:
    for position in _positions(rng, size, 0.25):
        in_one_band = np.arange(len(BANDS)) == rng.integers(len(BANDS))
        yield Source("trail", _flux(rng.uniform(16.5, 20.5)) * in_one_band, position, artefacts.trail(rng))
    for position in _positions(rng, size, 0.2):
        star = _star(rng, rng.uniform(12.5, 15), position)
        yield star
        yield Source("spikes", star.flux * 10 ** rng.uniform(-2.7, -1.8), position, artefacts.spikes(rng))


def draw_sources(rng: Generator, size: int, *, enriched: bool) -> Iterator[Source]:
    """Draw the sources of a scene ``size`` survey pixels wide.

    An ``enriched`` scene has more of what a fair sample of sky holds too seldom to learn from.
    """
    yield from _fair_sample(rng, size)
    if enriched:
        yield from _rare_galaxies(rng, size)
        yield from _rare_points(rng, size)
        yield from _artefacts(rng, size)


def with_dropouts(rng: Generator, sources: Iterable[Source], fraction: float) -> Iterator[Source]:
    """Take a ``fraction`` of the faint, compact sources out of the bluest bands.

    Adding such sources instead would teach a model that galaxies are smaller than they are.
    """
    for source in sources:
        compact = source.stamps is None or source.stamps.shape[-1] <= _COMPACT_SIZE
        faint = source.flux.max() < _flux(_BRIGHTEST_DROPOUT)
        if fraction and compact and faint and rng.random() < fraction:
            yield replace(source, kind="dropout", flux=source.flux * (spectra.dropout(rng) > 0))
        else:
            yield source


def random_offsets(rng: Generator) -> Image:
    """Draw each band's astrometric error (y, x) in fine pixels. It is at most 0.1 arcsec."""
    offsets = rng.normal(0, rng.choice([0.002, 0.015, 0.04], p=[0.55, 0.33, 0.12]), (len(BANDS), 2))
    return offsets / (np.hypot(*offsets.T)[:, None] / 0.1).clip(1) / PIXEL


def _add(scene: Image, light: Image, position: Image) -> None:
    """Add stamps to a periodic scene, in the pieces that its edges cut them into."""
    side = scene.shape[-1]
    size = light.shape[-1]
    top, left = (np.rint(position).astype(int) - size // 2) % side
    for y in range(-top, size, side):
        for x in range(-left, size, side):
            piece = light[:, max(y, 0) : y + side, max(x, 0) : x + side]
            scene[:, max(-y, 0) :, max(-x, 0) :][:, : piece.shape[1], : piece.shape[2]] += piece


def render(sources: Iterable[Source], size: int, offsets: Image | None = None) -> Image:
    """Add up sources in a scene ``size`` survey pixels wide, with each band moved by its ``offsets``."""
    scene = np.zeros((len(BANDS), size * SKY_SCALE, size * SKY_SCALE), np.float32)
    points = []
    for source in sources:
        if source.stamps is None:
            points.append(source)
        else:
            _add(scene, source.flux.astype(np.float32)[:, None, None] * source.stamps, source.position)
    if offsets is None:
        offsets = np.zeros((len(BANDS), 2))
    else:
        for plane, offset in zip(scene, offsets, strict=True):
            plane[:] = fft.irfft2(ndimage.fourier_shift(fft.rfft2(plane), offset, len(plane))).clip(0)
    # A point source is undersampled, and would ring if it were moved with the rest.
    for source in points:
        shifts = source.position - np.rint(source.position) + offsets
        stamps = np.array([psf.target_stamp(psf.ACS_F814W, _POINT_SIZE, PIXEL, shift) for shift in shifts])
        _add(scene, source.flux[:, None, None] * stamps, source.position)
    return scene
