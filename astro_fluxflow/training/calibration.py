"""What FluxFlow's Appendix D measures on the training pairs: the clipping limits and the Gaussian's width."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from ..arrays.pyramid import bin_pixels
from ..arrays.types import Image
from ..optics.operator import FineOperator, gaussian_transfer
from .batches import Batches

log = logging.getLogger(__name__)

_MOST_FITTED = 256


def _pairs(batches: Batches) -> Iterator[tuple[Image, Image]]:
    """Yield each observed image and its truth in nanomaggies, NaN where unknown."""
    for batch in batches.each():
        layers = (batch.observation.data, batch.observation.weight), (batch.truth, batch.truth_weight)
        observed, truth = (
            (image * batch.depth).where(weight > 0, np.nan)[0].cpu().numpy() for image, weight in layers
        )
        yield observed, truth


def clipping_limits(batches: Batches, fractions: Sequence[float]) -> list[list[float]]:
    """Return the levels that ``fractions`` of all observed and of all true pixels lie beyond, at each end."""
    tails = [np.zeros(0, np.float32)] * 2
    counts = [0, 0]
    for pair in _pairs(batches):
        for index, image in enumerate(pair):
            values = image[np.isfinite(image)]
            keep = int(fractions[index] * image.size * len(batches)) + 1
            counts[index] += len(values)
            both = np.concatenate([tails[index], values])
            if len(both) > 3 * keep:
                both = np.partition(both, [keep, -keep])
                both = np.concatenate([both[:keep], both[-keep:]])
            tails[index] = both
    ranks = np.multiply(fractions, counts).astype(int)
    return [np.sort(each)[[rank, -1 - rank]].tolist() for each, rank in zip(tails, ranks, strict=True)]


def fit_gaussian(batches: Batches) -> float:
    """Return the sigma, in fine pixels, of the blur that turns the truths into the observed images best."""
    from scipy import optimize

    pairs = [pair for pair, _ in zip(_pairs(batches), range(_MOST_FITTED), strict=False)]
    observed, truth = map(np.array, zip(*pairs, strict=True))
    scale = truth.shape[-1] // observed.shape[-1]
    valid = np.isfinite(observed + bin_pixels(truth, scale))
    brightness = np.nan_to_num(truth) * scale**2

    def error(sigma: float) -> float:
        model = FineOperator(gaussian_transfer(sigma, truth.shape[-2:]), scale).forward(brightness)
        return float(np.mean((model - observed)[valid] ** 2, dtype=float))

    best = optimize.minimize_scalar(error, bounds=(0.3, 10), options={"xatol": 0.005}).x
    log.info("the Gaussian that fits the pairs has a sigma of %.2f output pixels", best)
    return round(float(best), 2)
