"""Measure the bias of the catalogue's shear, beside HSM's re-Gaussianisation of the input.

Run ``python benchmarks/shear.py SCALE [KIND...]``. Needs the ``train`` extra. Each simulated galaxy is
drawn at two orientations, under two opposite shears, and with a noise and its negative. The PSF has
``g1 = 0.05``. The measured shear is (1 + m) times the true one, plus c. The estimator's constants
were set on ``disc`` and ``elliptical``, and not on ``spiral``.
"""

import sys
from functools import partial

import galsim
import numpy as np
from catalogue import catalogue
from drawing import PIXEL, SEED, SEEING, SIGMA, grid_of, noisy, psf_image
from scipy import spatial
from structure import FINE, sersic, spiral

SHEAR, COUNT, SHAPES, SPACING = 0.05, 784, 49, 36
ELLIPTICAL_SEEING = SEEING.shear(g1=0.03)
KINDS = {
    "disc": partial(sersic, indices=[1]),
    "elliptical": partial(sersic, indices=[2.5, 4]),
    "spiral": spiral,
}


def draw(kind, shear):
    """Return a noise-free image of galaxies of S/N 1, their (y, x), and their mean squared distortion."""
    rng, profiles, ratios = np.random.default_rng(SEED), [], []
    for _ in range(SHAPES):
        body = KINDS[kind](rng, np.clip(0.5 * rng.lognormal(0, 0.35), 0.25, 1))[0]
        ratios.append(rng.uniform(0.35, 1))
        body = body.shear(q=ratios[-1], beta=rng.uniform(0, 180) * galsim.degrees)
        for angle in (0, 90):
            seen = galsim.Convolve(
                body.rotate(angle * galsim.degrees).shear(g1=shear), ELLIPTICAL_SEEING, gsparams=FINE
            )
            stamp = seen.drawImage(nx=64, ny=64, scale=PIXEL / 1.5, method="no_pixel")
            profiles.append(galsim.InterpolatedImage(stamp))
            # Both shears must give a galaxy the same flux, so its S/N is that without shear.
            unsheared = galsim.Convolve(body, ELLIPTICAL_SEEING, gsparams=FINE).drawImage(
                nx=48, ny=48, scale=PIXEL
            )
            profiles[-1] *= SIGMA / np.linalg.norm(unsheared.array)
    squares = np.square(ratios)
    return *grid_of(profiles * (COUNT // len(profiles)), SPACING), np.mean(
        ((1 - squares) / (1 + squares)) ** 2
    )


def regauss(image, places, mean_square):
    """Return each galaxy's weighted shear by HSM, and its weight."""
    whole, psf, found = (
        galsim.Image(np.float64(image), scale=PIXEL, xmin=0, ymin=0),
        psf_image(ELLIPTICAL_SEEING),
        [],
    )
    for y, x in places.astype(int):
        shape = galsim.hsm.EstimateShear(
            whole[galsim.BoundsI(x - 15, x + 16, y - 15, y + 16)], psf, strict=False
        )
        usable = shape.correction_status == 0 and abs(shape.corrected_e1) < 2
        found.append((usable * shape.corrected_e1 / (2 - mean_square), usable))
    return np.transpose(found)


def measure(run, clean, places, mean_square):
    """Return (method, weighted shear or weight, galaxy), summed over the two signs of the noise."""
    sums = np.zeros((2, 2, len(places)))
    for sign in (1, -1):
        hdus = noisy(clean, sigma=sign * SIGMA)
        table = run(hdus, psf=psf_image(ELLIPTICAL_SEEING).array)
        distance, row = spatial.KDTree(table["place"]).query(places)
        weight = np.asarray(table["shear_weight"])[row] * (distance < 4)
        sums[0] += np.nan_to_num(table["shear1"][row]) * weight, weight
        sums[1] += regauss(hdus[0].data, places, mean_square)
    return sums


def biases(plus, minus):
    """Return m and c of each method, with their errors from resampling the pairs of galaxies."""
    pairs = np.array([plus, minus]).reshape(2, 2, 2, -1, 2).sum(axis=-1)
    draws = np.random.default_rng(SEED).poisson(1, (pairs.shape[-1], 200))
    totals = pairs @ np.column_stack([np.ones(len(draws)), draws])
    up, down = totals[:, :, 0] / totals[:, :, 1]
    values = np.stack([(up - down) / (2 * SHEAR) - 1, (up + down) / 2], axis=1).reshape(4, -1)
    return zip(values[:, 0], values[:, 1:].std(axis=1), strict=True)


def main(run, kinds):
    print(f"{'':11}{'S/N':>4}{'m':>18}{'c':>18}{'m, HSM':>18}{'c, HSM':>18}")
    for kind in kinds:
        drawn = [draw(kind, shear) for shear in (SHEAR, -SHEAR)]
        for snr in (10, 20, 100):
            found = biases(*(measure(run, snr * clean, *truth) for clean, *truth in drawn))
            print(f"{kind:11}{snr:4}" + "".join(f"{value:+9.4f} ± {error:.4f}" for value, error in found))


if __name__ == "__main__":
    main(partial(catalogue, int(sys.argv[1])), sys.argv[2:] or KINDS)
