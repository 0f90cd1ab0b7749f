"""The noise, sky errors and missing data of real coadds, for a whole batch and in units of the noise."""

import numpy as np
import torch
from torch import Tensor

from ..simulation.noise import correlate
from .random_numbers import BatchRandom

# The cutoffs of white noise, of DECam's and of BASS's, and how often each is drawn.
_CUTOFFS = np.array([(1.0, 2.0), (0.38, 0.6), (0.22, 0.38)])
_CAMERA_SHARES = (0.15, 0.6, 0.25)


def _noise(chance: BatchRandom, size: int) -> tuple[Tensor, Tensor]:
    rng = chance.rng
    count = chance.count
    cutoff = rng.uniform(*rng.choice(_CUTOFFS, count, p=_CAMERA_SHARES).T)
    noise, whiteness = correlate(chance.normal(size, size), cutoff, rng.uniform(4, 14, count))
    return noise, chance.each(whiteness)


def _sky_error(chance: BatchRandom, steps: Tensor) -> Tensor:
    """Draw what is left of the sky after its subtraction: an offset of either sign, a swell and a step."""
    down, across = (
        0.5 * chance.normal(1, 1) * torch.cos(2 * np.pi * (axis / len(steps) + chance.uniform(0, 1)))
        for axis in (steps[:, None], steps)
    )
    smooth = chance.choice([0.04, 0.15, 0.7], [0.66, 0.26, 0.08]) * (chance.normal(1, 1) + down + across)
    stepped = chance.happens(0.05) & _band(chance, steps, chance.uniform(16, len(steps) / 2))
    return smooth + stepped * 0.5 * chance.normal(1, 1)


def _band(chance: BatchRandom, steps: Tensor, width: Tensor) -> Tensor:
    down, across = chance.rng.choice(
        [(0, 1), (1, 0), (1, 1), (-1, 1)], chance.count, p=[0.4, 0.4, 0.1, 0.1]
    ).T
    along = chance.each(down) * steps[:, None] + chance.each(across) * steps + chance.uniform(0, len(steps))
    return along % len(steps) < width


def _grown(mask: Tensor) -> Tensor:
    return mask | mask.roll(1, -1) | mask.roll(-1, -1) | mask.roll(1, -2) | mask.roll(-1, -2)


def _weight(chance: BatchRandom, steps: Tensor) -> Tensor:
    """Draw relative weight maps with depth steps, edges, bad columns and small holes."""
    size = len(steps)
    damaged = chance.happens(0.14)
    step = chance.happens(0.15) & _band(chance, steps, chance.uniform(4, size / 2))
    weight = torch.where(step, 10 ** chance.uniform(-0.8, 0.5), 1)
    for struck in (damaged, damaged & chance.happens(0.5)):
        weight *= ~(struck & _band(chance, steps, chance.choice([1, 2, 4, 14, 26])))
    # A band may be missing from most of a scene, or from all of it.
    weight *= ~(chance.happens(0.03) & _band(chance, steps, chance.uniform(size / 2, 1.5 * size)))
    holes = chance.happens(0.12) & (chance.normal(size, size) > chance.uniform(2.6, 3.4))
    radius = chance.choice([0, 1, 2, 3], [0.4, 0.2, 0.2, 0.2])
    for ring in range(3):
        holes = torch.where(radius > ring, _grown(holes), holes)
    return weight * ~holes


def _inside_edges(scenes: BatchRandom, steps: Tensor) -> Tensor:
    """Draw the edges of cutouts, which all the bands of a scene share."""
    return ~(scenes.happens(0.1) & _band(scenes, steps, scenes.choice([2, 14, 26])))


def degrade(chance: BatchRandom, clean: Tensor, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Turn blurred images, with the ``members`` of `Batch`, into a coadd's ``(data, weight, grain)``."""
    steps = torch.arange(clean.shape[-1], device=clean.device)
    inside = _inside_edges(BatchRandom(chance.rng, len(members), chance.device), steps)
    weight = _weight(chance, steps) * inside[members.argmax(0)]
    scatter, whiteness = _noise(chance, len(steps))
    photons = 1 + clean.clamp(min=0) / 10 ** chance.uniform(1.5, 3)
    data = clean + _sky_error(chance, steps) + (photons / weight.where(weight > 0, 1)).sqrt() * scatter
    # Rough resampling, as in older viewer cutouts, leaves noise in proportion to the light.
    roughness = chance.happens(0.08) * 10 ** chance.uniform(-2.5, -1.5)
    data = data + roughness * clean * chance.normal(*clean.shape[1:])
    # Only some cameras' weights count the sources' own photons.
    weight = torch.where(chance.happens(0.25), weight / photons, weight)
    peak = clean.amax((1, 2), keepdim=True)
    ceiling = (peak * 10 ** chance.uniform(-1, -0.1)).clamp(min=1000)
    ceiling = ceiling.where((peak > 1500) & chance.happens(0.2), np.inf)
    # A cutout without invvar does not say what saturated.
    weight = weight * ~(chance.happens(0.7) & _grown(data > ceiling))
    return data.minimum(ceiling) * (weight > 0), weight, whiteness
