"""Files that earlier releases wrote still open whole, and can be used."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from astro_fluxflow import Outcome, evaluate, measure, superresolve, write_regions, write_table

STORED = Path(__file__).parent / "data" / "format1"
TINY = "--widths", "4,4,4", "--batch-size", 1


@pytest.fixture
def catalog():
    return fits.getdata(STORED / "catalog.fits")


@pytest.fixture
def checkpoints():
    pytest.importorskip("torch")
    from astro_fluxflow.training import checkpoint

    return checkpoint


def sharpen_with(model):
    return superresolve(STORED / "gr.fits", band="r", fwhm=1.1, model=model)


def test_an_image_gives_the_sources_that_it_gave(catalog):
    table = measure(STORED / "image.fits")
    assert table.meta["MODELGEN"]
    for row in catalog[catalog["flux"] > 10 * catalog["flux_err"]]:
        distance = np.hypot(table["x"].value - row["x"], table["y"].value - row["y"])
        assert distance.min() < 1
        assert table["flux"].value[distance.argmin()] == pytest.approx(row["flux"], abs=3 * row["flux_err"])


def test_an_image_is_scored():
    assert evaluate(STORED / "image.fits", STORED / "image.fits")["ssim"] == pytest.approx(1)


def test_a_cube_with_samples_is_measured_in_each_band():
    table = measure(STORED / "cube.fits")
    brightest = table[np.nanargmax(table["flux_r"])]
    assert brightest["e1_err"] > 0
    assert float(brightest["flux_g"] / brightest["flux_r"]) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("name", ["catalog.fits", "catalog.ecsv", "catalog.csv", "catalog.vot"])
def test_a_catalogue_serves_as_positions(name, catalog):
    table = measure(STORED / "image.fits", positions=STORED / name)
    assert list(table["name"]) == [str(each) for each in catalog["id"]]
    for axis in "xy":
        np.testing.assert_allclose(table[axis].value, catalog[axis], atol=1e-3)


@pytest.mark.parametrize("name", ["catalog.fits", "residuals.fits"])
def test_a_table_is_written_again_with_its_units_and_metadata(name, tmp_path):
    stored = Table.read(STORED / name, unit_parse_strict="silent")
    write_table(stored, tmp_path / name)
    again = Table.read(tmp_path / name)
    assert again.colnames == stored.colnames
    assert again.meta["IMGHASH"] == stored.meta["IMGHASH"]
    assert again["flux"].unit == "nmgy"
    np.testing.assert_array_equal(again["flux"], stored["flux"])


def test_a_catalogue_is_drawn_as_regions(tmp_path):
    write_regions(Table.read(STORED / "catalog.ecsv"), tmp_path / "catalog.reg")
    assert (tmp_path / "catalog.reg").read_text().count("ellipse(") == 4


def test_a_table_of_residuals_serves_as_positions():
    table = measure(STORED / "image.fits", positions=STORED / "residuals.fits")
    np.testing.assert_allclose(table["ra"].value, fits.getdata(STORED / "residuals.fits")["ra"], atol=1e-8)


def test_the_outcomes_of_a_summary_are_outcomes():
    (stored,) = json.loads((STORED / "summary.json").read_text())["outcomes"]
    assert set(stored) <= {each.name for each in fields(Outcome)}
    assert Outcome(**stored).status == "done"


def test_a_summary_is_replaced_by_one_with_all_its_keys(run):
    shutil.copy(STORED / "summary.json", "summary.json")
    run("superres", STORED / "gr.fits", "--fwhm", 1.1, "--summary", "summary.json", "--overwrite")
    old, new = (json.loads((folder / "summary.json").read_text()) for folder in (STORED, Path()))
    assert new["outcomes"][0]["output"] == "gr_x2.fits"
    assert set(old) <= set(new)
    assert set(old["outcomes"][0]["details"]["bands"][0]) <= set(new["outcomes"][0]["details"]["bands"][0])


def test_a_model_sharpens_a_cube_and_keeps_its_flux():
    result = superresolve(STORED / "gr.fits", fwhm=1.1, model=STORED / "model.onnx")
    assert result.data.shape == (2, 64, 64)
    observed = fits.getdata(STORED / "gr.fits")
    np.testing.assert_allclose(result.data.sum(axis=(1, 2)), observed.sum(axis=(1, 2)), rtol=0.1)


def test_a_checkpoint_exports_the_model_that_it_did(run, checkpoints):
    run("export", STORED / "checkpoint.pt", "-o", "again.onnx")
    expected = sharpen_with(STORED / "model.onnx").data
    np.testing.assert_allclose(sharpen_with("again.onnx").data, expected, atol=1e-4 * expected.max())


def test_a_checkpoint_resumes_on_its_scenes(run, checkpoints):
    shutil.copy(STORED / "checkpoint.pt", "run.pt")
    run("train", "--data", STORED / "scenes.npz", "-o", "run.pt", *TINY, "--steps", 4, "--resume")
    old, new = map(checkpoints.load_checkpoint, (STORED / "checkpoint.pt", Path("run.pt")))
    assert (old["step"], new["step"]) == (2, 4)
    change = max((new["network"][name] - weights).abs().max() for name, weights in old["network"].items())
    assert 0 < change < 0.01


@pytest.mark.parametrize("data", ["scenes.npz", "pairs.fits"])
@pytest.mark.parametrize("start", [TINY, ("--from", STORED / "model.onnx")], ids=["new", "fine-tuned"])
def test_scenes_and_pairs_are_trained_on(run, checkpoints, data, start):
    run("train", "--data", STORED / data, "-o", "run.pt", *start, "--steps", 2)
    state = checkpoints.load_checkpoint(Path("run.pt"))
    assert state["step"] == 2
    assert all(weights.isfinite().all() for weights in state["network"].values())
