"""The noise, sky errors and missing data of real coadds, for a whole batch and in units of the noise."""

import numpy as np
import torch
from torch import Tensor

from ..simulation.noise import correlate
from .random_numbers import BatchRandom

# The cutoffs of white noise, of DECam's and of BASS's, and how often each is drawn.
_CUTOFFS = np.array([(1.0, 2.0), (0.38, 0.6), (0.22, 0.38)])
_CAMERA_FRACTIONS = (0.15, 0.6, 0.25)


def _noise(random: BatchRandom, size: int) -> tuple[Tensor, Tensor]:
    rng = random.rng
    count = random.count
    cutoff = rng.uniform(*rng.choice(_CUTOFFS, count, p=_CAMERA_FRACTIONS).T)
    noise, whiteness = correlate(random.normal(size, size), cutoff, rng.uniform(4, 14, count))
    return noise, random.each(whiteness)


def _sky_error(random: BatchRandom, steps: Tensor) -> Tensor:
    """Draw what is left of the sky after its subtraction: an offset of either sign, a swell and a step."""
    down, across = (
        0.5 * random.normal(1, 1) * torch.cos(2 * np.pi * (axis / len(steps) + random.uniform(0, 1)))
        for axis in (steps[:, None], steps)
    )
    smooth = random.choice([0.04, 0.15, 0.7], [0.66, 0.26, 0.08]) * (random.normal(1, 1) + down + across)
    stepped = random.happens(0.05) & _band(random, steps, random.uniform(16, len(steps) / 2))
    return smooth + stepped * 0.5 * random.normal(1, 1)


def _band(random: BatchRandom, steps: Tensor, width: Tensor) -> Tensor:
    down, across = random.rng.choice(
        [(0, 1), (1, 0), (1, 1), (-1, 1)], random.count, p=[0.4, 0.4, 0.1, 0.1]
    ).T
    along = random.each(down) * steps[:, None] + random.each(across) * steps + random.uniform(0, len(steps))
    return along % len(steps) < width


def _grown(mask: Tensor) -> Tensor:
    return mask | mask.roll(1, -1) | mask.roll(-1, -1) | mask.roll(1, -2) | mask.roll(-1, -2)


def _weight(random: BatchRandom, steps: Tensor) -> Tensor:
    """Draw relative weight maps with depth steps, edges, bad columns and small holes."""
    size = len(steps)
    damaged = random.happens(0.14)
    step = random.happens(0.15) & _band(random, steps, random.uniform(4, size / 2))
    weight = torch.where(step, 10 ** random.uniform(-0.8, 0.5), 1)
    for struck in (damaged, damaged & random.happens(0.5)):
        weight *= ~(struck & _band(random, steps, random.choice([1, 2, 4, 14, 26])))
    # A band may be missing from most of a scene, or from all of it.
    weight *= ~(random.happens(0.03) & _band(random, steps, random.uniform(size / 2, 1.5 * size)))
    holes = random.happens(0.12) & (random.normal(size, size) > random.uniform(2.6, 3.4))
    radius = random.choice([0, 1, 2, 3], [0.4, 0.2, 0.2, 0.2])
    for ring in range(3):
        holes = torch.where(radius > ring, _grown(holes), holes)
    return weight * ~holes


def _inside_edges(scenes: BatchRandom, steps: Tensor) -> Tensor:
    """Draw the edges of cutouts, which all the bands of a scene share."""
    return ~(scenes.happens(0.1) & _band(scenes, steps, scenes.choice([2, 14, 26])))


def degrade(random: BatchRandom, clean: Tensor, scene_bands: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Turn blurred images of a `Batch`'s ``scene_bands`` into a coadd's ``(data, weight, whiteness)``."""
    steps = torch.arange(clean.shape[-1], device=clean.device)
    inside = _inside_edges(BatchRandom(random.rng, len(scene_bands), random.device), steps)
    weight = _weight(random, steps) * inside[scene_bands.argmax(0)]
    scatter, whiteness = _noise(random, len(steps))
    photons = 1 + clean.clamp(min=0) / 10 ** random.uniform(1.5, 3)
    data = clean + _sky_error(random, steps) + (photons / weight.where(weight > 0, 1)).sqrt() * scatter
    # Rough resampling, as in older viewer cutouts, leaves noise in proportion to the light.
    roughness = random.happens(0.08) * 10 ** random.uniform(-2.5, -1.5)
    data = data + roughness * clean * random.normal(*clean.shape[1:])
    # Only some cameras' weights count the sources' own photons.
    weight = torch.where(random.happens(0.25), weight / photons, weight)
    peak = clean.amax((1, 2), keepdim=True)
    ceiling = (peak * 10 ** random.uniform(-1, -0.1)).clamp(min=1000)
    ceiling = ceiling.where((peak > 1500) & random.happens(0.2), np.inf)
    # A cutout without invvar does not say what saturated.
    weight = weight * ~(random.happens(0.7) & _grown(data > ceiling))
    return data.minimum(ceiling) * (weight > 0), weight, whiteness
