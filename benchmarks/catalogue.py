"""Measure the catalogue on simulated sky: errors, false sources, completeness and close pairs.

Run ``python benchmarks/catalogue.py SCALE [FILE...]``. Scale 1 measures the ordinary coadd. Needs the
``train`` extra. The stability is also measured on the FILEs, which are the bands of one real field.
"""

import itertools
import sys
import tempfile
from functools import partial
from pathlib import Path

import galsim
import numpy as np
from astropy.io import fits
from drawing import CUTOFFS, PIXEL, SEED, SEEING, grid_of, noisy, observe, psf_image, star_error
from scipy import spatial

import astro_fluxflow as aff
from astro_fluxflow.optics import psf
from astro_fluxflow.simulation.mock import mock_coadd

EDGES = (5, 10, 20, 50, 150, 1000)


def catalogue(scale, source, **options):
    """Return the catalogue, with ``place`` as (y, x) in survey pixels."""
    table = (
        aff.measure(source, **options)
        if scale == 1
        else aff.measure(aff.superresolve(source, scale=scale, **options))
    )
    table["place"] = (np.transpose([table["y"].value, table["x"].value]) + 0.5) / scale - 0.5
    return table


def report(name, table, truth):
    """Print, by observed S/N, the RMS of error over flux_err and the median flux ratio."""
    pull, ratio = (table["flux"].value - truth) / table["flux_err"].value, table["flux"].value / truth
    bins = [
        (table["snr_observed"] >= low) & (table["snr_observed"] < high)
        for low, high in itertools.pairwise(EDGES)
    ]
    cells = [
        f"{np.sqrt(np.mean(pull[each] ** 2)):.2f} ({np.median(ratio[each]):.3f})" if each.sum() > 9 else "-"
        for each in bins
    ]
    print(f"  {name:16}" + "".join(f"{cell:>15}" for cell in cells))


def random_galaxy(rng, snr, indices, bulge=False):
    radius = 0.3 * (snr / 7) ** 0.25 * rng.lognormal(0, 0.4)
    galaxy = galsim.Sersic(rng.choice(indices), half_light_radius=radius)
    if bulge:
        galaxy += galsim.Sersic(3, half_light_radius=radius * rng.uniform(0.02, 0.25)) * rng.uniform(
            0.03, 0.6
        )
        galaxy = galaxy.withFlux(1)
    return galaxy.shear(q=rng.uniform(0.3, 1), beta=rng.uniform(0, 180) * galsim.degrees)


def isolated(run):
    print("RMS of (flux - true flux) / flux_err, and the median flux ratio, between S/N of", EDGES)
    kinds = {"stars": None, "discs": [1], "discs, bulges": [1], "Sersic 0.5 to 4": [0.5, 1, 1, 1.5, 2, 3, 4]}
    for name, indices in kinds.items():
        rng = np.random.default_rng(SEED)
        snr = np.exp(rng.uniform(np.log(5), np.log(1500), 400))
        shapes = [
            galsim.Convolve(random_galaxy(rng, each, indices, "bulge" in name), SEEING) if indices else SEEING
            for each in snr
        ]
        flux = snr * star_error()
        clean, places = grid_of([shape * each for shape, each in zip(shapes, flux, strict=True)])
        table = observe(run, clean)
        distance, which = spatial.KDTree(places).query(table["place"])
        report(name, table[distance < 3], flux[which][distance < 3])


def large(run):
    print('Galaxies of magnitude 15.5 to 17.5 and half-light radii of 2.5" to 6", two arcminutes apart')
    rng = np.random.default_rng(SEED)
    for name, index, share in (("discs with bulges", 1, 0.2), ("Sersic 4", 4, 0)):
        flux, profiles = np.geomspace(100, 630, 9), []
        for each, radius in zip(flux, rng.uniform(2.5, 6, 9), strict=True):
            outer, inner = (galsim.Sersic(*shape) for shape in ((index, radius), (3, radius / 10)))
            galaxy = (outer * (1 - share) + inner * share).shear(q=0.7, beta=60 * galsim.degrees)
            profiles.append(galsim.Convolve(galaxy, SEEING) * each)
        clean, places = grid_of(profiles, 460)
        table = observe(run, clean)
        table = table[spatial.KDTree(table["place"]).query(places)[1]]
        ratio, pull = table["flux"].value / flux, (table["flux"].value - flux) / table["flux_err"].value
        print(f"  {name}: ratio {ratio.min():.3f} to {ratio.max():.3f}, RMS {np.sqrt(np.mean(pull**2)):.2f}")


def two_components(run):
    print(
        'Galaxies of magnitude 16 to 19, with discs of about 3" to 6": flux ratios and the fraction covered'
    )
    rng = np.random.default_rng(SEED)
    for share in (0.1, 0.25, 0.45, 0.7):
        mags = rng.uniform(16, 19, 25)
        flux = 10 ** (0.4 * (22.5 - mags))
        profiles = []
        for each, radius in zip(
            flux, 5 * 10 ** (0.1 * (16.5 - mags)) * rng.lognormal(0, 0.2, 25), strict=True
        ):
            disc = galsim.Exponential(half_light_radius=radius).transform(1, 0, 0, rng.uniform(0.3, 1))
            bulge = galsim.Sersic(rng.choice([1, 2, 4]), radius * rng.uniform(0.06, 0.3), flux=share)
            galaxy = (disc.withFlux(1 - share) + bulge).rotate(rng.uniform(0, 180) * galsim.degrees)
            profiles.append(galsim.Convolve(galaxy, SEEING) * each)
        clean, places = grid_of(profiles, 300)
        table = observe(run, clean)
        table = table[spatial.KDTree(table["place"]).query(places)[1]]
        low, middle, high = np.quantile(table["flux"].value / flux, [0, 0.5, 1])
        covered = np.mean(abs(table["flux"].value - flux) < table["flux_err"].value)
        print(f"  {share:.0%} in the bulge: median {middle:.3f}, {low:.3f} to {high:.3f}, {covered:.0%}")


