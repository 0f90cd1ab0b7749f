"""Measure simulated blends: a star on a galaxy, the images of a lensed quasar, and stars in a crowd.

Run ``python benchmarks/blends.py SCALE [COADD]``. Needs the ``train`` extra. Stars are also added to a
real ``COADD`` of one band, if one is given.
"""

import sys

import galsim
import numpy as np
from astropy.io import fits
from drawing import PIXEL, SEED, SEEING, grid_of, noisy, psf_image
from scipy import spatial
from structure import FINE, spiral

import astro_fluxflow as aff

COUNT = 36


def prepared(scale, hdus, psf):
    """Return a function that measures the image, sharpened unless ``scale`` is 1, at (y, x) or everywhere."""
    coadd = aff.read_coadd(hdus)
    source, options = (
        (coadd, {"psf": psf}) if scale == 1 else (aff.superresolve(coadd, scale=scale, psf=psf), {})
    )

    def measure(places=None):
        positions = None if places is None else coadd.wcs.pixel_to_world(*places.T[::-1])
        table = aff.measure(source, positions=positions, apertures=[], **options)
        table["place"] = (np.transpose([table["y"].value, table["x"].value]) + 0.5) / scale - 0.5
        return table

    return measure


def flux_at(table, places, column="flux", within=1.5):
    """Return the flux of the row at each place, or zero if there is none."""
    distance, row = spatial.KDTree(table["place"]).query(places)
    return np.where(distance < within, np.asarray(table[column])[row], 0)


def steps(offsets):
    """Turn offsets x + iy in arcsec into (y, x) pixels."""
    return np.stack([offsets.imag, offsets.real], axis=-1) / PIXEL


def host(rng, number):
    radius = rng.uniform(0.8, 2.2)
    body = [galsim.Exponential(half_light_radius=radius), galsim.Sersic(3, radius), spiral(rng, radius)[0]][
        number % 3
    ]
    return (
        body.transform(1, 0, 0, rng.uniform(0.5, 1)).rotate(rng.uniform(0, 180) * galsim.degrees).withFlux(1)
    )


def star_on_galaxy(scale):
    print("A star on a disc, an elliptical or a spiral of 30 nanomaggies: the fraction within 15%")
    print(f"{'Star':>6}{'Offset':>8}{'At its position':>17}{'covered':>9}{'Detected':>10}{'Galaxy':>8}")
    for flux, distance in ((3, 0), (3, 0.5), (3, 1), (3, 1.5), (3, 2.5), (12, 1), (12, 2), (100, 2)):
        rng = np.random.default_rng(SEED)
        offsets = distance * np.exp(2j * np.pi * rng.random(COUNT))
        scenes = [
            galsim.Convolve(host(rng, number) * 30, SEEING, gsparams=FINE)
            + SEEING.shift(at.real, at.imag) * flux
            for number, at in enumerate(offsets)
        ]
        clean, places = grid_of(scenes, 72)
        measure = prepared(scale, noisy(clean), psf_image().array)
        stars = places + steps(offsets)
        found, forced = measure(), measure(stars)
        ratios = (
            forced["flux_point"].value / flux,
            flux_at(found, stars) / flux,
            flux_at(found, places, within=2.5) / 30,
        )
        given, star, galaxy = (np.mean(abs(ratio - 1) < 0.15) for ratio in ratios)
        covered = np.mean(abs(forced["flux_point"].value - flux) < forced["flux_point_err"].value)
        print(f"{flux:6}{distance:8}{given:17.0%}{covered:9.0%}{star:10.0%}{galaxy:8.0%}")


