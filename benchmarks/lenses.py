"""Measure how often simulated close pairs and lensed arcs are recovered, and how often they are invented."""

import galsim
import numpy as np
from drawing import PIXEL, SEED, SEEING, SIGMA, flux_for, grid_of, observe, psf_image, stamps, star_error
from running import main
from scipy import ndimage

from astro_fluxflow.arrays.pyramid import bin_pixels
from astro_fluxflow.optics.psf import standardise
from astro_fluxflow.simulation.galaxies import galaxy
from astro_fluxflow.simulation.mock import blurred
from astro_fluxflow.simulation.scene_file import BANDS

RADII = np.arange(0.3, 3.2, 0.05)
ANGLES = 2 * np.pi * np.arange(72) / 72


def _peaks(stamp, offsets):
    """Return the peaks with a quarter of the height of the highest."""
    tops = (stamp == ndimage.maximum_filter(stamp, 3)) & (stamp > stamp.max() / 4)
    return offsets[tops]


def pairs(run, scale):
    """Equal stars, each of this S/N: the share with a peak at both, or at separation 0 the share split."""
    turns = np.exp(2j * np.pi * np.random.default_rng(SEED).random(49))
    for separation in (0, 0.35, 0.5, 0.65, 0.8, 1.0, 1.3):
        ends = separation / 2 * turns
        unit, places = grid_of(
            [SEEING.shift(z.real, z.imag) + SEEING.shift(-z.real, -z.imag) for z in ends], 40
        )
        for snr in (10, 20, 50, 150, 1000):
            image = observe(run, snr * star_error() * unit).data
            found = [
                len(peaks := _peaks(*stamp)) == 2
                and (
                    not separation
                    or all(abs(peaks - z).min() < max(0.15, separation / 4) for z in (end, -end))
                )
                for end, stamp in zip(ends, stamps(image, places, scale, 1.5), strict=True)
            ]
            yield {"separation": separation, "S/N": snr, "pairs found": np.mean(found)}


def ridges(stamp, offsets, contrast=1.3, floor=0.3):
    """Map, by angle and radius, the ridges that run along at least 40 degrees and 1" of a circle.

    A ridge is ``contrast`` times as bright as the valley inside it, and ``floor`` sigma a survey pixel more.
    """
    pixel = abs(offsets[0, 1] - offsets[0, 0])
    at = (np.exp(1j * ANGLES)[:, None] * RADII - offsets[0, 0]) / pixel
    polar = ndimage.map_coordinates(stamp, [at.imag, at.real], order=1) * (PIXEL / pixel) ** 2
    valley = np.minimum.accumulate(polar, axis=1)
    crest = polar == ndimage.maximum_filter1d(polar, 5)
    ridge = ndimage.maximum_filter1d(
        crest & (polar > np.maximum(contrast * valley, valley + floor * SIGMA)), 5
    )
    lengths = np.ceil(np.maximum(np.radians(40), 1 / RADII) / ANGLES[1]).astype(int)
    return np.transpose(
        [
            ndimage.minimum_filter1d(each, length, mode="wrap")
            for each, length in zip(ridge.T, lengths, strict=True)
        ]
    )


def _arc(radius, middle):
    """Make a quarter circle 0.25" wide, which fades towards its ends."""
    steps = np.linspace(-1, 1, 15)
    places = radius * np.exp(1j * (middle + steps * np.pi / 4))
    knots = zip(places, 1 - 0.6 * steps**2, strict=True)
    return galsim.Add([galsim.Gaussian(fwhm=0.25, flux=flux).shift(z.real, z.imag) for z, flux in knots])


def arcs(run, scale):
    """Arcs around an elliptical of magnitude 20: the share seen as a ridge, and so in the input."""
    rng = np.random.default_rng(SEED)
    middles = rng.integers(len(ANGLES), size=36)
    elliptical = galsim.Sersic(4, half_light_radius=0.7, flux=10, trunc=6)
    lenses = [
        elliptical.shear(q=rng.uniform(0.6, 1), beta=rng.random() * galsim.radians * np.pi) for _ in middles
    ]
    behind, places = grid_of([galsim.Convolve(each, SEEING) for each in lenses], 48)
    for radius in (0.8, 1.1, 1.5, 2.2):
        unit, _ = grid_of(
            [galsim.Convolve(_arc(radius, ANGLES[at]).withFlux(1), SEEING) for at in middles], 48
        )
        for snr in (10, 20, 50, 150):
            result = observe(run, behind + flux_for(snr, _arc(radius, 0)) * unit)
            plain = ndimage.gaussian_filter(np.asarray(result.coadd.planes[0].data), 1)
            ours, before = (
                np.mean(
                    [
                        np.roll(ridges(*stamp), 4 - at, 0)[:9, abs(RADII - radius) < 0.3].any()
                        for at, stamp in zip(middles, stamps(image, places, zoom, 3.5), strict=True)
                    ]
                )
                for image, zoom in ((result.data, scale), (plain, 1))
            )
            yield {"Einstein radius": radius, "S/N": snr, "arcs found": ours, "in the input": before}


def false_arcs(run, scale):
    """Galaxies with arms, rings and companions: ridges in the output, and those that the truth lacks."""
    rng, side, spacing = np.random.default_rng(SEED), 12, 48
    for magnitude in (18.5, 20, 21.5):
        truth = np.zeros(2 * [4 * spacing * (side + 4)], np.float32)
        places = spacing * (np.indices((side, side)).reshape(2, -1).T + 2.5) - 0.375
        for y, x in (4 * places + 1.5).astype(int):
            members = [(magnitude, 0, 0), (magnitude + rng.uniform(0, 2.5), *rng.integers(-30, 31, 2))]
            for own, dy, dx in members[: 1 + (rng.random() < 0.25)]:
                stamp = galaxy(rng, own, np.zeros(2))[BANDS.index("i")]
                half = len(stamp) // 2
                window = np.s_[y + dy - half : y + dy + half, x + dx - half : x + dx + half]
                truth[window] += stamp * 10 ** (0.4 * (22.5 - own))
        image = observe(run, blurred(truth, standardise(psf_image().array))).data
        both = zip(
            *(stamps(each, places, scale, 3.5) for each in (image, bin_pixels(truth, 4 // scale))),
            strict=True,
        )
        found = [(ridges(*ours), ridges(*true, 1.05, 0.1)) for ours, true in both]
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
