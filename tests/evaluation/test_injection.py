from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table

import astro_fluxflow as aff
from astro_fluxflow.evaluation import features
from astro_fluxflow.evaluation.artificial import STAMP_SIDE, Sersic, Source
from astro_fluxflow.evaluation.completeness import half_point

from .. import fields

SHAPE = (192, 192)
DEPTH = 22.5 - 2.5 * np.log10(5 * fields.NOISE / np.linalg.norm(fields.psf()))
CENTRE = np.array([63.8, 64.3])


def blank(shape=SHAPE, **cards):
    return fields.hdus(fields.noise(shape), fields.header(shape, **cards))


def drawn(**description):
    source = Source(mags=np.array([22.5]), **description)
    return source.draw(fields.psf()[None], CENTRE, fields.PIXEL)[0]


@pytest.fixture(scope="module")
def stars():
    return aff.inject(blank(), kind="star", mags=(DEPTH - 2.5, DEPTH + 1.5), count=140, fwhm=fields.SEEING)


def test_a_star_and_a_pair_are_the_psf_at_their_positions():
    shape = STAMP_SIDE, STAMP_SIDE
    assert drawn(kind="star") == pytest.approx(fields.star(shape, *CENTRE), abs=2e-5)
    step = np.array([1, 2])
    pair = fields.star(shape, *CENTRE + step, 0.5) + fields.star(shape, *CENTRE - step, 0.5)
    assert drawn(kind="pair", offset=(2 + 1j) * fields.PIXEL) == pytest.approx(pair, abs=2e-5)


@pytest.mark.parametrize("index", [0.7, 1.0, 4.0])
def test_a_galaxy_is_as_galsim_draws_it(index):
    galsim = pytest.importorskip("galsim")
    profile = galsim.Sersic(index, half_light_radius=0.8 * 0.5**0.5).shear(q=0.5, beta=0.6 * galsim.radians)
    psf = galsim.InterpolatedImage(galsim.Image(fields.psf(), scale=fields.PIXEL))
    expected = galsim.Convolve(profile, psf).drawImage(
        nx=STAMP_SIDE, ny=STAMP_SIDE, scale=fields.PIXEL, offset=CENTRE[::-1] - 63.5, method="no_pixel"
    )
    ours = drawn(kind="galaxy", galaxy=Sersic(0.8, index, 0.5, 0.6))
    assert abs(ours - expected.array).max() < 0.004 * ours.max()


def test_half_of_the_stars_are_found_at_the_matched_filters_depth(stars):
    assert stars.meta["DEPTH"] == pytest.approx(DEPTH, abs=0.15)
    assert stars.meta["MAG50"] == pytest.approx(DEPTH, abs=0.3)
    bright = stars[stars["true_mag"].value < DEPTH - 1.5]
    assert bright["recovered"].all()
    assert np.median((bright["mag"] - bright["true_mag"]).value) == pytest.approx(0, abs=0.05)
    for axis in ("x", "y"):
        assert np.median((bright[axis] - bright[f"true_{axis}"]).value) == pytest.approx(0, abs=0.15)


def test_a_missed_source_has_a_row_without_measurements(stars):
    missed = stars[~stars["recovered"]]
    assert len(missed) > 20
    assert np.isnan(missed["flux"]).all()
    assert (missed["flags"] == aff.SourceFlag.UNSUPPORTED).all()
    assert stars["id"].tolist() == list(range(1, 141))


@pytest.mark.parametrize("name", ["stars.fits", "stars.ecsv"])
def test_a_table_that_is_read_back_gives_the_same_summary(stars, name, tmp_path):
    aff.write_table(stars, tmp_path / name)
    table = Table.read(tmp_path / name)
    assert aff.injection_summary(table) == aff.injection_summary(stars)
    assert len(aff.plot_injection(table).axes) == 2


def test_the_fields_own_stars_are_not_taken_for_added_ones():
    crowded = fields.star_field((96, 96), spacing=12, flux=3)[0]
    table = aff.inject(fields.hdus(crowded), kind="star", mags=(29, 30), count=45, fwhm=fields.SEEING)
    assert not table["detected"].any()
    assert "MAG50" not in table.meta
    assert "do not show the magnitude" in aff.injection_summary(table)


