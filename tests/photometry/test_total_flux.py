"""The total flux of galaxies that no Sersic profile fits."""

import galsim
import numpy as np
import pytest

from astro_fluxflow import measure

from .. import fields
from .test_catalog import catalogue
from .test_fitting import draw

SHAPE = (400, 400)
MIDDLE = (200.3, 199.6)


def disc_and_bulge(radius):
    profiles = galsim.Sersic(1, radius), galsim.Sersic(3, radius / 10)
    return [draw(each.shear(q=0.7, beta=60 * galsim.degrees), *MIDDLE, SHAPE) for each in profiles]


@pytest.mark.parametrize(("flux", "radius", "share"), [(130, 5, 0.2), (400, 3.5, 0.2), (250, 4, 0.4)])
def test_a_disc_with_a_bulge_does_not_get_the_wings_of_its_profile(flux, radius, share):
    disc, bulge = disc_and_bulge(radius)
    (row,) = catalogue(flux * ((1 - share) * disc + share * bulge) + fields.noise(SHAPE), 1)
    assert row["flux"].value == pytest.approx(flux, rel=0.025)
    assert row["flux"].value == pytest.approx(flux, abs=2 * row["flux_err"].value)


def test_an_elliptical_keeps_its_wings():
    (row,) = catalogue(draw(galsim.Sersic(4, 4, flux=300), *MIDDLE, SHAPE) + fields.noise(SHAPE), 1)
    assert row["flux"].value == pytest.approx(300, rel=0.025)


@pytest.mark.parametrize("blue_disc", [200, 20])
def test_the_colour_of_a_galaxy_is_that_of_all_its_light(blue_disc):
    disc, bulge = disc_and_bulge(4)
    blue = blue_disc * (disc + bulge / 10)
    red = 250 * disc + 80 * bulge
    cube = np.array([blue, red]) + fields.noise((2, *SHAPE))
    (row,) = measure(fields.hdus(cube, fields.viewer_header(SHAPE, "gr")), psf=fields.psf())
    true = 2.5 * np.log10(330 / (1.1 * blue_disc))
    assert row["color_g_r"].value == pytest.approx(true, abs=2 * row["color_g_r_err"].value)
    assert row["color_g_r_err"].value < 0.1
