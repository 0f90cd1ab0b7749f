"""Measure real galaxies: HST images of them, enlarged, blurred to the survey's seeing and given its noise.

Run ``python benchmarks/real_galaxies.py SCALE FILE...``, where each image in a FILE is centred on one
galaxy and has 0.03" pixels. Needs the ``train`` extra. Enlarged galaxies stand for nearer ones, whose
arms and knots the survey resolves.
"""

import sys
from functools import partial

import galsim
import numpy as np
import sep
from astropy.io import fits
from catalogue import catalogue
from drawing import PIXEL, SEEING, flux_for, grid_of, observe
from scipy import ndimage, spatial

HST_PIXEL = 0.03
# How many times each galaxy is enlarged, and its S/N then.
VIEWS = (1, 50), (2, 150), (4, 400), (6, 1000)


def isolated(path):
    """Yield the central galaxy of each image, without its neighbours or the noise around it."""
    with fits.open(path) as hdus:
        for hdu in hdus:
            if hdu.data is not None:
                image = hdu.data.astype(float)
                smooth = ndimage.gaussian_filter(image, 2)
                rms = sep.Background(image).globalrms
                labels, _ = ndimage.label(smooth > rms)
                central = np.bincount(labels[*(slice(n * 2 // 5, n * 3 // 5) for n in image.shape)].ravel())
                # Enlarged, the noise would pass for knots, so the faint parts are smoothed.
                sharp = (smooth / (4 * rms) - 0.5).clip(0, 1)
                image = sharp * image + (1 - sharp) * ndimage.gaussian_filter(image, 4)
                inside = ndimage.binary_dilation(labels == central[1:].argmax() + 1, iterations=6)
                yield image * ndimage.gaussian_filter(inside.astype(float), 3)


def draw(images, zoom, snr):
    """Return a noise-free image of the galaxies, their (y, x), their fluxes and their extents in pixels."""
    shapes = [galsim.InterpolatedImage(galsim.Image(each, scale=HST_PIXEL * zoom), flux=1) for each in images]
    shapes = [shape.shift(-shape.centroid) for shape in shapes]
    flux = np.array([flux_for(snr, shape) for shape in shapes])
    profiles = [galsim.Convolve(shape, SEEING) * each for shape, each in zip(shapes, flux, strict=True)]
    profiles += [SEEING * 0] * (int(np.ceil(len(profiles) ** 0.5)) ** 2 - len(profiles))
    clean, places = grid_of(profiles, 50 + 25 * zoom)
    extent = np.array([np.sqrt(np.count_nonzero(each) / np.pi) for each in images]) * HST_PIXEL * zoom / PIXEL
    return clean, places[: len(flux)], flux, extent


def report(zoom, snr, table, places, flux, extent):
    near = spatial.KDTree(table["place"]).query_ball_point(places, 1.3 * extent + 3)
    ratio = np.array([table["flux"].value[rows].max(initial=0) for rows in near]) / flux
    single = np.array([len(rows) == 1 for rows in near])
    good = single & (abs(ratio - 1) < 0.15)
    print(f"{zoom:9}{snr:6}{single.mean():9.0%}{good.mean():16.0%}{np.median(ratio):13.3f}")


if __name__ == "__main__":
    galaxies = [image for path in sys.argv[2:] for image in isolated(path)]
    print(f"{len(galaxies)} galaxies")
    print(f"{'Enlarged':>9}{'S/N':>6}{'One row':>9}{'And within 15%':>16}{'Median flux':>13}")
    for zoom, snr in VIEWS:
        clean, *truth = draw(galaxies, zoom, snr)
        report(zoom, snr, observe(partial(catalogue, int(sys.argv[1])), clean), *truth)
