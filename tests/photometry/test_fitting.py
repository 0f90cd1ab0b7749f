"""The fitted columns, on sources drawn by GalSim or on the pixel grid."""

import galsim
import numpy as np
import pytest
from astropy.wcs import WCS
from scipy import spatial

from astro_fluxflow import SourceFlag, measure, superresolve
from astro_fluxflow.arrays.windows import whole
from astro_fluxflow.photometry.profiles import PARAMETERS, Kind, modes_within, transforms
from astro_fluxflow.photometry.subtraction import source_model

from .. import fields
from .test_catalog import SHAPE, STAR_ERROR, catalogue, rows_at

SEEING = galsim.Moffat(3.5, fwhm=fields.SEEING)


def draw(profile, y, x, shape=SHAPE, seeing=SEEING):
    image = galsim.ImageD(shape[1], shape[0], xmin=0, ymin=0, scale=fields.PIXEL)
    return galsim.Convolve(profile, seeing).drawImage(image, center=(x, y), method="no_pixel").array


def at(places, shape=SHAPE):
    return WCS(fields.header(shape)).pixel_to_world(*np.transpose(places)[::-1])


def test_the_derivatives_are_those_of_the_profile():
    modes, kind = modes_within(32, 2.0), np.full(PARAMETERS, Kind.NUCLEATED)
    parameters, step = (
        np.tile([15.3, 16.1, 0.8, 0.5, -0.3, 0.4, -0.5], (PARAMETERS, 1)),
        0.02 * np.eye(PARAMETERS),
    )
    change = (transforms(parameters + step, kind, modes) - transforms(parameters - step, kind, modes)) / 0.04
    np.testing.assert_allclose(
        transforms(parameters, kind, modes, derivatives=True)[0, :-1], change, atol=0.003
    )


@pytest.mark.parametrize("zoom", [1, 2])
@pytest.mark.parametrize(("index", "radius", "nucleus"), [(0.7, 1.2, 0), (3, 0.8, 0), (1, 1.5, 0.3)])
def test_a_galaxy_has_its_structure(index, radius, nucleus, zoom):
    # The long axis points 30 degrees from west towards north, which is 120 east of north.
    body = galsim.Sersic(index, radius).transform(1, 0, 0, 0.5).rotate(30 * galsim.degrees)
    profile = body.withFlux(100 * (1 - nucleus)) + galsim.DeltaFunction(flux=100 * nucleus + 1e-9)
    (row,) = catalogue(draw(profile, 64.3, 63.6) + fields.noise(SHAPE), zoom)
    assert row["flux"].value == pytest.approx(100, rel=0.02)
    assert row["flux_point"].value == pytest.approx(100 * nucleus, abs=1.5)
    assert row["r_half"].to_value("arcsec") == pytest.approx(radius, rel=0.03)
    assert row["sersic_n"] == pytest.approx(index, rel=0.08)
    assert row["axis_ratio"] == pytest.approx(0.5, abs=0.015)
    assert row["position_angle"].to_value("deg") == pytest.approx(120, abs=1)
    assert row["p_star"] < 0.01
    assert row["flags"] == 0


def test_a_missing_nucleus_is_known_no_better_than_a_star_would_be():
    (row,) = catalogue(fields.galaxy(SHAPE, 64, 64, 15 * STAR_ERROR, 1.0) + fields.noise(SHAPE), 2)
    assert row["p_star"] < 0.1
    assert abs(row["flux_point"]) < row["flux_point_err"]
    assert 0.8 < row["flux_point_err"].value / STAR_ERROR < 3


def test_errors_cover_and_stars_are_told_from_galaxies():
    shape = (400, 400)
    places = fields.grid(shape, 40)
    is_star = np.arange(len(places)) % 2 == 0
    image = sum(fields.star(shape, *place, 40 * STAR_ERROR) for place in places[is_star])
    image += sum(fields.galaxy(shape, *place, 70 * STAR_ERROR, 0.8, 0.7) for place in places[~is_star])
    rows = rows_at(catalogue(image + fields.noise(shape), 2), places)
    assert np.mean((rows["p_star"] > 0.5) == is_star) > 0.95
    galaxies, stars = rows[~is_star], rows[is_star]
    for error, quoted in (
        (galaxies["r_half"].value - 0.8, galaxies["r_half_err"].value),
        (galaxies["axis_ratio"] - 0.7, galaxies["axis_ratio_err"]),
        (stars["flux_point"].value - 40 * STAR_ERROR, stars["flux_point_err"].value),
        ((rows["place"] - places)[:, 0] * fields.PIXEL, rows["dec_err"].value),
    ):
        assert 0.5 < np.mean(abs(error) < quoted) < 0.86


