"""Measure how often simulated close pairs and lensed arcs are recovered, and how often they are invented."""

import galsim
import numpy as np
from drawing import SEED, SEEING, SIGMA, flux_for, grid_of, observe, psf_image, stamps, star_error
from running import main
from scipy import ndimage

from astro_fluxflow.arrays.pyramid import bin_pixels
from astro_fluxflow.evaluation.artificial import ARC_WIDTH, arc_knots
from astro_fluxflow.evaluation.features import ANGLES, PAIR_REACH, RIDGE_REACH, ridges, shows_arc, shows_pair
from astro_fluxflow.optics.psf import standardise
from astro_fluxflow.simulation.galaxies import galaxy
from astro_fluxflow.simulation.mock import blurred
from astro_fluxflow.simulation.scene_file import BANDS


def pairs(run, scale):
    """Equal stars, each of this S/N: the fraction with a peak at both, or at separation 0 split."""
    turns = np.exp(2j * np.pi * np.random.default_rng(SEED).random(49))
    for separation in (0, 0.35, 0.5, 0.65, 0.8, 1.0, 1.3):
        ends = separation / 2 * turns
        unit, places = grid_of(
            [SEEING.shift(z.real, z.imag) + SEEING.shift(-z.real, -z.imag) for z in ends], 40
        )
        for snr in (10, 20, 50, 150, 1000):
            image = observe(run, snr * star_error() * unit).data
            both = zip(stamps(image, places, scale, PAIR_REACH), ends, strict=True)
            found = [shows_pair(*stamp, end) for stamp, end in both]
            yield {"separation": separation, "S/N": snr, "pairs found": np.mean(found)}


def _arc(middle):
    """Make the arc that ``inject`` adds."""
    knots = zip(*arc_knots(middle), strict=True)
    return galsim.Add([galsim.Gaussian(fwhm=ARC_WIDTH, flux=flux).shift(z.real, z.imag) for z, flux in knots])


def _arcs_found(image, places, scale, middles):
    both = zip(stamps(image, places, scale, RIDGE_REACH), middles, strict=True)
    return np.mean([shows_arc(*stamp, SIGMA, middle) for stamp, middle in both])


def arcs(run, scale):
    """Arcs around an elliptical of magnitude 20: the fraction seen as a ridge, and so in the input."""
    rng = np.random.default_rng(SEED)
    turns = np.exp(1j * rng.choice(ANGLES, 36))
    elliptical = galsim.Sersic(4, half_light_radius=0.7, flux=10, trunc=6)
    lenses = [
        elliptical.shear(q=rng.uniform(0.6, 1), beta=rng.random() * galsim.radians * np.pi) for _ in turns
    ]
    behind, places = grid_of([galsim.Convolve(each, SEEING) for each in lenses], 48)
    # With no stars beside them, lenses that are all of one size would be taken for the PSF.
    behind += grid_of(len(lenses) * [SEEING.withFlux(10).shift(5, 5)], 48)[0]
    for radius in (0.8, 1.1, 1.5, 2.2):
        middles = radius * turns
        unit, _ = grid_of([galsim.Convolve(_arc(middle), SEEING) for middle in middles], 48)
        for snr in (10, 20, 50, 150):
            result = observe(run, behind + flux_for(snr, _arc(radius)) * unit)
            plain = ndimage.gaussian_filter(result.coadd.data, 1)
            yield {
                "Einstein radius": radius,
                "S/N": snr,
                "arcs found": _arcs_found(result.data, places, scale, middles),
                "in the input": _arcs_found(plain, places, 1, middles),
            }


def false_arcs(run, scale):
    """Galaxies with arms, rings and companions: ridges in the output, and those that the truth lacks."""
    rng, side, spacing = np.random.default_rng(SEED), 12, 48
    for magnitude in (18.5, 20, 21.5):
        truth = np.zeros(2 * [4 * spacing * (side + 4)], np.float32)
        places = spacing * (np.indices((side, side)).reshape(2, -1).T + 2.5) - 0.375
        for y, x in (4 * places + 1.5).astype(int):
            members = [(magnitude, 0, 0), (magnitude + rng.uniform(0, 2.5), *rng.integers(-30, 31, 2))]
            for own, dy, dx in members[: 1 + (rng.random() < 0.25)]:
                stamp = galaxy(rng, own, rng.uniform(-0.5, 0.5, 2))[BANDS.index("i")]
                half = len(stamp) // 2
                window = np.s_[y + dy - half : y + dy + half, x + dx - half : x + dx + half]
                truth[window] += stamp * 10 ** (0.4 * (22.5 - own))
        image = observe(run, blurred(truth, standardise(psf_image().array))).data
        both = zip(
            *(stamps(each, places, scale, RIDGE_REACH) for each in (image, bin_pixels(truth, 4 // scale))),
            strict=True,
        )
        found = [(ridges(*ours, SIGMA), ridges(*true, SIGMA, 1.05, 0.1)) for ours, true in both]
        invented = sum(
            ours.any() and not (ours & ndimage.maximum_filter(true, (9, 13))).any() for ours, true in found
        )
        seen = sum(ours.any() for ours, _ in found)
        yield {"magnitude": magnitude, "galaxies": len(places), "with a ridge": seen, "false": invented}


FIGURES = {
    "pairs": ("separation", ["pairs found"], "S/N"),
    "arcs": ("Einstein radius", ["arcs found", "in the input"], "S/N"),
}

if __name__ == "__main__":
    main(__doc__, (pairs, arcs, false_arcs), FIGURES)
