import csv
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.table import Table
from astropy.wcs import WCS

from astro_fluxflow import InputError, SourceFlag, UsageError, measure, superresolve, superresolve_many

from .. import fields


@pytest.mark.parametrize("sharpened", [False, True])
def test_every_position_gets_a_row_and_non_detections_are_unbiased(sharpened):
    shape, flux = (240, 240), 0.06
    places = fields.grid(shape, 24)
    image = sum(fields.star(shape, y, x, flux) for y, x in places[1:]) + fields.noise(shape)
    source = fields.hdus(image + fields.galaxy(shape, *places[0], 5, 0.5))
    sky = WCS(fields.header(shape)).pixel_to_world(*places.T[::-1])
    targets = {"ra": [*sky.ra.deg, 330.0, 150.11], "dec": [*sky.dec.deg, -2.0, 2.2], "name": list(range(102))}
    if sharpened:
        table = measure(superresolve(source, psf=fields.psf()), positions=targets)
    else:
        table = measure(source, positions=targets, psf=fields.psf())

    np.testing.assert_allclose(table["ra"].to_value(units.deg), targets["ra"], rtol=1e-12)
    assert list(table["name"]) == [str(each) for each in targets["name"]]
    assert table["flux"][0].value == pytest.approx(5, rel=0.08)
    assert np.isnan(table["flux"][100:]).all()
    assert (table["flags"][100:] & SourceFlag.NO_DATA).all()
    faint = table[1:100]
    pull = (faint["flux"].value - flux) / faint["flux_err"].value
    assert abs(pull.mean()) < 0.3
    assert 0.8 < pull.std() < 1.2
    assert np.isnan(faint["mag"][faint["flux"] < 0]).sum() > 0
    assert np.mean(faint["flags"] & SourceFlag.UNSUPPORTED != 0) > 0.95


def test_a_blank_position_gives_a_flagged_row_and_no_region(run, field_file):
    Path("t.csv").write_text("name,lon,lat\nA,150.1,2.2\nB,,2.2\nC,150.101,2.2\n")
    said = run("photometry", field_file, "--positions", "t.csv", "--columns", "lon,lat", "--regions", "t.reg")
    table = Table.read("field_catalog.fits").filled(np.nan)
    assert list(table["name"]) == ["A", "B", "C"]
    for name in ("ra", "dec", "x", "flux", "flux_aper_1"):
        assert list(np.isnan(table[name])) == [False, True, False]
    assert list(table["flags"] & SourceFlag.NO_DATA != 0) == [False, True, False]
    assert "NO_DATA 1" in said.stderr
    assert list(measure(field_file, positions="t.reg")["name"]) == ["1", "3"]


def test_a_blank_target_fails_alone(run, field_file):
    Path("t.csv").write_text("name,lon,lat\nA,,\nB,150.1,2.2\n")
    options = "--targets", "t.csv", "--columns", "lon,lat", "--size", 5
    assert "target 1 (A) has no position" in run("superres", field_file, *options, status=1).stderr
    assert [path.name for path in Path().glob("*_x2.fits")] == ["field_B_x2.fits"]


def test_resume_measures_again_with_other_columns(run, field_file):
    Path("t.csv").write_text("ra,dec,ra_host,dec_host\n150.1,2.2,150.101,2.2\n")
    run("photometry", field_file, "--positions", "t.csv")
    run("photometry", field_file, "--positions", "t.csv", "--columns", "ra_host,dec_host", "--resume")
    assert Table.read("field_catalog.fits")["ra"][0] == pytest.approx(150.101)


def test_columns_need_a_table(field_file):
    for call in (measure, superresolve_many):
        with pytest.raises(UsageError, match="columns"):
            call(field_file, columns=("ra", "dec"))


@pytest.mark.parametrize(("ra", "dec", "cause"), [(15.1 / 15, -2.2, "in hours"), (357.8, 15.1, "exchanged")])
def test_a_list_that_misses_the_image_for_a_plain_reason_is_refused(ra, dec, cause):
    image = fields.star_field()[0]
    source = fields.hdus(image, fields.header(image.shape, CRVAL1=15.1, CRVAL2=-2.2))
    with pytest.raises(InputError, match=cause):
        measure(source, positions={"ra": [ra], "dec": [dec]})
    survey = {"ra": [ra, 100, 200], "dec": [dec, 0, 0]}
    assert (measure(source, positions=survey)["flags"] & SourceFlag.NO_DATA).all()


def test_no_name_is_a_formula_in_a_csv_catalogue(run, field_file):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)"]
    harmless = ["-12", "J1000+02", "a, b", "#1", "Ωmega"]
    names = formulas + harmless
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("name", "ra", "dec"), *((name, 150.1, 2.2) for name in names)])
    for output in ("out.csv", "out.ecsv"):
        run("photometry", field_file, "--positions", "t.csv", "-o", output)
    written = [row["name"] for row in csv.DictReader(Path("out.csv").read_text("utf-8").splitlines())]
    assert written == [f"'{name}" for name in formulas] + harmless
    assert list(Table.read("out.ecsv")["name"]) == names
