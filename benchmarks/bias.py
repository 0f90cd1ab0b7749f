"""Measure the catalogue's bias and scatter on simulated galaxies, by seeing, depth and camera."""

from functools import cache

import galsim
import numpy as np
from drawing import CUTOFFS, PIXEL, SEED, SEEING, SIGMA, TARGET, flux_for, grid_of, observe, psf_image
from running import main
from scipy import spatial

import astro_fluxflow as aff
from astro_fluxflow.optics.psf import fwhm
from astro_fluxflow.simulation import cosmos

CONDITIONS = [
    *(("DECam", width, SIGMA) for width in (0.6, 1.0, 1.4, 1.9)),
    *(("DECam", 1.0, sigma) for sigma in (0.001, 0.02)),
    *(("BASS", width, SIGMA) for width in (1.3, 1.9)),
]
BINS = (7, 15, 40, 100, 300)


@cache
def galaxies(width, sigma):
    """Draw 400 Sersic galaxies, each as large as COSMOS galaxies of its magnitude are."""
    rng, rows, profiles = np.random.default_rng(SEED), [], []
    seeing = SEEING.dilate(width / fwhm(psf_image().array) / PIXEL)
    for snr in np.exp(rng.uniform(*np.log([BINS[0], BINS[-1]]), 400)):
        rough = 22.5 - 2.5 * np.log10(1.5 * snr * sigma * 8 * width)
        radius = np.interp(rough, cosmos.MAGNITUDES, cosmos.RADII) * rng.lognormal(0, 0.35)
        shape = galsim.Sersic(rng.choice([0.7, 1, 1, 2, 3]), half_light_radius=min(radius, 1.5))
        shape = shape.shear(q=rng.uniform(0.3, 0.95), beta=rng.uniform(0, 180) * galsim.degrees)
        flux = flux_for(snr, shape, seeing) * sigma / SIGMA
        true = galsim.Convolve(shape, TARGET).drawImage(nx=96, ny=96, scale=PIXEL / 2).FindAdaptiveMom()
        rows.append(
            (snr, flux, true.moments_sigma * PIXEL / 2, true.observed_shape.e1, true.observed_shape.e2)
        )
        profiles.append(galsim.Convolve(shape * flux, seeing))
    return seeing, *grid_of(profiles, 48), np.rec.fromrecords(rows, names="snr,flux,size,e1,e2")


def measured(run, camera, width, sigma):
    """Yield the typical S/N, the catalogue's rows and their truths, in each bin."""
    seeing, clean, places, true = galaxies(width, sigma)
    result = observe(run, clean, seeing, CUTOFFS[camera], sigma=sigma)
    table = aff.measure(result, apertures=[])
    found = (np.transpose([table["y"].value, table["x"].value]) + 0.5) / result.scale - 0.5
    distance, row = spatial.KDTree(found).query(places)
    table = table[row]
    for index in range(1, len(BINS)):
        chosen = (np.digitize(true.snr, BINS) == index) & np.isfinite(table["e1"]) & (distance < 3)
        ours = {name: np.asarray(column)[chosen] for name, column in table.columns.items()}
        yield round(np.sqrt(BINS[index - 1] * BINS[index])), ours, true[chosen]


def axis_ratio(rows):
    distortion = np.hypot(rows["e1"], rows["e2"])
    return np.sqrt((1 - distortion) / (1 + distortion))


def bias(run, scale):
    """Galaxies: the median and the scatter of flux and size, as fractions, and of the axis ratio."""
    for camera, width, sigma in CONDITIONS:
        for snr, ours, true in measured(run, camera, width, sigma):
            row = {"observed by": f'{camera} {width}", noise {sigma}', "S/N": snr}
            errors = {name: ours[name] / true[name] - 1 for name in ("flux", "size")}
            for name, error in (errors | {"ratio": axis_ratio(ours) - axis_ratio(true)}).items():
                low, middle, high = np.quantile(error, [0.1587, 0.5, 0.8413])
                row |= {f"{name} bias": middle, f"{name} scatter": (high - low) / 2}
            yield row


FIGURES = {
    "bias": (
        "S/N",
        [f"{name} {kind}" for kind in ("bias", "scatter") for name in ("flux", "size", "ratio")],
        "observed by",
    )
}

if __name__ == "__main__":
    main(__doc__, (bias,), FIGURES)