def test_the_psf_is_measured_before_anything_is_added():
    with pytest.raises(aff.InputError, match="no star"):
        aff.inject(blank(), kind="star", mags=(18, 19), count=20)
    table = aff.inject(fields.hdus(fields.star_field()[0]), kind="star", mags=(19, 20), count=9)
    assert table.meta["PSFSRC"] == "stars"
    assert np.nanmedian(table["p_star"]) > 0.9


def test_galaxies_come_back_with_their_sizes_and_angles_on_a_turned_image():
    step = fields.PIXEL / 3600
    image = blank(CD1_1=0.6 * step, CD1_2=0.8 * step, CD2_1=-0.8 * step, CD2_2=0.6 * step)
    table = aff.inject(image, kind="galaxy", mags=(19, 20), count=20, psf=fields.psf())
    assert np.median(table["r_half"].value / table["true_r_half"].value) == pytest.approx(1, abs=0.05)
    turn = (table["position_angle"] - table["true_position_angle"]).value
    assert np.median(abs((turn + 90) % 180 - 90)) < 3


def test_a_cube_gets_its_colours_through_each_bands_psf():
    shape = (96, 96)
    cube = fields.hdus(
        np.array([fields.noise(shape, seed) for seed in range(3)]), fields.viewer_header(shape, "grz")
    )
    options = {"kind": "star", "mags": (19, 20), "count": 6, "fwhm": {"g": 1.5, "r": 1.2, "z": 0.9}}
    table = aff.inject(cube, colors={"g": 1, "z": -0.5}, **options)
    assert (table["true_mag"] == table["true_mag_r"]).all()
    assert table["color_g_r"].value == pytest.approx(1, abs=0.06)
    assert table["color_r_z"].value == pytest.approx(0.5, abs=0.06)
    one = aff.inject(cube, band="z", **options)
    assert one["mag"].value == pytest.approx(one["true_mag"].value, abs=0.06)


def test_sources_are_added_only_where_there_are_data():
    image = fields.noise((96, 192))
    image[:, :120] = np.nan
    table = aff.inject(fields.hdus(image), kind="star", mags=(20, 21), count=12, fwhm=fields.SEEING)
    assert table["recovered"].all()
    assert table["true_x"].value.min() > 2 * 120


def test_a_cutout_takes_its_psf_from_around_it_and_the_seed_chooses_the_sources():
    image = fields.hdus(fields.star_field(SHAPE, spacing=96)[0])
    options = {"kind": "star", "mags": (20, 21), "count": 4, "center": (150.1, 2.2), "size": 16}
    first, again, other = (aff.inject(image, seed=seed, **options) for seed in (1, 1, 2))
    assert first["mag"].value == pytest.approx(first["true_mag"].value, abs=0.1)
    assert (first["flux"] == again["flux"]).all()
    assert (first["true_x"] != other["true_x"]).all()


@pytest.mark.parametrize(
    ("kind", "mags", "separations", "expected"),
    [
        ("pair", (19, 20), (1.2, 1.5), 1),
        ("pair", (21, 22), (0.1, 0.15), 0),
        ("arc", (20, 20.5), (1.8, 2.2), 1),
        ("arc", (27, 28), (1.8, 2.2), 0),
    ],
)
def test_pairs_and_arcs_are_recovered_only_if_they_can_be_seen(kind, mags, separations, expected):
    table = aff.inject(blank(), kind=kind, mags=mags, separations=separations, count=16, psf=fields.psf())
    assert table["detected"].all()
    assert table["recovered"][table["true_kind"] == kind].mean() == pytest.approx(expected, abs=0.1)
    assert (table.meta["CONTROLS"], table.meta["INVENTED"]) == (4, 0)
    assert f"were shown as {kind}s" in aff.injection_summary(table)
    assert len(aff.plot_injection(table).axes) == 3


