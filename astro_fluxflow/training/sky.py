"""Periodic scenes of simulated sky, in nanomaggies."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.random import Generator

from ..optics.arrays import Image
from ..optics.psf import SURVEY_PIXEL
from . import sources
from .scene_file import SKY_SCALE
from .sources import PIXEL

#: A source's magnitude, unit-flux stamp and position in fine pixels.
Placed = tuple[float, Image, Image]


def _counts(rng: Generator, area: float, brightest: float, faintest: float) -> Image:
    """Draw magnitudes from COSMOS counts: 46 per square arcminute to 25, rising 0.31 dex."""
    low, high = (46 * 10 ** (0.31 * (limit - 25)) for limit in (brightest, faintest))
    return 25 + np.log10(rng.uniform(low, high, rng.poisson(area * (high - low))) / 46) / 0.31


def _natural(rng: Generator, area: float, size: int) -> Iterator[Placed]:
    for magnitude in _counts(rng, area, 17, 26.5):
        yield magnitude, sources.galaxy(rng, magnitude), rng.uniform(0, size, 2)
    for magnitude in rng.triangular(16, 25, 25, rng.poisson(2.5 * area)):
        yield magnitude, sources.star(rng), rng.uniform(0, size, 2)


def _rare(rng: Generator, area: float, size: int) -> Iterator[Placed]:
    """Yield what a fair sample of sky holds too seldom to learn from."""

    def places(per_arcmin2: float) -> Image:
        return rng.uniform(0, size, (rng.poisson(per_arcmin2 * area), 2))

    def near(place: Image, closest: float, farthest: float) -> Image:
        angle = rng.uniform(0, 2 * np.pi)
        return place + rng.uniform(closest, farthest) / PIXEL * np.array([np.cos(angle), np.sin(angle)])

    for place in places(18):
        magnitude = rng.triangular(17.5, 22, 23.5)
        yield magnitude, sources.galaxy(rng, magnitude), place
        if rng.random() < 0.08:
            companion = magnitude + rng.uniform(0, 2.5)
            yield companion, sources.galaxy(rng, companion), near(place, 0.4, 2.0)
        elif magnitude < 21.5 and rng.random() < 0.14:
            yield magnitude + rng.uniform(0.5, 3), sources.arc(rng), place
    for place in places(4):
        magnitude = rng.uniform(18.5, 23)
        yield magnitude, sources.galaxy(rng, magnitude, rng.uniform(0.1, 0.3)), place
    # Quasars in their hosts: single, dual, or lensed into several images.
    for place in places(1.5):
        magnitude = rng.uniform(18, 22)
        yield magnitude, sources.galaxy(rng, magnitude), place
        for _ in range(count := rng.choice([1, 2, 2, 2, 4])):
            where = near(place, 0.1, rng.choice([0.5, 1.2])) if count > 1 else place
            yield magnitude + rng.uniform(-1, 2), sources.star(rng), where
    for place in places(8):
        magnitude = rng.triangular(12.5, 20.5, 23)
        yield magnitude, sources.star(rng), place
        if rng.random() < 0.25:
            yield magnitude + rng.triangular(-0.5, 0, 3), sources.star(rng), near(place, 0.3, 1.6)
    for place in places(1.0):
        yield rng.uniform(14, 18.5), sources.galaxy(rng, 17, rng.uniform(2, 7)), place
    if rng.random() < 0.04:
        for place in places(10 ** rng.uniform(2, 3.2)):
            yield 25 - min(rng.exponential(2.0), 9), sources.star(rng), place


def draw_sources(rng: Generator, size: int, *, enriched: bool) -> Iterator[Placed]:
    """Draw the sources of a scene ``size`` survey pixels wide.

    An ``enriched`` scene has extra pairs, arcs, quasars, crowds, and bright, small and large sources.
    """
    area, fine = (size * SURVEY_PIXEL / 60) ** 2, size * SKY_SCALE
    yield from _natural(rng, area, fine)
    if enriched:
        yield from _rare(rng, area, fine)


def render(placed: Iterable[Placed], size: int) -> Image:
    """Add up sources in a periodic scene ``size`` survey pixels wide, on the finest output grid."""
    fine = size * SKY_SCALE
    scene = np.zeros((fine, fine), np.float32)
    for magnitude, stamp, place in placed:
        rows, columns = ((int(at) + np.arange(len(stamp)) - len(stamp) // 2) % fine for at in place)
        light = (stamp * 10 ** (0.4 * (22.5 - magnitude))).astype(np.float32)
        np.add.at(scene.reshape(-1), (rows[:, None] * fine + columns).ravel(), light.ravel())
    return scene
