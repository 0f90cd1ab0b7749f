"""Compare bands that are sharpened together with bands sharpened alone, on simulated griz sky."""

from functools import lru_cache

import numpy as np
import sep
from drawing import PIXEL, SEED
from running import main
from scipy import ndimage

from astro_fluxflow.arrays.pyramid import bin_pixels
from astro_fluxflow.simulation.mock import mock_coadd

SIDE, FIELDS = 512, 4
G, I, Z = 0, 2, 3  # noqa: E741
# In nanomaggies a survey pixel: the isophote that outlines a galaxy, and the least flux in a colour.
ISOPHOTE, FAINTEST = 0.008, 4e-4


@lru_cache(maxsize=FIELDS)
def field(number):
    return mock_coadd(SIDE, seed=SEED + number, bands="griz", enriched=True)


def g_minus_z(light, least):
    return -2.5 * np.log10(light[G].clip(least) / light[Z].clip(least))


def galaxy_errors(cube, truth, sources, scale):
    """Return each bright galaxy's relative pixel error, and the RMS error of its pixels' colours."""
    labels = ndimage.label(truth[I] > ISOPHOTE / scale**2)[0]
    own = labels[
        tuple(np.clip((sources[axis] + 0.5) * scale, 0, SIDE * scale - 1).astype(int) for axis in "yx")
    ]
    is_galaxy = sources["kind"] == "galaxy"
    chosen = np.setdiff1d(own[is_galaxy & (sources["flux_i"] > 1)], [0, *own[~is_galaxy]])

    def total(values):
        return ndimage.sum_labels(values, labels, chosen)

    pixel = [
        np.sqrt(total((ours - true) ** 2) / total(true**2)) for ours, true in zip(cube, truth, strict=True)
    ]
    colour = g_minus_z(cube, FAINTEST / scale**2) - g_minus_z(truth, FAINTEST / scale**2)
    return np.mean(pixel, axis=0), np.sqrt(total(truth[I] * colour**2) / total(truth[I]))


def fluxes(cube, sources, arcsec, scale):
    x, y = ((sources[axis] + 0.5) * scale - 0.5 for axis in "xy")
    return np.array([sep.sum_circle(band.astype(float), x, y, arcsec / PIXEL * scale)[0] for band in cube])


def figures(cube, hdus, scale):
    truth = bin_pixels(hdus["TRUTH"].data, 4 // scale)
    sources = hdus["SOURCES"].data
    sources = sources[
        (abs(sources["x"] - SIDE / 2) < SIDE / 2 - 16) & (abs(sources["y"] - SIDE / 2) < SIDE / 2 - 16)
    ]
    total = np.array([sources[f"flux_{band}"] for band in "griz"])
    stars = sources[(sources["kind"] == "star") & (total[I] > 0.5)]
    star_colour = np.subtract(*(g_minus_z(fluxes(each, stars, 0.3, scale), 1e-3) for each in (cube, truth)))
    lone = (total == 0).any(0) & (total.max(0) > 0.5) & (sources["kind"] != "trail")
    excess = fluxes(cube - truth, sources[lone], 0.5, scale) / total[:, lone].max(0)
    lit = total[:, lone] > 0
    galaxy, galaxy_colour = galaxy_errors(cube, truth, sources, scale)
    return {
        "galaxy pixels": galaxy,
        "galaxy colour": galaxy_colour,
        "star colour": abs(star_colour),
        "loss": -excess[lit],
        "leak": excess[~lit],
    }


def colours(run, scale):
    """Median errors: of galaxies' pixels and g - z, of stars' g - z, and of sources that some bands lack."""
    for separate in (True, False):
        found = []
        for hdus in map(field, range(FIELDS)):
            found.append(figures(run(hdus, psf=hdus["PSF"].data, separate=separate).data, hdus, scale))
        medians = {name: np.median(np.concatenate([each[name] for each in found])) for name in found[0]}
        yield {"bands": "alone" if separate else "together", **medians}


if __name__ == "__main__":
    main(__doc__, (colours,), {})
