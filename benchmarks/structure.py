"""Measure the fitted fluxes, sizes, profiles and star probabilities of isolated, simulated sources.

Run ``python benchmarks/structure.py SCALE [KIND...]``. Needs the ``train`` extra. Each entry is the
median error, its scatter (NMAD), and the fraction of sources within their quoted error.
"""

import sys
from functools import partial

import galsim
import numpy as np
from astropy.stats import mad_std
from astropy.table import Table
from catalogue import catalogue
from drawing import SEED, SEEING, flux_for, grid_of, observe
from scipy import spatial

COUNT, SPACING = 144, 72
QUANTITIES = "flux", "flux_point", "r_half", "sersic_n", "axis_ratio"
FINE = galsim.GSParams(maximum_fft_size=16384, folding_threshold=0.02)


def sersic(rng, radius, indices):
    index = rng.choice(indices)
    return galsim.Sersic(index, radius, gsparams=FINE), index, 0


def nucleated(rng, radius):
    body, index, _ = sersic(rng, radius, [0.7, 1, 1.5, 2.5, 4])
    return body, index, rng.uniform(0.05, 0.85)


def spiral(rng, radius):
    """A disc with a bulge, and two arms that are strings of knots."""
    bulge, arms = rng.uniform(0.03, 0.35), rng.uniform(0.1, 0.3)
    parts = [galsim.Exponential(half_light_radius=radius) * (1 - bulge - arms)]
    parts.append(galsim.Sersic(2, radius * rng.uniform(0.12, 0.3)) * bulge)
    for number, weight in enumerate(rng.dirichlet(np.full(16, 1.5))):
        distance = radius * rng.uniform(0.5, 2)
        place = distance * np.exp(1j * (np.pi * number + 3 * np.log(distance)))
        knot = galsim.Gaussian(sigma=radius * rng.uniform(0.04, 0.2))
        parts.append(knot.shift(place.real, place.imag) * arms * weight)
    return galsim.Add(parts), np.nan, 0


KINDS = {
    "star": (None, (10, 20, 50, 1000)),
    "disc": (partial(sersic, indices=[0.6, 1, 1.4]), (20, 50, 200)),
    "elliptical": (partial(sersic, indices=[2.5, 3.2, 4]), (20, 50, 200)),
    "nucleus": (nucleated, (200,)),
    "spiral": (spiral, (50, 200, 1000)),
}


def half_light_radius(body, scale):
    """Return the median distance of a face-on galaxy's photons from its centre."""
    photons = body.shoot(20000, galsim.BaseDeviate(SEED))
    return scale * np.median(np.hypot(photons.x, photons.y))


def draw(kind, snr):
    """Return a noise-free image of one kind of source, their (y, x), and their true values."""
    rng, profiles, rows = np.random.default_rng([SEED, snr]), [], []
    for _ in range(COUNT):
        source, radius, index, ratio, point = galsim.DeltaFunction(), np.nan, np.nan, np.nan, 1
        if kind != "star":
            radius = np.clip(0.6 * (snr / 20) ** 0.15 * rng.lognormal(0, 0.55), 0.2, 2.2)
            body, index, point = KINDS[kind][0](rng, radius)
            ratio = rng.uniform(0.25, 0.95)
            radius = half_light_radius(body, 1) if kind == "spiral" else radius
            body = body.transform(1, 0, 0, ratio).rotate(rng.uniform(0, 180) * galsim.degrees)
            source = body.withFlux(1 - point) + source * point if point else body.withFlux(1)
        flux = flux_for(snr, source)
        profiles.append(galsim.Convolve(source, SEEING, gsparams=FINE) * flux)
        rows.append((flux, flux * point, radius, index, ratio))
    return *grid_of(profiles, SPACING), Table(rows=rows, names=QUANTITIES)


def report(kind, snr, table, places, true):
    distance, row = spatial.KDTree(table["place"]).query(places)
    found, line = table[row], f"{kind:11}{snr:5}"
    for name in QUANTITIES:
        error = np.where(distance < 4, np.asarray(found[name]) - true[name], np.nan)
        known = np.isfinite(error)
        relative = error / {"flux": true["flux"], "flux_point": true["flux"], "r_half": true["r_half"]}.get(
            name, 1
        )
        covered = abs(error) < np.asarray(found[f"{name}_err"])
        cell = (
            f"{np.median(relative[known]):+.3f} {mad_std(relative[known]):.3f} {covered[known].mean():.0%}"
            if known.any()
            else "-"
        )
        line += f"{cell:>19}"
    off = ~(abs(np.log2(np.asarray(found["r_half"]) / true["r_half"])) < 1) & (kind != "star")
    right = (found["p_star"] > 0.5) == (kind == "star")
    pull = (found["place"] - places)[:, 0] * 0.262 / found["dec_err"].value
    line += f"{off.mean():8.1%}{right.mean():8.0%}{np.mean(abs(pull) < 1):9.0%}"
    print(f"{line}{len(table) / len(true):6.2f}")


if __name__ == "__main__":
    heading = "".join(f"{name:>19}" for name in QUANTITIES)
    print(f"{'':11}{'S/N':>5}{heading}{'off x2':>8}{'p_star':>8}{'dec_err':>9}{'rows':>6}")
    for kind in sys.argv[2:] or KINDS:
        for snr in KINDS[kind][1]:
            clean, places, true = draw(kind, snr)
            report(kind, snr, observe(partial(catalogue, int(sys.argv[1])), clean), places, true)
