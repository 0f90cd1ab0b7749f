"""Measure a model on what a sample of sky holds too seldom: all simulated, and none of it trained on."""

import galsim
import numpy as np
from drawing import (
    CUTOFFS,
    PIXEL,
    SEED,
    SEEING,
    SIGMA,
    flux_for,
    grid_of,
    half_light_radius,
    observe,
    psf_image,
    stamps,
    star_error,
    truth_of,
)
from running import main
from scipy import ndimage, signal

WRONG = {
    "right": SEEING,
    "5% narrow": SEEING.dilate(0.95),
    "5% wide": SEEING.dilate(1.05),
    "5% elongated": SEEING.shear(q=0.95, beta=30 * galsim.degrees),
}


def _distortion(stamp, offsets):
    light = stamp * np.exp(-0.5 * (abs(offsets) / 0.3) ** 2)
    around = offsets - (light * offsets).sum() / light.sum()
    return (light * around**2).sum() / (light * abs(around) ** 2).sum()


def _star_figures(ours, true, offsets, pixel):
    near = abs(offsets) < 1
    # A ring or a companion makes the light rise again along some ray from the peak.
    rays = np.exp(2j * np.pi * np.arange(48) / 48)[:, None] * np.arange(0.2, 1.8, 0.05) / pixel
    y, x = np.unravel_index(ours.argmax(), ours.shape)
    profiles = ndimage.map_coordinates(ours, [y + rays.imag, x + rays.real], order=1)
    return {
        "flux": ours[near].sum() / true[near].sum(),
        "radius": half_light_radius(ours, offsets) / half_light_radius(true, offsets),
        "ellipticity": abs(_distortion(ours, offsets) - _distortion(true, offsets)),
        "shift, mas": 1000 * abs((ours * offsets)[near].sum() / ours[near].sum()),
        "ring, %": 100 * (profiles - np.minimum.accumulate(profiles, axis=1)).max() / ours.max(),
    }


def stars(run, scale):
    """Stars: medians of flux and half-light radius over the target PSF's, and the worst ring or companion."""
    unit, places = grid_of([SEEING] * 25, 48)
    for name, given in WRONG.items():
        for snr in (10, 20, 50, 150, 1000, 10**4, 10**5):
            flux = snr * star_error()
            rows = [
                _star_figures(ours, truth_of(galsim.DeltaFunction(flux), offsets), offsets, PIXEL / scale)
                for ours, offsets in stamps(observe(run, flux * unit, given).data, places, scale)
            ]
            summary = {
                key: (max if "ring" in key else np.median)([row[key] for row in rows]) for key in rows[0]
            }
            yield {"given PSF": name, "S/N": snr, **summary}


def small(run, scale):
    """Small galaxies: median half-light radius over the truth's, and the share that is nearer a star's."""
    rng = np.random.default_rng(SEED)
    for radius in (0.15, 0.2, 0.3):
        shapes = [
            galsim.Sersic(rng.choice([0.7, 1, 1, 2]), half_light_radius=radius).shear(
                q=rng.uniform(0.4, 1), beta=rng.uniform(0, 180) * galsim.degrees
            )
            for _ in range(64)
        ]
        shapes = [each.withFlux(flux_for(1, each)) for each in shapes]
        unit, places = grid_of([galsim.Convolve(each, SEEING) for each in shapes], 40)
        for snr in (20, 30, 50, 150, 1000):
            seen = zip(shapes, stamps(observe(run, snr * unit).data, places, scale), strict=True)
            ours, true, star = np.transpose(
                [
                    [
                        half_light_radius(each, at)
                        for each in (stamp, truth_of(shape, at), truth_of(POINT, at))
                    ]
                    for shape, (stamp, at) in seen
                ]
            )
            collapsed = np.mean(ours < (true + star) / 2)
            yield {"radius": radius, "S/N": snr, "size": np.median(ours / true), "collapsed": collapsed}


def disc(run, scale):
    """A disc of 8" half-light radius: RMS error above 10 sigma a pixel, and the flux from 16" to 40"."""
    galaxy = galsim.Exponential(half_light_radius=8, flux=3000)
    clean = galsim.Convolve(galaxy, SEEING).drawImage(nx=384, ny=384, scale=PIXEL).array
    ((ours, offsets),) = stamps(observe(run, clean).data, np.array([[191.5, 191.5]]), scale, 45)
    true, outskirts = truth_of(galaxy, offsets), abs(abs(offsets) - 28) < 12
    error = (ours / true - 1)[true * scale**2 > 10 * SIGMA]
    yield {"RMS": np.sqrt(np.mean(error**2)), "outskirts": ours[outskirts].sum() / true[outskirts].sum()}


def crowds(run, scale):
    """Crowded stars: the flux over the truth's, in all and as the RMS error of 8" blocks."""
    rng, side, margin = np.random.default_rng(SEED), 384, 32
    for density in (100, 1000, 5000):
        count, points = round(density * (side * PIXEL / 60) ** 2), np.zeros((side, side))
        fluxes = 10 ** (0.4 * (np.minimum(rng.exponential(2, count), 8) - 1.5))
        np.add.at(points, tuple(rng.integers(margin, side - margin, (2, count))), fluxes)
        image = observe(run, signal.fftconvolve(points, psf_image().array, "same")).data
        # Both are smoothed, so that a star on the edge of a block counts alike in each.
        ours, true = (
            ndimage.gaussian_filter(each.reshape(side, zoom, side, zoom).sum((1, 3)), 3)
            for each, zoom in ((image, scale), (points, 1))
        )
        blocks = np.divide(
            *(each.reshape(12, 32, 12, 32).sum((1, 3))[1:-1, 1:-1] for each in (ours, true + 1e-9))
        )
        lit = true.reshape(12, 32, 12, 32).sum((1, 3))[1:-1, 1:-1] > 100 * 32 * SIGMA
        error = np.sqrt(np.mean((blocks[lit] - 1) ** 2))
        yield {"stars / arcmin2": density, "total": ours.sum() / true.sum(), "blocks": error}


def blank_sky(run, scale):
    """Pure noise, 20 square arcminutes: peaks with the flux of a 5 and a 3 sigma star within 0.5"."""
    for camera, cutoff in CUTOFFS.items():
        seeing = SEEING.dilate(1.5 if camera == "BASS" else 1)
        image = observe(run, np.zeros((1024, 1024)), seeing, cutoff).data
        offsets = np.arange(-2 * scale, 2 * scale + 1) * PIXEL / scale
        flux = signal.fftconvolve(image, 1.0 * (np.hypot(offsets, offsets[:, None]) < 0.5), "same")
        peaks = flux[flux == ndimage.maximum_filter(flux, 4 * scale + 1)] / star_error(seeing)
        yield {"noise": camera, "5 sigma": (peaks > 5).sum(), "3 sigma": (peaks > 3).sum()}


POINT = galsim.DeltaFunction()
FIGURES = {
    "stars": ("S/N", ["radius", "ellipticity", "flux"], "given PSF"),
    "small": ("S/N", ["size", "collapsed"], "radius"),
}

if __name__ == "__main__":
    main(__doc__, (stars, small, disc, crowds, blank_sky), FIGURES)
