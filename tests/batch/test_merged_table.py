import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from astro_fluxflow import FluxFlowWarning, SourceFlag, measure, measure_many, superresolve

from .. import fields

SHAPE = (80, 200)
SKY = WCS(fields.header(SHAPE))
# The west image ends at x = 130, and the east one starts at 70. The galaxy is just beyond the former.
STARS = [(20, 20), (60, 78), (20, 100), (62, 112), (30, 180)]
GALAXY = (35, 134)
BRIGHTNESS = {"g": 1, "r": 2, "i": 3, "z": 4}
MEASURE = ("photometry", "in", "--psf", "psf.fits", "--threads", 1)


def write(name, left, right, bands="r", noise=1, **cards):
    light = sum(fields.star(SHAPE, y, x, 10) for y, x in STARS) + fields.galaxy(SHAPE, *GALAXY, 40, 1.5)
    cube = np.array(
        [BRIGHTNESS[band] * light + noise * fields.noise(SHAPE, left + ord(band)) for band in bands]
    )
    header = fields.header(SHAPE, **{"BANDS" if bands[1:] else "FILTER": bands, **cards})
    header["CRPIX1"] -= left
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    fields.hdus(cube[..., left:right].squeeze(), header, (noise * fields.NOISE) ** -2).writeto(name)


def read(name="all.fits"):
    return Table.read(name).filled(np.nan)


def by_x(table):
    return table[np.argsort(-table["ra"])]


@pytest.fixture(autouse=True)
def _psf_file(tmp_path):
    fits.writeto(tmp_path / "psf.fits", fields.psf())


@pytest.fixture
def pair(run):
    write("in/west.fits", 0, 130)
    write("in/east.fits", 70, 200)


def test_each_source_is_listed_once_from_the_image_that_holds_it_best(run, pair):
    run(*MEASURE, "-o", "all.fits", "--regions", "all.reg")
    table = read()
    assert list(table["id"]) == [1, 2, 3, 4, 5, 6]
    table = by_x(table)
    np.testing.assert_allclose(table["flux"], [20, 20, 20, 20, 80, 20], rtol=0.05)
    assert list(table["image"][[0, 1, 3, 4, 5]]) == ["west.fits"] * 2 + ["east.fits"] * 3
    alone = measure("in/east.fits", psf="psf.fits")
    ours = table[table["image"] == "east.fits"]
    for name in ("flux", "x", "r_half"):
        np.testing.assert_array_equal(ours[name], alone[name].value[ours["id_in_image"] - 1])
        assert (table[name].unit, table[name].description) == (alone[name].unit, alone[name].info.description)
    assert [table.meta[key] for key in ("NIMAGES", "NFAILED", "BAND", "MAGZERO")] == [2, 0, "r", 22.5]
    assert "IMGFILE" not in table.meta
    assert Path("all.reg").read_text().count("ellipse") == 6
    assert sorted(path.name for path in Path().iterdir()) == ["all.fits", "all.reg", "in", "psf.fits"]


@pytest.mark.parametrize("name", ["all.fits", "all.ecsv", "all.vot", "all.csv"])
def test_each_target_has_one_row_in_order(run, pair, name):
    sky = SKY.pixel_to_world([112, 900, 78, 20, 112], [62, 0, 60, 60, 62])
    rows = [f"T{row},{each.ra.deg},{each.dec.deg}" for row, each in enumerate(sky)]
    Path("t.csv").write_text("\n".join(["name,ra,dec", *rows, "blank,,"]))
    run(*MEASURE, "--positions", "t.csv", "-o", name)
    table = Table.read(name)
    assert list(table["name"]) == ["T0", "T1", "T2", "T3", "T4", "blank"]
    assert list(np.ma.filled(table["image"].astype(str), "")) == [
        *("east.fits", "", "west.fits", "west.fits", "east.fits", "")
    ]
    flux = np.ma.filled(table["flux"], np.nan)
    np.testing.assert_allclose(flux, [20, np.nan, 20, 0, 20, np.nan], atol=1)
    assert list(table["flags"] & SourceFlag.NO_DATA > 0) == list(np.isnan(flux))
    np.testing.assert_allclose(table["ra"][:5], sky.ra.deg)


def test_targets_on_no_image_and_empty_images_give_a_table(run):
    for seed in (1, 2):
        fields.hdus(fields.noise((64, 64), seed)).writeto(f"{seed}.fits")
    measure_many(["1.fits", "2.fits"], output="none.fits", fwhm=1.1)
    assert len(Table.read("none.fits")) == 0
    measure_many(["1.fits", "2.fits"], output="off.fits", fwhm=1.1, positions=SkyCoord(10, 10, unit="deg"))
    assert Table.read("off.fits")["flags"][0] & SourceFlag.NO_DATA


