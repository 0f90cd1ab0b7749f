import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from astropy.wcs import WCS

from astro_fluxflow import measure, write_table

from .. import fields
from ..evaluation.test_reference import draw

COLUMNS = "id ra dec x y flux flux_err mag mag_err mass_proxy e1 e2 size snr_observed flags"


@pytest.mark.parametrize("name", ["c.fits", "c.ecsv", "c.CSV", "c.vot"])
@pytest.mark.parametrize("flux", [30, 0])
def test_each_format_holds_the_catalogue(run, name, flux):
    fields.hdus(fields.star_field(flux=flux)[0]).writeto("campo é.fits")
    run("photometry", "campo é.fits", "--fwhm", 1.1, "-o", name)
    table = Table.read(name, format={"c.vot": "votable", "c.CSV": "csv"}.get(name))
    assert table.colnames[:15] == COLUMNS.split()
    assert len(table) == (4 if flux else 0)
    np.testing.assert_allclose(table["flux"].value, measure("campo é.fits", fwhm=1.1)["flux"].value)
    if name != "c.CSV":
        assert str(table["flux"].unit) == "nmgy"
        assert all(column.description for column in table.itercols())
        assert b"TABLEFMT" in Path(name).read_bytes()
    if name == "c.fits" and shutil.which("fitsverify"):
        assert "0 error(s)" in subprocess.run(["fitsverify", name], capture_output=True, text=True).stdout


def test_astropy_alone_reads_a_catalogue_without_a_warning(run, field_file):
    Path("t.csv").write_text("ra,dec\n150.1,2.2\n10,10\n")
    names = ["c.fits", "c.ecsv", "c.vot"]
    for name in names:
        run("photometry", field_file, "--positions", "t.csv", "-o", name)
    script = """
import sys
from astropy.table import QTable, Table
for name in sys.argv[1:]:
    for table in Table.read(name), QTable.read(name):
        assert [str(table[each].unit) for each in ("flux", "mag", "ra")] == ["nmgy", "mag", "deg"]
        assert table["flux"].info.description == "Total flux, without neighbours"
assert list(Table.read("c.fits")["flux"].mask) == [False, True]
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script, *names], check=True)
    assert fits.getval("c.fits", "TCOMM6", 1).endswith("[nmgy]")


def test_each_flag_is_counted(run, field_file):
    Path("t.csv").write_text("ra,dec\n150.1,2.2\n10,10\n20,20\n")
    said = run("photometry", field_file, "--positions", "t.csv", "--summary", "s.json").stderr
    counts = json.loads(Path("s.json").read_text())["outcomes"][0]["details"]["flags"]
    assert (counts["UNSUPPORTED"], counts["NO_DATA"]) == (3, 2)
    assert "SATURATED" not in said
    assert "UNSUPPORTED 3, NO_SHAPE 3, NO_DATA 2)" in said


def test_the_segmentation_map_holds_each_id(run, field_file, scale):
    run("superres", field_file, "--scale", scale, "-o", "sharp.fits")
    run("photometry", "sharp.fits", "--segmentation", "map.fits", "--apertures", "1.5")
    table, (labels, header) = Table.read("sharp_catalog.fits"), fits.getdata("map.fits", header=True)
    assert labels.shape == fits.getdata("sharp.fits").shape
    assert list(labels[WCS(header).world_to_array_index_values(table["ra"], table["dec"])]) == [1, 2, 3, 4]
    assert [name for name in table.colnames if "aper" in name] == ["flux_aper_1p5", "flux_aper_err_1p5"]


def test_a_table_that_the_user_extended_can_be_written(field_file, tmp_path):
    table = measure(field_file)
    table.meta.clear()
    table["sky"] = SkyCoord(table["ra"], table["dec"])
    table["note"] = MaskedColumn(["é"] * len(table), mask=table["id"] > 1, description="in µJy")
    write_table(table, tmp_path / "mine.fits")
    assert fits.getdata(tmp_path / "mine.fits")["note"][:2].tolist() == ["\\xe9", ""]


def test_labels_stay_text(run, field_file):
    Path("t.csv").write_text("id,ra,dec\n007,150.1,2.2\n1e3,150.101,2.2\n")
    run("photometry", field_file, "--positions", "t.csv")
    assert list(Table.read("field_catalog.fits")["name"]) == ["007", "1e3"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-o c.txt", 1, "unknown table format"),
        ("-o field.fits --overwrite", 1, "is an input"),
        ("--segmentation field.fits --overwrite", 1, "is an input"),
        ("--apertures -1", 1, "radii"),
        ("--positions absent.csv", 1, "No such file"),
        ("--plot p.png", 2, "needs --reference"),
        ("--reference r.fits --apertures 1", 2, "does not go with"),
    ],
)
def test_refusals_leave_everything_as_it_was(run, field_file, arguments, status, message):
    original = field_file.read_bytes()
    assert message in run("photometry", field_file, *arguments.split(), status=status).stderr
    assert [path.read_bytes() for path in Path().iterdir()] == [original]


def test_a_reference_gives_residuals_a_plot_and_metrics(run):
    draw(0.131, factor=1.1).writeto("image.fits")
    draw(0.0655, noise=2e-3).writeto("truth.fits")
    outcome = run("photometry", "image.fits", "--reference", "truth.fits", "--plot", "plot.png")
    assert "|delta_mag|: mean 0.10" in outcome.stdout
    assert len(Table.read("image_residuals.fits")) == 3
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    figures = json.loads(run("evaluate", "image.fits", "truth.fits", "--json").stdout)
    assert figures["flux_l1"] == pytest.approx(2.8, abs=0.2)
    assert "twice the truth's RMS" in run("evaluate", "image.fits", "truth.fits").stdout