def test_a_control_that_looks_like_a_pair_counts_as_invented():
    crowded = fields.star_field(SHAPE, spacing=12, flux=8)[0]
    table = aff.inject(fields.hdus(crowded), kind="pair", mags=(20, 20.5), count=40, psf=fields.psf())
    assert table.meta["INVENTED"] == table["invented"].sum() > 0
    assert not table["recovered"][table["invented"]].any()


def test_an_arc_is_sought_where_it_was_added():
    arc = Source(
        kind="arc", mags=np.array([19]), offset=2j, galaxy=Sersic(0.7, 4, 1, 0), lens_mags=np.array([20])
    )
    image = arc.draw(fields.psf(0.6)[None], CENTRE, fields.PIXEL)[0]
    stamp = features.stamp_around(image, CENTRE, 1, features.RIDGE_REACH)
    shown = [features.shows_arc(*stamp, fields.NOISE, middle) for middle in (0, 2j, -2j, 2, 1j)]
    assert shown == [True, True, False, False, False]


def test_the_half_point_and_its_error_are_those_of_repeated_trials():
    rng = np.random.default_rng(0)
    mags = rng.uniform(21, 26, (60, 300))
    # The curve's top of 0.8 moves the half point from 24 to 23.9.
    found = rng.random(mags.shape) < 0.8 / (1 + np.exp((mags - 24) / 0.2))
    halves, errors = np.transpose(list(map(half_point, mags, found)))
    assert halves.mean() == pytest.approx(23.9, abs=0.04)
    assert errors.mean() == pytest.approx(halves.std(), rel=0.35)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "comet"}, "kind must be one of"),
        ({"mags": 22}, "mags must be two numbers"),
        ({"mags": (np.nan, 22)}, "mags must be two numbers"),
        ({"count": 0}, "count must be an integer"),
        ({"separations": (1, 2)}, "only for pairs and arcs"),
        ({"kind": "arc", "separations": (1, 9)}, "from 0.5 to 3.0"),
        ({"colors": {"q": 1}}, "no band q"),
        ({"colors": 3}, "a number for each band"),
        ({"sale": 2}, "use scale"),
        ({"source": blank(BUNIT=None)}, "give zero_point"),
        ({"source": blank((24, 24)), "kind": "arc"}, "no room"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(aff.InputError, match=message):
        aff.inject(**{"source": blank(), "kind": "star", "mags": (20, 22), "fwhm": 1.1} | options)


def test_the_command_writes_prints_and_replaces_nothing_unasked(run, field_file):
    command = "inject", field_file, "--kind", "star", "--mags", "20,21", "--count", 8
    Path("stars.png").write_text("mine")
    assert "--overwrite" in run(*command, "-o", "stars.ecsv", "--plot", "stars.png", status=1).stderr
    assert not Path("stars.ecsv").exists()
    assert "is an input" in run(*command, "-o", field_file, "--overwrite", status=1).stderr
    printed = run(*command, "-o", "stars.ecsv", "--plot", "stars.png", "--overwrite").stdout
    table = Table.read("stars.ecsv")
    assert f"{table['recovered'].sum()} of 8 stars were recovered" in printed
    assert Path("stars.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_joins_bands(run):
    for seed, band in enumerate("gr"):
        fields.hdus(fields.noise((64, 64), seed), fields.header((64, 64), FILTER=band)).writeto(
            f"{band}.fits"
        )
    command = ["inject", "g.fits", "r.fits", "--kind=pair", "--mags=20,20", "--count=1", "--fwhm=1.1"]
    command += ["--colors=g=1", "--output=t.csv"]
    assert "--join" in run(*command, status=2).stderr
    run(*command, "--join")
    assert Table.read("t.csv")["true_mag_g"].tolist() == [21]


def test_another_table_has_no_summary(stars):
    with pytest.raises(aff.InputError, match="table from inject"):
        aff.injection_summary(Table({"mag": [20]}))
    with pytest.raises(aff.InputError, match="no stars left"):
        aff.injection_summary(stars[:0])
