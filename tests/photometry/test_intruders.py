"""Light on a galaxy that is not its own: arcs and transients."""

import numpy as np
import pytest
from astropy.wcs import WCS

from astro_fluxflow import SourceFlag, measure, superresolve

from .. import fields
from ..survey import sky

SHAPE = (96, 96)
BANDS = "grz"
GALAXY = sky.Source(150.1, 2.2, mag=19.3, colour=1.4, radius=1.0, axis_ratio=0.8, angle=30)


def observed(sources):
    wcs = WCS(fields.header(SHAPE))
    cube = [
        sky.draw(sources, wcs, SHAPE, band, 1.15) + fields.noise(SHAPE, seed)
        for seed, band in enumerate(BANDS)
    ]
    return fields.hdus(np.array(cube), fields.viewer_header(SHAPE, BANDS))


def catalogue(sources, targets=None):
    positions = targets and {"ra": [each.ra for each in targets], "dec": [each.dec for each in targets]}
    return measure(observed(sources), psf=sky.psf(1.15), positions=positions)


def test_a_smooth_galaxy_has_no_flag_and_small_errors():
    (row,) = catalogue([GALAXY])
    assert row["flags"] == 0
    assert row["color_g_r_err"].value < 0.04


@pytest.mark.parametrize("einstein_radius", [1.2, 1.5])
def test_a_lens_that_keeps_its_arc_is_flagged_and_its_errors_cover(einstein_radius):
    (row,) = catalogue(sky.lens(GALAXY, einstein_radius, mag=21.0), [GALAXY])
    assert row["flags"] & (SourceFlag.IRREGULAR | SourceFlag.BLENDED)
    assert row["mag_r"].value == pytest.approx(GALAXY.mag, abs=2.5 * row["mag_err_r"].value)
    assert row["color_g_r"].value == pytest.approx(GALAXY.colour, abs=2.5 * row["color_g_r_err"].value)


@pytest.mark.parametrize("einstein_radius", [1.5, 1.8, 2.1])
def test_a_blue_arc_is_no_part_of_its_red_lens(einstein_radius):
    table = measure(superresolve(observed(sky.lens(GALAXY, einstein_radius, 20.8)), psf=sky.psf(1.15)))
    table.sort("mag_r")
    lens = table[0]
    assert lens["color_g_r"].value == pytest.approx(GALAXY.colour, abs=0.1)
    assert lens["mag_r"].value == pytest.approx(GALAXY.mag, abs=min(0.12, 2.5 * lens["mag_err_r"].value))
    assert len(table) > 1
    assert (table["color_g_r"].value[1:] < 0.6).all()


def transient(offset, mag=19.5):
    return GALAXY.moved(0, offset, mag=mag, colour=0.0, radius=0.0)


@pytest.mark.parametrize(("offset", "mag"), [(0.2, 19.5), (0.45, 19.5), (0.45, 21.5), (0.7, 20.0)])
def test_a_host_and_its_transient_each_have_their_own_flux(offset, mag):
    sources = [GALAXY, transient(offset, mag)]
    for row, source in zip(catalogue(sources, sources), sources, strict=True):
        for band in BANDS:
            assert row[f"flux_{band}"].value == pytest.approx(source.flux(band), rel=0.03, abs=0.5)


@pytest.mark.parametrize(("offset", "with_host"), [(0.0, True), (0.45, False)])
def test_a_row_that_holds_both_host_and_transient_is_blended(offset, with_host):
    point = transient(offset, 21.0)
    row = catalogue([GALAXY, point], [point, GALAXY] if with_host else [point])[0]
    assert row["flux_point_r"].value == pytest.approx(point.flux("r"), rel=0.15)
    assert row["flags"] & SourceFlag.BLENDED


def test_an_empty_position_on_a_galaxy_changes_nothing():
    (alone,) = catalogue([GALAXY])
    host, _ = catalogue([GALAXY], [GALAXY, transient(0.45)])
    assert host["flux"] == alone["flux"]
    assert host["flags"] == 0


def test_faint_galaxies_keep_their_rows_at_their_own_positions():
    offsets = [(east, north) for east in (-8, 0, 8) for north in (-8, 0, 8)]
    galaxies = [GALAXY.moved(*offset, mag=22.8, colour=0.3, radius=0.45) for offset in offsets]
    np.testing.assert_allclose(
        np.sort(catalogue(galaxies, galaxies)["flux"]), np.sort(catalogue(galaxies)["flux"])
    )
