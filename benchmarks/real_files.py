"""Measure how well real coadds keep their fluxes and positions, and what their noise turns into.

Run ``python benchmarks/real_files.py SCALE FILE...``. A file without a star gets a seeing of 1.2".
"""

import sys
from dataclasses import replace

import numpy as np
from photutils.aperture import CircularAperture
from scipy import ndimage, signal

import astro_fluxflow as aff
from astro_fluxflow.arrays.pyramid import bin_pixels
from astro_fluxflow.optics.psf import STAMP_SIZE, centroid
from astro_fluxflow.optics.psf import SURVEY_PIXEL as PIXEL

BLOCK = round(30 / PIXEL)


def sharpen(coadd, scale):
    try:
        return aff.superresolve(coadd, scale=scale)
    except aff.InputError:
        return aff.superresolve(coadd, scale=scale, fwhm=1.2)


def changed(coadd, change):
    band = coadd.planes[0]
    return replace(coadd, planes=(replace(band, data=np.float32(change(band.data) * (band.data != 0))),))


def reobserve(result):
    """Bin and blur the output with plain SciPy, continuing its last pixels beyond its edges."""
    band = result.band_results[0]
    nearest = ndimage.distance_transform_edt(band.flags & aff.Flag.NO_DATA, None, False, True)
    light = np.pad(bin_pixels(result.data, result.scale)[*nearest], STAMP_SIZE // 2, mode="edge")
    return signal.fftconvolve(light, np.float32(band.psf.stamps[0]), "valid")


def worst_block(result):
    """Return the largest flux error in an unsaturated 30" block, over 1% plus three times its noise."""
    band, seen, worst = result.band_results[0], reobserve(result), 0.0
    for row, column in np.ndindex(*np.maximum(np.array(seen.shape) // BLOCK, 1)):
        block = np.s_[row * BLOCK : (row + 1) * BLOCK, column * BLOCK : (column + 1) * BLOCK]
        known = band.invvar[block] > 0
        if known.any() and not (band.flags[block] & (aff.Flag.SATURATED | aff.Flag.UNSHARPENED)).any():
            flux, noise = (
                result.coadd.data[block][known].sum(),
                np.sqrt((1 / band.invvar[block][known]).sum()),
            )
            worst = max(worst, abs(seen[block][known].sum() - flux) / (0.01 * abs(flux) + 3 * noise))
    return worst


def bright_sources(result):
    """Return the flux ratios within 5" of sources above S/N 50, and the shifts of the stars among them."""
    table, scale, observed = aff.measure(result), result.scale, result.coadd.data
    table = table[(table["snr_observed"] > 50) & (table["flags"] & ~aff.SourceFlag.BLENDED == 0)]
    fine = np.transpose([table["x"].value, table["y"].value])
    coarse = (fine + 0.5) / scale - 0.5
    if not len(table):
        return [], []
    after = CircularAperture(fine, 5 * scale / PIXEL).do_photometry(result.data)[0]
    before = CircularAperture(coarse, 5 / PIXEL).do_photometry(observed)[0]
    window, shifts = result.band_results[0].fwhm[1] / PIXEL / 2, []
    for x, y in coarse[(table["size"].value < 0.15) & (table["flags"] == 0)]:
        box = np.s_[max(int(y) - 15, 0) : int(y) + 16, max(int(x) - 15, 0) : int(x) + 16]
        start = y - box[0].start, x - box[1].start
        shifts.append(PIXEL * np.hypot(*np.subtract(centroid(observed[box], start, window), start)))
    return after / before, shifts


def negated(result):
    """Return the catalogue sources in the negated image away from bright light, and that area."""
    band, observed = result.band_results[0], result.coadd.data
    bright = ndimage.maximum_filter(ndimage.uniform_filter(observed, 5) > 10 * band.noise, 2 * BLOCK // 3)
    quiet = (band.flags == 0) & ~bright
    mirror = aff.superresolve(changed(result.coadd, np.negative), scale=result.scale, fwhm=band.fwhm[1])
    table = aff.measure(mirror)
    y, x = (np.rint(table[axis].value).astype(int) // result.scale for axis in "yx")
    return quiet[y, x].sum(), quiet.sum() * (PIXEL / 60) ** 2


def main(scale, paths):
    ratios, shifts, false = [], [], np.zeros(2)
    print("Worst block's error over its tolerance, with a sky offset of 0, -3 and +3 sigma")
    for path in paths:
        whole = aff.read_coadd(path)
        for band in whole.planes:
            result = sharpen(coadd := replace(whole, planes=(band,), is_cube=False), scale)
            sky = 3 * result.band_results[0].noise
            offset = [sharpen(changed(coadd, lambda data, by=by: data + by), scale) for by in (-sky, sky)]
            print(f"  {whole.name} {band.name}:", *(f"{worst_block(each):.2f}" for each in (result, *offset)))
            for values, new in zip((ratios, shifts), bright_sources(result), strict=True):
                values.extend(new)
            false += negated(result)
    errors = abs(np.array(ratios) - 1)
    print(f'Flux within 5" of {len(errors)} bright sources: median error {np.median(errors):.4f}')
    print(f'Shift of {len(shifts)} stars: median {np.median(shifts):.4f}", largest {max(shifts):.4f}"')
    print(f"Negated sky: {false[0]:.0f} sources in {false[1]:.1f} square arcminutes")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