@pytest.mark.parametrize("zoom", [1, 2])
@pytest.mark.parametrize("offset", [0, 1, 2.5])
def test_a_position_on_a_galaxy_gives_the_point_there(offset, zoom):
    place = (64, 64 + offset / fields.PIXEL)
    image = (
        draw(galsim.Sersic(1.5, 1.8, flux=40), 64, 64) + fields.star(SHAPE, *place, 4) + fields.noise(SHAPE)
    )
    point, sky = catalogue(image, zoom, positions=at([place, (20, 100)]))
    assert point["flux_point"].value == pytest.approx(4, rel=0.1)
    assert point["flux"].value == pytest.approx(4 if offset else 44, rel=0.1)
    assert not point["flags"] & SourceFlag.UNSUPPORTED
    assert abs(sky["flux_point"]) < 3 * sky["flux_point_err"]
    detected = catalogue(image, zoom)
    separation = np.hypot(*(detected["place"] - (20, 100)).T) * fields.PIXEL
    assert sky["match_id"] == detected["id"][separation.argmin()]
    assert sky["separation"].to_value("arcsec") == pytest.approx(separation.min(), rel=1e-3)


@pytest.mark.parametrize("pixels", [2, 4, 7])
def test_close_positions_are_fitted_together_and_a_repeated_one_once(pixels):
    places = [(64, 60), (64, 60 + pixels), (64, 60)]
    image = fields.star(SHAPE, *places[0], 10) + fields.star(SHAPE, *places[1], 5) + fields.noise(SHAPE)
    table = catalogue(image, 1, positions=at(places))
    for name in ("flux", "flux_point"):
        np.testing.assert_allclose(table[name].value, [10, 5, 10], rtol=0.04)


@pytest.mark.parametrize(("flux", "offset"), [(4, 1.5), (10, 2), (100, 2)])
def test_a_star_on_a_disc_and_the_disc_each_have_a_row(flux, offset):
    places = [(64, 64), (64, 64 + offset / fields.PIXEL)]
    image = (
        fields.galaxy(SHAPE, *places[0], 30, 1.7) + fields.star(SHAPE, *places[1], flux) + fields.noise(SHAPE)
    )
    table = catalogue(image, 2)
    assert len(table) == 2
    np.testing.assert_allclose(rows_at(table, places)["flux"].value, [30, flux], rtol=0.06)


def test_ellipticals_keep_their_rows_beside_brighter_stars():
    shape = (256, 256)
    galaxies = fields.grid(shape, 64)
    angles = np.arange(len(galaxies))
    stars = galaxies + 5.5 * np.transpose([np.sin(angles), np.cos(angles)])
    image = fields.noise(shape) + sum(fields.star(shape, *place, 100) for place in stars)
    for place, radius in zip(galaxies, np.linspace(0.9, 2, len(galaxies)), strict=True):
        image += draw(galsim.Sersic(3, radius, flux=30), *place, shape)
    np.testing.assert_allclose(rows_at(catalogue(image, 2), galaxies)["flux"].value, 30, rtol=0.15)


def test_the_images_of_a_quasar_do_not_take_the_light_of_its_lens():
    places, fluxes = 64 + 3.8 * np.array([(1, 0.1), (-0.2, 1), (-0.9, 0), (0.1, -1)]), [9, 7, 3, 5]
    image = sum(fields.star(SHAPE, *place, flux) for place, flux in zip(places, fluxes, strict=True))
    image += draw(galsim.Sersic(3, 0.8, flux=14), 64, 64) + fields.noise(SHAPE)
    np.testing.assert_allclose(rows_at(catalogue(image, 2), places)["flux"].value, fluxes, rtol=0.06)


def test_a_ring_and_its_knots_stay_with_their_galaxy():
    shape = (160, 160)
    radius = np.hypot(*(np.indices(shape) - 80)) * fields.PIXEL
    ring = np.exp(-0.5 * ((radius - 4) / 0.7) ** 2)
    image = fields.galaxy(shape, 80, 80, 60, 1.5) + fields.blur(40 * ring / ring.sum()) + fields.noise(shape)
    for angle in (0.3, 1.5, 2.4, 4.0, 5.2):
        image += fields.galaxy(shape, 80 + 15 * np.sin(angle), 80 + 15 * np.cos(angle), 2, 0.3)
    assert catalogue(image, 2)["flux"].value == pytest.approx([110], rel=0.08)