def quads(scale):
    print("Four images of 2 to 12 nanomaggies around a lens of 12: the median error of their fluxes")
    print(f"{'Einstein radius':>16}{'At their positions':>20}{'Detected':>10}{'Found':>7}{'Lens':>7}")
    for radius in (0.6, 0.8, 1.1, 1.5):
        rng = np.random.default_rng(SEED)
        angles = rng.random((COUNT, 1)) + np.arange(4) / 4 + rng.uniform(-0.04, 0.04, (COUNT, 4))
        offsets = radius * rng.uniform(0.85, 1.15, (COUNT, 4)) * np.exp(2j * np.pi * angles)
        flux = np.exp(rng.uniform(np.log(2), np.log(12), (COUNT, 4)))
        scenes = []
        for images, fluxes in zip(offsets, flux, strict=True):
            lens = galsim.Sersic(4, rng.uniform(0.5, 1.1), flux=12).shear(
                q=0.8, beta=rng.uniform(0, 180) * galsim.degrees
            )
            points = [SEEING.shift(at.real, at.imag) * each for at, each in zip(images, fluxes, strict=True)]
            scenes.append(galsim.Add(galsim.Convolve(lens, SEEING, gsparams=FINE), *points))
        # A field of nothing but compact quads would have them taken for its stars.
        clean, places = grid_of(scenes + [SEEING * 20] * 13, 64)
        places = places[:COUNT]
        measure = prepared(scale, noisy(clean), psf_image().array)
        images = (places[:, None] + steps(offsets)).reshape(-1, 2)
        table = measure()
        ratios = (
            np.array([measure(images)["flux_point"].value, flux_at(table, images, within=1)]) / flux.ravel()
        )
        given, found = np.median(abs(ratios - 1), axis=1)
        lens = np.mean(flux_at(table, places) > 0)
        print(f"{radius:16}{given:20.1%}{found:10.1%}{np.mean(ratios[1] > 0):7.0%}{lens:7.0%}")


def add_stars(image, places, fluxes, profile):
    canvas = galsim.Image(np.float64(image), scale=PIXEL, xmin=0, ymin=0)
    for (y, x), flux in zip(places, fluxes, strict=True):
        stamp = (profile * flux).drawImage(nx=63, ny=63, scale=PIXEL, center=(x, y), method="no_pixel")
        canvas[stamp.bounds & canvas.bounds] += stamp[stamp.bounds & canvas.bounds]
    return canvas.array.astype(np.float32)


def added_stars(scale, name, hdus, psf):
    """Add stars of three magnitudes on a grid, and report the median and scatter of their errors."""
    shape = np.array(hdus[0].data.shape)
    places = 24 * (np.indices(shape // 24 - 1).reshape(2, -1).T + 1) + np.random.default_rng(SEED).random(2)
    mags = 21 + np.arange(len(places)) % 3
    flux = 10 ** (0.4 * (22.5 - mags))
    hdus[0].data = add_stars(
        hdus[0].data, places, flux, galsim.InterpolatedImage(galsim.Image(psf, scale=PIXEL))
    )
    measure = prepared(scale, hdus, psf)
    detected, forced = flux_at(measure(), places), measure(places)["flux_point"].value
    for mag in np.unique(mags):
        line = f"{name:>10}{mag:5}{np.mean(detected[mags == mag] > 0):7.0%}"
        for values in (detected[(mags == mag) & (detected > 0)], forced[mags == mag].clip(1e-3)):
            low, middle, high = np.quantile(22.5 - 2.5 * np.log10(values) - mag, [0.1587, 0.5, 0.8413])
            line += f"{middle:+12.3f} ± {(high - low) / 2:.3f}"
        print(line)


def crowds(scale, real=None):
    print("Added stars: the median error of their magnitudes, and its scatter")
    print(f"{'Found':>22}{'Detected':>20}{'At positions':>20}")
    psf, side = psf_image().array, 384
    for density in (300, 1000):
        rng = np.random.default_rng(SEED)
        count = round(density * (side * PIXEL / 60) ** 2)
        # The counts rise by 0.2 dex a magnitude, from 17 to 24.
        mags = 24 + np.log10(rng.uniform(10**-1.4, 1, count)) / 0.2
        profile = galsim.InterpolatedImage(psf_image())
        clean = add_stars(
            np.zeros((side, side)), rng.uniform(0, side, (count, 2)), 10 ** (0.4 * (22.5 - mags)), profile
        )
        added_stars(scale, f"{density}/sq'", noisy(clean), psf)
    if real:
        stamp = aff.superresolve(real).band_results[0].psf.stamps[0]
        with fits.open(real) as hdus:
            added_stars(scale, "real", hdus, stamp)


if __name__ == "__main__":
    star_on_galaxy(int(sys.argv[1]))
    quads(int(sys.argv[1]))
    crowds(int(sys.argv[1]), *sys.argv[2:])
