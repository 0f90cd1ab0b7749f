import numpy as np
import pytest
import sep
from astropy import units
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from scipy import spatial

from astro_fluxflow import InputError, SourceFlag, measure, superresolve
from astro_fluxflow.photometry.detection import extract

from .. import fields

SHAPE = (128, 128)
STAR_ERROR = fields.NOISE / np.linalg.norm(fields.psf())


@pytest.fixture(params=[1, 2, 4], ids=["coadd", "x2", "x4"])
def zoom(request):
    return request.param


def catalogue(image, zoom, cards=None, invvar=None, **options):
    """Measure a field as it is or sharpened, adding each row's (y, x) in survey pixels as ``place``."""
    source = fields.hdus(image, cards, invvar)
    if zoom == 1:
        table = measure(source, psf=fields.psf(), **options)
    else:
        table = measure(superresolve(source, scale=zoom, psf=fields.psf()), **options)
    table["place"] = (np.transpose([table["y"].value, table["x"].value]) + 0.5) / zoom - 0.5
    return table


def rows_at(table, places):
    distance, row = spatial.KDTree(table["place"]).query(places)
    assert np.max(distance) < 1.5
    return table[row]


def test_a_star_has_its_flux_position_and_significance(zoom):
    (row,) = catalogue(fields.star(SHAPE, 50.3, 70.8, 100) + fields.noise(SHAPE), zoom, mass_to_light=2)
    assert row["flux"].to_value("nanomaggy") == pytest.approx(100, rel=0.004)
    assert row["mag"].to_value("mag") == pytest.approx(17.5, abs=0.005)
    assert row["mag_err"].value == pytest.approx(1.0857 * (row["flux_err"] / row["flux"]).value, rel=1e-3)
    assert row["mass_proxy"] == 2 * row["flux"]
    assert row["snr_observed"] == pytest.approx(100 / STAR_ERROR, rel=0.12)
    assert row["flags"] == 0
    np.testing.assert_allclose(row["place"], (50.3, 70.8), atol=0.04)
    sky = WCS(fields.header(SHAPE)).pixel_to_world(70.8, 50.3)
    assert np.hypot(row["ra"] - sky.ra, row["dec"] - sky.dec) < 0.01 * units.arcsec


def disc_with_a_nucleus(shape):
    y, x = np.divide(shape, 2)
    return fields.galaxy(shape, y, x, 850, 5, 0.8) + fields.star(shape, y, x, 150) + fields.noise(shape)


def test_a_nucleus_does_not_stand_for_its_galaxy(zoom):
    (row,) = rows_at(catalogue(disc_with_a_nucleus((400, 400)), zoom), [(200, 200)])
    assert row["flux"].value == pytest.approx(1000, rel=0.03)
    assert row["size"].value > 0.2
    assert row["flags"] == 0