@pytest.mark.parametrize("kind", ["step", "trail", "row"])
def test_artefacts_are_flagged_and_an_edge_on_galaxy_is_not(kind):
    shape = (256, 256)
    y, x = np.indices(shape)
    artefact = {
        "step": 2.5 * (y > 170),
        "trail": 3 * np.exp(-((0.3 * x + y - 200) ** 2) / 12),
        "row": 4 * (y == 180),
    }
    image = (
        fields.galaxy(shape, 60, 90, 40, 3, 0.12, 20) + fields.star(shape, 50, 200, 3) + fields.noise(shape)
    )
    table = catalogue(image + fields.NOISE * artefact[kind], 2)
    assert len(table) > 2 or kind == "step"
    real = table[table["flags"] & SourceFlag.ARTEFACT == 0]
    assert (spatial.KDTree(real["place"]).query([(60, 90), (50, 200)])[0] < 1).all()
    assert len(real) <= 3


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_weighted_shear_is_the_true_one_under_an_elliptical_psf(mirrored):
    shape, seeing = (128, 256), SEEING.shear(g1=-0.03, g2=0.05)
    body = galsim.Sersic(2, 0.6, flux=40).shear(q=0.5, beta=0 * galsim.degrees)
    image = fields.noise(shape) / 3
    for number, place in enumerate(fields.grid(shape, 64)):
        profile = body.rotate(22.5 * number * galsim.degrees).shear(g1=0.04, g2=-0.03)
        image += draw(profile, *place, shape, seeing)
    psf = draw(galsim.DeltaFunction(), 31, 31, (63, 63), seeing)
    cards = fields.header(shape, CD1_1=(1 if mirrored else -1) * fields.PIXEL / 3600)
    table = measure(fields.hdus(image, cards), psf=psf)
    found = [np.average(table[name], weights=table["shear_weight"]) for name in ("shear1", "shear2")]
    assert found == pytest.approx([0.04, 0.03 if mirrored else -0.03], abs=0.002)


def test_a_nucleus_has_its_own_colour_and_colours_share_their_errors():
    planes = [fields.galaxy(SHAPE, 64, 64, host, 1.5) + fields.star(SHAPE, 64, 64, 10) for host in (15, 45)]
    planes = np.array(planes) + fields.galaxy(SHAPE, 25, 100, 5, 0.8) + fields.noise((2, *SHAPE))
    faint, bright = measure(fields.hdus(planes, fields.viewer_header(SHAPE, "gr")), psf=fields.psf())
    assert [bright["flux_point_g"].value, bright["flux_point_r"].value] == pytest.approx([10, 10], rel=0.15)
    assert bright["color_g_r"].value == pytest.approx(2.5 * np.log10(55 / 25), abs=0.04)
    assert abs(faint["color_g_r"]) < 3 * faint["color_g_r_err"]
    assert faint["color_g_r_err"] < 0.85 * np.hypot(faint["mag_err_g"], faint["mag_err_r"])


def test_a_star_whose_whole_core_is_saturated_keeps_its_row():
    image = fields.star(SHAPE, 64, 64, 2e5)
    invvar = (image < 10) / fields.NOISE**2
    (row,) = rows_at(catalogue(image.clip(max=10) + fields.noise(SHAPE), 2, invvar=invvar), [(64, 64)])
    assert row["flags"] & SourceFlag.SATURATED


def test_a_psf_that_varies_is_followed():
    shape = (384, 384)
    places = fields.grid(shape, 32)
    image = sum(fields.star(shape, y, x, 20, 1 + 0.3 * x / 384) for y, x in places) + fields.noise(shape)
    table = measure(fields.hdus(image))
    assert np.mean(table["p_star"] > 0.5) > 0.95
    np.testing.assert_allclose(table["flux"].value, 20, rtol=0.06)


def test_the_catalogue_does_not_depend_on_the_threads():
    source = fields.hdus(fields.star_field()[0] + fields.galaxy((96, 96), 40, 30, 20, 2))
    one, three = (measure(source, psf=fields.psf(), threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one["flux"], three["flux"])


def test_the_model_of_a_galaxy_leaves_its_neighbour(scale):
    star = fields.star(SHAPE, 62, 72, 5)
    galaxy = fields.galaxy(SHAPE, 64.4, 63.2, 60, 1.2, 0.6, 40) + fields.star(SHAPE, 64.4, 63.2, 10)
    result = superresolve(fields.hdus(galaxy + star + fields.noise(SHAPE)), scale=scale, psf=fields.psf())
    model = source_model(result, whole(SHAPE))
    np.testing.assert_allclose(model.position, (64.4, 63.2), atol=0.05)
    np.testing.assert_allclose(model.observed[0], galaxy, atol=0.01 * galaxy.max())
    assert model.sharpened.sum() == pytest.approx(70, rel=0.02)
    left = result.data - model.sharpened[0]
    assert fields.aperture(left, 62, 72, 0.8, scale)[0] == pytest.approx(5, rel=0.15)
    assert abs(fields.aperture(left, 64.4, 63.2, 0.8, scale)[0]) < 1
    assert source_model(superresolve(fields.hdus(fields.noise((64, 64))), fwhm=1.1), whole((64, 64))) is None


def test_a_row_of_bright_neighbours_is_no_trail():
    image = fields.star(SHAPE, 64, 12, 0.6) + fields.noise(SHAPE)
    image += sum(fields.galaxy(SHAPE, 64, x, 40, 1.0) for x in (42, 62, 82))
    assert not (catalogue(image, 1)["flags"] & SourceFlag.ARTEFACT).any()