def test_the_deeper_of_two_images_wins_whatever_their_order_and_folders(run):
    write("in/a/field.fits", 0, 130, noise=3)
    write("in/b/field.fits", 1, 130)
    write("in/c/field.fits", 2, 130, noise=2)
    run(*MEASURE, "-o", "all.fits")
    assert list(by_x(read())["image"][:4]) == ["b/field.fits"] * 4


def test_a_column_holds_one_band_although_the_images_differ(run):
    write("in/north.fits", 0, 130, "grz")
    write("in/south.fits", 70, 200, "griz")
    write("in/single.fits", 0, 60, "r", CRVAL2=5.0)
    run(*MEASURE, "-o", "all.fits")
    table = read()
    assert table.meta["BAND"] == "r"
    stars = table[table["flux"] < 50]
    np.testing.assert_allclose(stars["flux"], [20] * 6, rtol=0.05)
    for name in ("flux", "mag_err", "flux_point", "flux_aper_0p5"):
        np.testing.assert_array_equal(table[name], table[f"{name}_r"])
    np.testing.assert_allclose(table["mass_proxy"], 3 * table["flux"])
    assert list(np.isfinite(table["flux_i"])) == list(table["image"] == "south.fits")
    assert list(np.isfinite(table["color_g_r"])) == list(table["image"] != "single.fits")


def test_a_sharpened_image_of_any_scale_wins_over_its_coadd(run, scale):
    write("in/field.fits", 0, 60)
    superresolve("in/field.fits", psf="psf.fits", scale=scale).write("in/sharp.fits")
    with pytest.warns(FluxFlowWarning, match="only 1 of the 2 images"):
        measure_many("in", output="all.fits")
    assert list(read()["image"]) == ["sharp.fits"]


def test_single_bands_of_one_sky_are_refused(run):
    write("in/g.fits", 0, 60, "g")
    write("in/r.fits", 0, 60, "r")
    assert "different bands" in run(*MEASURE, "-o", "all.fits", status=1).stderr
    assert not Path("all.fits").exists()


@pytest.mark.parametrize(
    ("cards", "message"), [({"BUNIT": "adu"}, "its flux is in"), ({"FILTER": None}, "not name its band")]
)
def test_an_image_that_cannot_share_the_columns_fails_alone(run, cards, message):
    write("in/a.fits", 0, 60, **cards)
    write("in/b.fits", 160, 200)
    assert message in run(*MEASURE, "-o", "all.fits", status=1).stderr
    assert list(read()["image"]) == ["b.fits"]


def test_a_bad_input_fails_alone_and_resume_measures_only_that(run, pair):
    def statuses(**options):
        outcomes = measure_many("in", output="in/all.fits", psf="psf.fits", resume=True, **options)
        assert {each.output for each in outcomes} == {Path("in/all.fits")}
        return [each.status for each in outcomes]

    shutil.move("in/east.fits", "east.fits")
    Path("in/east.fits").write_text("not an image")
    assert statuses() == ["failed", "done"]
    assert read("in/all.fits").meta["NFAILED"] == 1
    assert statuses() == ["failed", "skipped"]
    shutil.move("east.fits", "in/east.fits")
    assert statuses() == ["done", "skipped"]
    assert len(read("in/all.fits")) == 6
    assert statuses() == ["skipped", "skipped"]
    assert statuses(apertures=[3]) == ["done", "done"]
    assert sorted(path.name for path in Path("in").iterdir()) == ["all.fits", "east.fits", "west.fits"]


def test_dask_gives_the_same_table(run, pair):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 1, "processes": False, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with distributed.Client(**settings, protocol="tcp://", set_as_default=False) as client:
        measure_many("in", output="dask.ecsv", psf="psf.fits", client=client, threads=1)
    run(*MEASURE, "-o", "all.ecsv")
    assert Path("dask.ecsv").read_text() == Path("all.ecsv").read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-o all.txt", 1, "unknown table format"),
        ("-o in/east.fits --overwrite", 1, "is an input"),
        ("-o old.ecsv", 1, "already exists"),
        ("-o old.ecsv --resume", 1, "is of other folders"),
        ("-o all.fits --positions absent.csv", 1, "No such file"),
        ("-o all.fits --apertures -1", 1, "radii"),
        ("-o all.fits --segmentation map.fits", 2, "give one image"),
        ("-o all.fits --reference hst.fits", 2, "--output-dir"),
        ("-o all.fits --output-dir tables", 2, "not both"),
        ("-o all.fits --resume --overwrite", 2, "not both"),
        ("-o all.csv --resume", 2, "CSV"),
        ("--regions all.reg", 2, "--output for one table"),
    ],
)
def test_refusals_leave_everything_as_it_was(run, pair, arguments, status, message):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    Path("old.ecsv").write_text("mine")
    before = contents()
    assert message in run(*MEASURE, *arguments.split(), status=status).stderr
    assert contents() == before
