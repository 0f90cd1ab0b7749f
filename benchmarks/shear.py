"""Measure the shear bias of the catalogue's ellipticities, beside HSM's re-Gaussianisation of the input.

Run ``python benchmarks/shear.py SCALE``. Needs the ``train`` extra. Each simulated galaxy is drawn
at two orientations and two opposite shears, with the same noise for both shears. The PSF has
``g1 = 0.018``. The estimate is ``<e> / (2 - <e^2>)``, with the noise-free ``<e^2>``.
"""

import sys
from functools import partial

import galsim
import numpy as np
from catalogue import catalogue, random_galaxy
from drawing import PIXEL, SEED, SEEING, grid_of, noisy, psf_image, star_error
from scipy import spatial

SHEAR, COUNT, SPACING = 0.05, 900, 36


def regauss(image, places):
    whole, shapes = galsim.Image(np.float64(image), scale=PIXEL, xmin=0, ymin=0), []
    for y, x in places.astype(int):
        stamp = whole[galsim.BoundsI(x - 15, x + 16, y - 15, y + 16)]
        found = galsim.hsm.EstimateShear(stamp, psf_image(), strict=False)
        shapes.append(
            found.corrected_e1 if found.correction_status == 0 and abs(found.corrected_e1) < 2 else np.nan
        )
    return shapes


def measure(run, galaxies, flux, shear):
    profiles = [galsim.Convolve(each.shear(g1=shear), SEEING) * flux for each in galaxies]
    clean, places = grid_of(profiles, SPACING)
    hdus = noisy(clean)
    table = run(hdus, psf=psf_image().array)
    distance, row = spatial.KDTree(table["place"]).query(places)
    ours = np.where(distance < 3, table["e1"][row], np.nan)
    return ours, regauss(hdus[0].data, places), table["snr_observed"][row]


def main(run):
    print(f"{'S/N':>5}{'m':>18}{'c':>20}{'m, HSM':>18}{'c, HSM':>20}")
    for brightness in (15, 40, 150):
        rng, galaxies, squares = np.random.default_rng(SEED), [], []
        for _ in range(COUNT // 2):
            galaxy = random_galaxy(rng, 30, [1])
            galaxies += [galaxy, galaxy.rotate(90 * galsim.degrees)]
            squares.append(galsim.JacobianWCS(*galaxy.jac.ravel()).getDecomposition()[1].e ** 2)
        plus, minus = (
            np.array(measure(run, galaxies, brightness * star_error(), g)) for g in (SHEAR, -SHEAR)
        )
        line, response = f"{np.median(plus[2]):5.0f}", 2 - np.mean(squares)
        for method in (0, 1):
            up, down = (each[method].reshape(-1, 2).mean(axis=1) / response for each in (plus, minus))
            for values, digits in (((up - down) / (2 * SHEAR) - 1, 3), ((up + down) / 2, 4)):
                values = values[np.isfinite(values)]
                line += f"{values.mean():+10.{digits}f} ± {values.std() / len(values) ** 0.5:.{digits}f}"
        print(line)


if __name__ == "__main__":
    main(partial(catalogue, int(sys.argv[1])))
