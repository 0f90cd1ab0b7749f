"""A small cutout gets its PSF from stars only where the evidence says that they are stars."""

from dataclasses import replace

import numpy as np
import pytest

from astro_fluxflow import InputError, read_coadd
from astro_fluxflow.psf.fitting import prior_for
from astro_fluxflow.superres.field import fields_of

from .. import fields

SHAPE = (150, 150)
# A star of this flux has a S/N of about 100.
FLUX = 3.6


def cutout(*planes, bands="grz", **cards):
    noisy = np.squeeze([plane + fields.noise(SHAPE, seed) for seed, plane in enumerate(planes)])
    header = fields.viewer_header(SHAPE, bands[: len(planes)])
    header.update(cards)
    return read_coadd(fields.hdus(noisy, header))


def seeing(coadd):
    found = fields_of(coadd, None, None, assume=True)
    return [field.fwhm[0] if field.psf.source == "stars" else None for field in found]


def galaxies(fwhm=fields.SEEING):
    """Draw discs of several sizes and shapes. The brightest is small and nearly round."""
    discs = [(30, 30, 6, 0.45, 0.7, 20), (110, 40, 2, 0.7, 0.5, 70), (40, 115, 1.5, 0.5, 0.6, 130)]
    return sum(fields.galaxy(SHAPE, *disc, fwhm=fwhm) for disc in discs)


def test_galaxies_alone_are_refused_with_the_remedy():
    with pytest.raises(InputError, match=r"no star.*give psf or fwhm"):
        fields_of(cutout(galaxies()), None, None)


def test_galaxies_alone_leave_the_seeing_to_the_header():
    (field,) = fields_of(cutout(galaxies(), SEEING=1.1), None, None)
    assert field.psf.source == "header"


@pytest.mark.parametrize("others", [0, 1], ids=["alone", "among galaxies"])
def test_one_star_gives_the_seeing(others):
    coadd = cutout(others * galaxies() + fields.star(SHAPE, 105, 110, 1.5 * FLUX, beta=3))
    assert seeing(coadd) == pytest.approx([fields.SEEING], rel=0.04)


def test_a_narrower_source_betrays_a_round_galaxy():
    disc = fields.galaxy(SHAPE, 40, 40, 12, 0.45)
    assert seeing(cutout(disc + fields.star(SHAPE, 105, 110, FLUX / 4))) == [None]


def test_two_sources_that_differ_in_shape_do_not_support_each_other():
    def pair(degrees):
        places = [(40, 40, 0), (105, 110, degrees)]
        return cutout(sum(fields.galaxy(SHAPE, y, x, 2 * FLUX, 0.4, 0.4, angle) for y, x, angle in places))

    assert seeing(pair(90)) == [None]


def test_stars_that_share_a_trail_are_stars():
    places = [(40, 40), (105, 110), (100, 35)]
    trailed = sum(fields.star(SHAPE, y, x + step, FLUX) for y, x in places for step in (-1, 0, 1))
    assert seeing(cutout(trailed)) == pytest.approx([1.17], rel=0.04)


def test_a_star_found_in_one_band_is_a_star_in_all():
    faint = galaxies(1.4) / 3 + fields.star(SHAPE, 105, 110, 0.55 * FLUX, 1.4)
    bright = galaxies() + fields.star(SHAPE, 105, 110, 10 * FLUX, beta=3)
    assert seeing(cutout(faint)) == [None]
    assert seeing(cutout(faint, bright)) == pytest.approx([1.4, 1.1], rel=0.07)


def test_a_galaxy_shown_up_in_one_band_is_a_galaxy_in_all():
    disc = fields.galaxy(SHAPE, 40, 40, 12, 0.3)
    red_star = fields.star(SHAPE, 105, 110, 5 * FLUX)
    assert seeing(cutout(disc)) != [None]
    in_g, in_r = seeing(cutout(disc, disc + red_star))
    assert in_g is None
    assert in_r == pytest.approx(fields.SEEING, rel=0.03)


@pytest.mark.parametrize("given", [{"psf": fields.psf(), "fwhm": None}, {"psf": None, "fwhm": fields.SEEING}])
def test_the_right_psf_is_not_doubted_for_a_galaxy_that_passes_for_a_star(given, cautions):
    coadd = cutout(fields.galaxy(SHAPE, 40, 40, 30, 0.35))
    assert seeing(coadd)[0] > 1.15 * fields.SEEING
    fields_of(coadd, **given)
    assert not cautions


def test_the_right_psf_is_not_doubted_where_the_seeing_varies(cautions):
    stars = (fields.star(SHAPE, y, x, 20, 1.1 if x < 60 else 1.3) for y, x in fields.grid(SHAPE, 30))
    fields_of(cutout(sum(stars)), None, 1.1)
    assert not cautions


def test_the_prior_knows_the_camera_and_the_galactic_latitude():
    places = [{}, {"CRVAL1": 96.0, "CRVAL2": 80.5}]
    cosmos, north = (cutout(0, **cards) for cards in places)
    high, low = (prior_for(each, each.planes[0]) for each in (cosmos, north))
    assert (high.seeing, low.seeing) == (1.15, 1.55)
    assert (high.crowding, low.crowding) == pytest.approx((1, 1.9), abs=0.1)


def test_galaxies_that_are_all_alike_do_not_outvote_a_star():
    first, *others = fields.grid(SHAPE, 50)
    discs = sum(fields.galaxy(SHAPE, *place, 30, 0.4) for place in others[:5])
    assert seeing(cutout(discs + fields.star(SHAPE, *first, 20))) == pytest.approx([fields.SEEING], rel=0.03)


def test_a_cosmic_ray_does_not_outvote_the_stars():
    first, *others = fields.grid(SHAPE, 75)
    stars = sum(fields.star(SHAPE, *place, 20) for place in others)
    ray = fields.star(SHAPE, *first, 5, 0.6, beta=20)
    assert seeing(cutout(stars + ray)) == pytest.approx([fields.SEEING], rel=0.03)


def test_the_psfsize_map_betrays_a_galaxy_that_passes_for_a_star():
    coadd = cutout(fields.galaxy(SHAPE, 40, 40, 10, 0.35))
    assert seeing(coadd) != [None]
    band = replace(coadd.planes[0], seeing=(1.05, "psfsize"))
    (field,) = fields_of(replace(coadd, planes=(band,)), None, None)
    assert field.psf.source == "psfsize"