@pytest.mark.parametrize("side", [48, 90])
def test_a_galaxy_that_fills_the_image_is_flagged(side, zoom):
    part = slice(200 - side // 2, 200 + side // 2)
    (row,) = rows_at(catalogue(disc_with_a_nucleus((400, 400))[part, part], zoom), [(side / 2, side / 2)])
    assert row["flags"] & SourceFlag.EDGE


@pytest.mark.parametrize(("kind", "snr"), [("star", 15), ("star", 100), ("galaxy", 40), ("galaxy", 300)])
def test_errors_describe_the_scatter(kind, snr, zoom):
    shape, flux = (336, 336), snr * STAR_ERROR
    places, options = fields.grid(shape, 42), {"radius": 0.6, "ratio": 0.6} if kind == "galaxy" else {}
    image = sum(getattr(fields, kind)(shape, y, x, flux, **options) for y, x in places) + fields.noise(shape)
    rows = rows_at(catalogue(image, zoom), places)
    assert 0.6 < np.sqrt(np.mean(((rows["flux"].value - flux) / rows["flux_err"].value) ** 2)) < 1.35


def test_results_do_not_change_with_the_scale():
    image = fields.galaxy(SHAPE, 40, 40, 8, 0.7) + fields.star(SHAPE, 90, 80, 0.6) + fields.noise(SHAPE)
    coarse, fine = (catalogue(image, zoom) for zoom in (2, 4))
    np.testing.assert_allclose(fine["mag"], coarse["mag"], atol=0.015 * units.mag)
    np.testing.assert_allclose(fine["snr_observed"], coarse["snr_observed"], rtol=0.02)


@pytest.mark.parametrize("smoothing", [0, 0.45, 0.8])
def test_noise_gives_an_empty_table(smoothing, zoom):
    table = catalogue(fields.noise((300, 300), smoothing=smoothing), zoom)
    assert len(table) == 0
    assert table["flux"].unit == "nanomaggy"


def test_unsupported_peaks_are_listed_only_on_request(scale):
    shape = (200, 200)
    image = sum(fields.star(shape, y, x, 4.5 * STAR_ERROR) for y, x in fields.grid(shape, 40)) + fields.noise(
        shape
    )
    plain, every = (catalogue(image, scale, include_unsupported=asked) for asked in (False, True))
    doubtful = every["flags"] & SourceFlag.UNSUPPORTED != 0
    assert doubtful.any()
    assert plain["snr_observed"].min() > 4.3
    np.testing.assert_array_equal(every["flux"][~doubtful], plain["flux"])


def test_a_close_pair_is_separated(scale):
    places = 64 + np.outer([-0.5, 0.5], [0.6, 0.8]) * 0.7 * fields.SEEING / fields.PIXEL
    table = catalogue(
        sum(fields.star(SHAPE, *at, 50 * STAR_ERROR) for at in places) + fields.noise(SHAPE), scale
    )
    np.testing.assert_allclose(table["place"], places, atol=0.4)
    np.testing.assert_allclose(table["flux"].value, 50 * STAR_ERROR, rtol=0.15)
    assert (table["flags"] & SourceFlag.BLENDED).all()


def test_faint_edge_on_discs_are_not_split():
    shape = (400, 400)
    places = fields.grid(shape, 40)
    discs = (fields.galaxy(shape, y, x, 33 * STAR_ERROR, 0.7, 0.2, 7 * y + x) for y, x in places)
    table = catalogue(fields.noise(shape) + sum(discs), 2)
    assert (spatial.KDTree(table["place"]).query_ball_point(places, 8, return_length=True) == 1).mean() > 0.98


def test_a_neighbour_adds_no_flux_or_significance(scale):
    image = fields.star(SHAPE, 64, 60, 100) + fields.star(SHAPE, 64, 71, 1) + fields.noise(SHAPE)
    row = rows_at(catalogue(image, scale), (64, 71))
    assert row["flux"].value == pytest.approx(1, abs=0.2)
    assert row["snr_observed"] == pytest.approx(1 / STAR_ERROR, rel=0.25)


def test_a_huge_galaxy_is_one_row_with_its_outskirts(zoom):
    shape = (300, 300)
    table = catalogue(fields.galaxy(shape, 150, 150, 5000, 9, 0.7) + fields.noise(shape), zoom)
    assert table["flux"].value == pytest.approx([5000], rel=0.03)


def test_a_crowded_field_keeps_its_catalogue(zoom):
    rng, points = np.random.default_rng(0), np.zeros(SHAPE)
    points[*rng.integers(4, 124, (2, 300))] = rng.uniform(2, 20, 300)
    table = catalogue(fields.blur(points) + fields.noise(SHAPE), zoom)
    assert len(table) > (50 if zoom == 1 else 150)
    assert table["flux"].value.sum() == pytest.approx(points.sum(), rel=0.1)


def test_sep_gets_the_room_it_needs_and_its_limits_back():
    image = np.ones((600, 600))
    image[4::16, 4::16] = image[5::16, 4::16] = image[4::16, 5::16] = 100
    limits = sep.get_extract_pixstack(), sep.get_sub_object_limit()
    assert len(extract(image, 0.5, minarea=3, filter_kernel=None, clean=False, deblend_cont=0)[0]) == 38**2
    assert (sep.get_extract_pixstack(), sep.get_sub_object_limit()) == limits


@pytest.mark.parametrize("level", [-3, 200])
def test_a_sky_level_is_taken_off(level, zoom):
    (row,) = catalogue(fields.star(SHAPE, 64, 64, 5) + fields.noise(SHAPE) + level * fields.NOISE, zoom)
    assert row["flux"].value == pytest.approx(5, rel=0.03)
    assert row["flux_aper_2"].value == pytest.approx(5, rel=0.06)


@pytest.mark.parametrize("sigmas", [6, 24])
def test_a_tilted_sky_is_taken_off(sigmas, zoom):
    image, places = fields.star_field((225, 225), 75)
    table = catalogue(image + np.linspace(-0.5, 0.5, 225) * sigmas * fields.NOISE, zoom)
    assert table["flux"].value == pytest.approx([30] * len(places), rel=0.02)


def test_a_sky_stripe_is_no_source():
    shape = (400, 600)
    stripe = 1.5 * fields.NOISE * np.exp(-0.5 * ((np.arange(400) - 150) / 25) ** 2)[:, None]
    table = catalogue(fields.noise(shape) + stripe + fields.star(shape, 150, 300, 3), 2)
    assert table["flux"].value == pytest.approx([3], rel=0.06)


def test_empty_sky_beyond_the_data_changes_no_flux():
    shape = (600, 100)
    image = fields.noise(shape) + fields.galaxy(shape, 590, 50, 5, 1.5)
    alone, padded = (catalogue(np.pad(image, [(0, rows), (0, 0)]), 1) for rows in (0, 900))
    assert padded["flux"].value == pytest.approx(alone["flux"].value, rel=0.03)


def test_faults_are_flagged(zoom):
    places = [(3, 30), (40, 90), (100, 30), (105, 110)]
    image = sum(fields.star(SHAPE, *at, flux) for at, flux in zip(places, (20, 2000, 5, 20), strict=True))
    invvar = (image < 20) / fields.NOISE**2
    invvar[:, 32] = 0
    rows = rows_at(catalogue(image.clip(max=20) + fields.noise(SHAPE), zoom, invvar=invvar), places)
    assert (rows["flags"][:3] & [SourceFlag.EDGE, SourceFlag.SATURATED, SourceFlag.MISSING_DATA]).all()
    assert rows["flags"][3] == 0
    assert np.isnan(rows["flux_aper_2"][0])


def test_colours_hold_between_bands_of_different_seeing():
    widths, colours = {"g": 1.5, "r": 1.2, "z": 0.9}, np.array([0.5, 1, 2])
    planes = [
        fields.galaxy(SHAPE, 60, 60, 40 * k, 0.6, fwhm=w)
        for k, w in zip(colours, widths.values(), strict=True)
    ]
    planes[0] += fields.star(SHAPE, 100, 30, 1, 1.5)
    cube = np.array(planes) + fields.noise((3, *SHAPE))
    stamps = {band: fields.psf(width) for band, width in widths.items()}
    result = superresolve(fields.hdus(cube, fields.viewer_header(SHAPE, "grz")), psf=stamps)
    galaxy, blue = measure(result)
    np.testing.assert_allclose([galaxy[f"flux_{band}"].value for band in widths], 40 * colours, rtol=0.02)
    np.testing.assert_allclose([blue[f"flux_{band}"].value for band in widths], [1, 0, 0], atol=0.2)
    assert galaxy["flux"] == galaxy["flux_r"]
    assert measure(result, band="z")["flux"].value == pytest.approx([80], rel=0.02)


def test_apertures_hold_the_light_of_the_measured_image():
    clean = fields.star(SHAPE, 64, 64, 500)
    before, after = (catalogue(clean + fields.noise(SHAPE), zoom, apertures=[0.5, 3])[0] for zoom in (1, 2))
    assert before["flux_aper_3"].value == pytest.approx(fields.aperture(clean, 64, 64, 3)[0], rel=0.002)
    assert before["flux_aper_err_0p5"].value == pytest.approx(
        fields.NOISE * np.pi**0.5 * 0.5 / 0.262, rel=0.1
    )
    assert before["flux_aper_0p5"].value < 200 < 450 < after["flux_aper_0p5"].value
    assert after["flux_aper_err_0p5"].value > STAR_ERROR


def test_an_uncalibrated_image_has_no_magnitudes():
    table = catalogue(fields.star_field()[0], 1, fields.header((96, 96), BUNIT="adu"))
    assert table["flux"].unit == "adu"
    assert np.isnan(table["mag"]).all()


def test_a_stored_output_gives_the_catalogue_of_the_result(field_file, tmp_path, scale):
    result, path = superresolve(field_file, scale=scale), tmp_path / "out.fits"
    result.write(path)
    expected = measure(result)
    with fits.open(path) as hdus:
        for table in (measure(path), measure(hdus)):
            for name in expected.colnames:
                np.testing.assert_allclose(table[name].value, expected[name].value, rtol=1e-4, atol=1e-5)
        hdus[:2].writeto(tmp_path / "part.fits")
    with pytest.raises(InputError, match=r"part\.fits: .*partial copy"):
        measure(tmp_path / "part.fits")
    with pytest.raises(InputError, match="holds its own fwhm"):
        measure(path, fwhm=1.0)


def test_apertures_on_a_real_cutout_match_the_survey(real_sky):
    tractor = Table.read(real_sky / "legacy/cat-ls-dr10.fits", unit_parse_strict="silent")
    cutout = real_sky / "legacy/cutout_192.6009_-28.2675.fits"
    table = measure(cutout, band="i", positions=tractor, apertures=[0.5, 0.75, 1, 1.5, 2])
    inside = np.isfinite(table["flux"])
    assert inside.sum() == 6
    ours = [table[f"flux_aper_{name}"][inside].value for name in ("0p5", "0p75", "1", "1p5", "2")]
    np.testing.assert_allclose(np.transpose(ours), tractor["apflux_i"][inside, :5].value, rtol=0.03)


@pytest.mark.parametrize("side", [96, 192], ids=["few stars", "many stars"])
@pytest.mark.parametrize("beta", [2.3, 3.5])
def test_errors_cover_the_wings_that_a_width_leaves_open(beta, side):
    shape = (side, side)
    image = sum(fields.star(shape, *place, 60, beta=beta) for place in fields.grid(shape, 48))
    table = measure(fields.hdus(image + fields.noise(shape)), fwhm=fields.SEEING)
    assert 0.3 < np.median(abs(table["flux"].value - 60) / table["flux_err"].value) < 1.3
