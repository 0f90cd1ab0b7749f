import numpy as np
import pytest

from astro_fluxflow.arrays.mesh import Mesh
from astro_fluxflow.optics import psf
from astro_fluxflow.psf.fitting import fit_psf
from astro_fluxflow.psf.peaks import Peaks, find_peaks
from astro_fluxflow.psf.star_probability import Prior
from astro_fluxflow.psf.star_selection import choose_stars
from astro_fluxflow.psf.stellar_locus import stellar_locus

from .. import fields


def fit(clean):
    sigma = Mesh(np.full((1, 1), fields.NOISE), clean.shape)
    image = np.float32(clean + fields.noise(clean.shape))
    usable = np.ones(clean.shape, bool)
    (stars,) = choose_stars([find_peaks(image / fields.NOISE, usable)], [Prior()])
    return None if stars is None else fit_psf(image, usable, sigma, stars)


@pytest.mark.parametrize(("size", "centre", "step"), [(40, 19.5, 1), (51, 22.3, 1), (125, 62, 2)])
def test_any_stamp_is_centred_and_normalised(size, centre, step):
    stamp = fields.star((size, size), centre, centre + 1, flux=700, pixel=fields.PIXEL / step)
    np.testing.assert_allclose(psf.standardise(stamp, step), fields.psf(), atol=2e-4)


def test_stars_give_the_psf_and_galaxies_do_not_widen_it():
    shape, image = (256, 256), 0
    for index, (y, x) in enumerate(fields.grid(shape, 64)):
        image += fields.galaxy(shape, y, x, 40, 0.5) if index % 4 else fields.star(shape, y, x, 20)
    fitted = fit(image)
    assert fitted.star_count == 4
    assert fitted.stamps[0].max() == pytest.approx(fields.psf().max(), rel=0.03)


def test_a_nucleus_is_not_a_star():
    shape = (160, 160)
    assert fit(fields.galaxy(shape, 80, 80, 2000, 4) + fields.star(shape, 80, 80, 40)) is None


def test_a_gradient_in_the_seeing_is_followed():
    shape = (384, 768)
    fitted = fit(sum(fields.star(shape, y, x, 40, 1 + 0.4 * x / 768) for y, x in fields.grid(shape, 64)))
    widths = fitted.fwhm_arcsec().reshape(fitted.fractions.shape[1:])
    nodes = (np.arange(widths.shape[1]) + 0.5) / widths.shape[1]
    np.testing.assert_allclose(widths.mean(axis=0), 1 + 0.4 * nodes, rtol=0.035)


def test_stars_are_found_on_both_sides_of_a_step_in_the_seeing():
    rng = np.random.default_rng(0)
    positions, is_star = rng.uniform(-1, 1, (900, 2)), rng.random(900) < 0.3
    worse = (abs(positions) < 0.35).all(axis=1)
    size = 0.3 * worse + rng.normal(0, 0.01, 900) + ~is_star * rng.uniform(0.08, 0.5, 900)
    shape = rng.normal(0, 0.015 + 0.1 * ~is_star, (2, 900)).T
    ones = np.ones(900)
    peaks = Peaks(positions, ones, np.exp(size), shape, 160 * ones, ones, ones, ones > 0)
    found = stellar_locus(peaks)
    assert found[is_star & worse].mean() > 0.7
    assert is_star[found].mean() > 0.97


def test_a_lobe_that_all_stars_share_is_kept():
    def comatic(shape, y, x):
        return fields.star(shape, y, x, 0.96) + fields.star(shape, y - 2, x + 4.5, 0.04)

    fitted = fit(sum(200 * comatic((192, 192), y, x) for y, x in fields.grid((192, 192), 64)))
    true = psf.standardise(comatic((63, 63), 31, 31))
    np.testing.assert_allclose(fitted.stamps[0], true, atol=0.006 * true.max())


@pytest.mark.parametrize(
    ("worse", "is_worse"), [(1.15, lambda y, x: x > 104), (1.25, lambda y, x: min(y, x) > 156)]
)
def test_the_psf_steps_with_the_seeing(worse, is_worse):
    shape = (312, 312)
    places = fields.grid(shape, 52)
    seeing = np.array([worse if is_worse(y, x) else 1.0 for y, x in places])
    fitted = fit(
        sum(fields.star(shape, *place, 20, fwhm) for place, fwhm in zip(places, seeing, strict=True))
    )
    widths = Mesh(fitted.fwhm_arcsec().reshape(fitted.fractions.shape[1:]), shape)
    np.testing.assert_allclose(widths.sample(places), seeing, rtol=0.03)


def test_a_compact_galaxy_among_stars_is_no_step():
    shape = (312, 312)
    first, *others = fields.grid(shape, 52)
    fitted = fit(
        fields.galaxy(shape, *first, 40, 0.25) + sum(fields.star(shape, *each, 20) for each in others)
    )
    np.testing.assert_allclose(fitted.fwhm_arcsec(), fields.SEEING, rtol=0.015)


@pytest.mark.parametrize("x", [1.3, 3.6])
def test_a_star_at_the_edge_gives_the_seeing(x):
    fitted = fit(fields.star((96, 96), 40.3, x, 60))
    assert fitted.fwhm_arcsec() == pytest.approx(fields.SEEING, rel=0.04)


def test_half_a_star_gives_no_psf():
    assert fit(fields.star((96, 96), 40.3, 0.3, 300)) is None


@pytest.mark.parametrize(("worse", "edge"), [(1.35, 104), (1.5, 156)])
def test_a_large_step_is_followed(worse, edge):
    shape = (312, 312)
    places = fields.grid(shape, 52)
    seeing = [worse if x < edge else 1.0 for _, x in places]
    fitted = fit(sum(fields.star(shape, *at, 20, fwhm) for at, fwhm in zip(places, seeing, strict=True)))
    widths = Mesh(fitted.fwhm_arcsec().reshape(fitted.fractions.shape[1:]), shape)
    np.testing.assert_allclose(widths.sample(places), seeing, rtol=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_galaxies_of_one_size_among_stars_are_no_step(seed):
    shape = (312, 312)
    places = np.random.default_rng(seed).permutation(fields.grid(shape, 52))
    stars = sum(fields.star(shape, *at, 20) for at in places[:12])
    fitted = fit(stars + sum(fields.galaxy(shape, *at, 40, 0.5) for at in places[12:]))
    assert fitted.star_count == 12
