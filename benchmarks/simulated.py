"""Measure a model on simulated sky that it was not trained on.

Run ``python benchmarks/simulated.py SCALE [MODEL.onnx]``. Needs the ``train`` extra.
"""

import sys
from functools import partial

import galsim
import numpy as np
from drawing import CUTOFFS, PIXEL, SEED, SEEING, SIGMA, grid_of, observe, star_error
from scipy import ndimage

import astro_fluxflow as aff
from astro_fluxflow.optics import psf
from astro_fluxflow.optics.pyramid import bin_pixels
from astro_fluxflow.training.mock import mock_coadd

TARGET = galsim.Add([galsim.Gaussian(sigma=sigma, flux=part) for part, sigma in psf.ACS_F814W])


def fields(run, scale):
    print("Fields, with the PSF fitted to their stars: RMS error over that of cubic interpolation")
    for fwhm, camera in ((0.8, "DECam"), (1.2, "DECam"), (1.7, "BASS")):
        hdus = mock_coadd(640, seed=SEED, fwhm=fwhm, cutoff=CUTOFFS[camera])
        truth = bin_pixels(hdus["TRUTH"].data, 4 // scale)
        plain = ndimage.zoom(hdus[0].data, scale, grid_mode=True, mode="reflect") / scale**2
        result = run(hdus)
        ratio = np.std(result.data - truth) / np.std(plain - truth)
        band, true_width = result.band_records[0], psf.fwhm(hdus["PSF"].data) * PIXEL
        print(f'  {camera} {true_width:.3f}" (fitted {band.fwhm[1]:.3f}"): {ratio:.3f}')


def stars(run, scale):
    print('Stars: median flux within 1" and peak, over the truth, and RMS position error')
    for snr in (10, 30, 100, 1e3, 1e4, 1e6):
        flux = snr * star_error()
        clean, places = grid_of([SEEING * flux] * 36)
        image, rows = observe(run, clean).data, []
        for y, x in scale * places + (scale - 1) / 2:
            true = (TARGET * flux).drawImage(
                nx=16 * scale + 1, ny=16 * scale + 1, scale=PIXEL / scale, center=(x, y)
            )
            box = true.bounds
            ours = image[box.ymin : box.ymax + 1, box.xmin : box.xmax + 1]
            dy, dx = np.indices(ours.shape) + np.reshape([box.ymin - y, box.xmin - x], (2, 1, 1))
            near = np.hypot(dy, dx) * PIXEL / scale < 1
            shift = np.hypot((ours * dy)[near].sum(), (ours * dx)[near].sum()) / ours[near].sum()
            rows.append([ours[near].sum() / true.array[near].sum(), ours.max() / true.array.max(), shift])
        total, peak, _ = np.median(rows, axis=0)
        error = np.sqrt(np.mean(np.array(rows)[:, 2] ** 2)) * PIXEL / scale
        print(f'  S/N {snr:7.0f}: flux {total:.3f}, peak {peak:.2f}, position {error:.4f}"')


def disc(run, scale):
    galaxy = galsim.Exponential(half_light_radius=8, flux=3000)
    clean = galsim.Convolve(galaxy, SEEING).drawImage(nx=384, ny=384, scale=PIXEL).array
    truth = (
        galsim.Convolve(galaxy, TARGET).drawImage(nx=384 * scale, ny=384 * scale, scale=PIXEL / scale).array
    )
    error = (observe(run, clean).data / truth - 1)[truth * scale**2 > 10 * SIGMA]
    print(
        f'Exponential disc of 8" radius, above 10 sigma a pixel: RMS error {np.sqrt(np.mean(error**2)):.3f}'
    )


def blank_sky(run, scale):
    print('Pure noise, 20 square arcminutes: peaks with the flux of a 5 (and 3) sigma star within 0.5"')
    for camera, cutoff in CUTOFFS.items():
        seeing = SEEING.dilate(1.5 if camera == "BASS" else 1)
        limit = star_error(seeing)
        image = observe(run, np.zeros((1024, 1024)), seeing, cutoff).data
        offsets = np.arange(-2 * scale, 2 * scale + 1) * PIXEL / scale
        flux = ndimage.convolve(image, 1.0 * (np.hypot(offsets, offsets[:, None]) < 0.5))
        peaks = flux[flux == ndimage.maximum_filter(flux, 4 * scale + 1)]
        print(f"  {camera}: {(peaks > 5 * limit).sum()} ({(peaks > 3 * limit).sum()})")


if __name__ == "__main__":
    chosen = int(sys.argv[1])
    for measure in (fields, stars, disc, blank_sky):
        measure(partial(aff.superresolve, scale=chosen, model=[*sys.argv, "default"][2]), chosen)