def fields(run):
    lines = []
    for fwhm, camera in ((1.1, "DECam"), (1.6, "BASS")):
        hdus = mock_coadd(1280, seed=SEED, fwhm=fwhm, cutoff=CUTOFFS[camera])
        table, truth = run(hdus), hdus["SOURCES"].data
        truth = truth[truth["flux"] > 0.07]
        tree = spatial.KDTree(np.transpose([truth["y"], truth["x"]]))
        offset = tree.query(table["place"])[0] * PIXEL
        real = offset < 0.5
        # A true source that has no row of its own belongs to the row within a seeing width.
        distance, row = spatial.KDTree(table["place"]).query(tree.data)
        flux = np.bincount(row, truth["flux"] * (distance * PIXEL < fwhm), len(table))
        real &= flux > 0
        for label, chosen in (
            ("unflagged", table["flags"] == 0),
            ("blended", table["flags"] == aff.SourceFlag.BLENDED),
        ):
            report(f"{camera} {label}", table[real & chosen], flux[real & chosen])
        # Noise alone moves the faintest rows by 0.5". Shifted rows show how often a match is by chance.
        by_chance = tree.query((table["place"] + 100) % 1280)[0] * PIXEL < 1
        lines.append(
            f'  {camera} field: {len(table)} rows, {np.mean(offset < 1):.1%} within 1" of a true source '
            f'({by_chance.mean():.1%} by chance), {np.mean(offset < 0.5):.1%} within 0.5"; '
            f'unflagged {np.mean(offset[table["flags"] == 0] < 1):.1%} within 1"'
        )
    print("\n".join(lines))


def blank_sky(run):
    print("Pure noise, 45 square arcminutes: sources a square arcminute")
    for camera, cutoff in CUTOFFS.items():
        table = observe(run, np.zeros((1536, 1536)), SEEING.dilate(1.5 if camera == "BASS" else 1), cutoff)
        print(f"  {camera}: {len(table) / (1536 * PIXEL / 60) ** 2:.3f}")


def stability(scale, name, source, trials=4):
    print(f"{name}, the sharpened pixels changed by 1% at random: how far fluxes move, in errors")
    result = aff.superresolve(source, scale=max(scale, 2))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sharp.fits"
        result.write(path)
        before = aff.measure(path)
        moves = []
        for trial in range(trials):
            with fits.open(path) as hdus:
                hdus[0].data *= np.random.default_rng([SEED, trial]).normal(1, 0.01, hdus[0].shape)
                after = aff.measure(hdus)
            places = [np.transpose([table["y"].value, table["x"].value]) for table in (before, after)]
            distance, row = spatial.KDTree(places[1]).query(places[0])
            move = np.asarray(abs(after["flux"][row] - before["flux"]) / before["flux_err"])
            moves.append(np.where(distance < 2 * result.scale, move, np.nan))
    for label, chosen in (("unflagged", before["flags"] == 0), ("flagged", before["flags"] != 0)):
        move = np.array(moves)[:, chosen]
        print(
            f"  {chosen.sum()} {label} rows, a trial: {np.isnan(move).sum() / trials} lost, "
            f"{np.sum(move > 0.1) / trials} over 0.1, {np.sum(move > 1) / trials} over 1; "
            f"most {np.nanmax(move):.2f}"
        )


def faint(scale):
    print(
        "Added galaxies of magnitude 22 to 23.7: the median flux ratio, and the fraction within their errors"
    )
    empty = noisy(np.zeros((1280, 1280))), {"psf": psf_image().array}
    for name, (source, options) in (("blank sky", empty), ("a field", (mock_coadd(1280, seed=SEED), {}))):
        table = aff.inject(source, kind="galaxy", mags=(22, 23.7), count=900, scale=max(scale, 2), **options)
        table = table[table["recovered"]]
        true = 10 ** (0.4 * (22.5 - np.asarray(table["true_mag"])))
        covered = abs(table["flux"].value - true) < table["flux_err"].value
        print(f"  on {name}: {np.median(table['flux'].value / true):.3f}, {covered.mean():.0%}")


def pairs(run):
    print("Equal pairs of S/N 50 stars: the fraction separated, by distance in FWHM")
    width, rng = psf.fwhm(psf_image().array) * PIXEL, np.random.default_rng(SEED)
    for distance in (0.6, 0.7, 0.8, 1.0):
        arms = distance * width / 2 * np.exp(2j * np.pi * rng.random(64))
        stars = [
            (SEEING.shift(arm.real, arm.imag) + SEEING.shift(-arm.real, -arm.imag)) * 50 * star_error()
            for arm in arms
        ]
        clean, places = grid_of(stars, 40)
        tree, offsets = (
            spatial.KDTree(observe(run, clean)["place"]),
            np.transpose([arms.imag, arms.real]) / PIXEL,
        )
        found = [tree.query(places + sign * offsets)[0] * PIXEL < distance * width / 3 for sign in (1, -1)]
        print(f"  {distance}: {np.mean(found[0] & found[1]):.2f}")


if __name__ == "__main__":
    for measure in (isolated, large, two_components, fields, blank_sky, pairs):
        measure(partial(catalogue, int(sys.argv[1])))
    faint(int(sys.argv[1]))
    stability(int(sys.argv[1]), "A simulated field", mock_coadd(800, seed=SEED))
    if sys.argv[2:]:
        stability(int(sys.argv[1]), "The real field", sys.argv[2:])
