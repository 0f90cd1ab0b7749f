import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import measure_many, superresolve_many
from astro_fluxflow.runtime.model import PACKAGED

from .. import fields


def status(batch, *arguments, **options):
    (outcome,) = batch(*arguments, resume=True, **options)
    return outcome.status


def test_the_summary_lists_each_outcome(run, field_file):
    Path("bad.fits").write_text("no")
    for expected in ("done", "skipped"):
        run(
            "superres",
            "bad.fits",
            field_file,
            "--resume",
            "--output-dir",
            "out",
            "--summary",
            "out/s.json",
            status=1,
        )
        summary = json.loads(Path("out/s.json").read_text())
        assert (summary["failed"], summary[expected]) == (1, 1)
        bad, good = summary["outcomes"]
        assert "not a FITS file" in bad["message"]
        assert (good["status"], good["output"]) == (expected, str(Path("out/field_x2.fits")))


def test_an_output_is_kept_only_while_input_model_and_settings_match(field_file, tmp_path):
    model, psf, output = tmp_path / "model.onnx", tmp_path / "psf.fits", tmp_path / "out.fits"
    shutil.copy(PACKAGED / "default_x2.onnx", model)
    fits.writeto(psf, fields.psf())

    def again(**options):
        return status(superresolve_many, field_file, output=output, model=str(model), psf=str(psf), **options)

    assert [again(), again(), again(threads=1, tile_size=64, seed=0)] == ["done", "skipped", "skipped"]
    for change in (
        lambda: fits.setval(field_file, "OBJECT", value="other"),
        lambda: fits.writeto(psf, fields.psf(1.15), overwrite=True),
        lambda: shutil.copy(PACKAGED / "default_x4.onnx", model),
    ):
        change()
        assert [again(), again()] == ["done", "skipped"]
    assert [again(steps=2), again(steps=2, preview=True), again(steps=2)] == ["done", "done", "skipped"]
    # The picture is now of an earlier image, and no longer this output's to replace.
    assert [again(), again(preview=True)] == ["done", "failed"]


def test_a_new_map_beside_a_brick_is_a_new_input(field_file, tmp_path):
    brick = field_file.rename(tmp_path / "legacysurvey-1501p022-image-r.fits")
    assert status(superresolve_many, brick, output_dir=tmp_path) == "done"
    fits.writeto(tmp_path / "legacysurvey-1501p022-invvar-r.fits", np.full((96, 96), 4e4))
    assert status(superresolve_many, brick, output_dir=tmp_path) == "done"


def test_resuming_replaces_no_one_elses_file(field_file, tmp_path):
    shutil.copy(field_file, output := tmp_path / "field_x2.fits")
    assert status(superresolve_many, field_file, output_dir=tmp_path) == "failed"
    assert output.read_bytes() == field_file.read_bytes()


def test_resuming_replaces_no_output_of_something_else(run, field_file):
    Path("b").mkdir()
    fields.hdus(fields.star_field(seed=1)[0]).writeto("b/field.fits")
    run("superres", field_file)
    for name in ("mine.json", "field_x2.png"):
        Path(name).write_text("{}")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    for line in (
        "superres b/field.fits",
        "superres field.fits --center 150.1 2.2 --size 10",
        "superres field.fits --seed 1 --preview",
        "superres field.fits --summary mine.json",
        "photometry field.fits -o field_x2.fits",
    ):
        run(*line.split(), "--resume", status=1)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_nothing_to_do_is_no_error():
    assert superresolve_many([]) == measure_many([]) == []


@pytest.mark.parametrize("name", ["t.fits", "t.ecsv", "t.vot"])
def test_catalogues_resume_in_each_format(name, field_file, tmp_path):
    outcomes = [
        status(measure_many, field_file, output=tmp_path / name, apertures=[each]) for each in (1, 1, 2)
    ]
    assert outcomes == ["done", "skipped", "done"]


@pytest.mark.parametrize("arguments", ["--resume --overwrite", "--resume -o t.csv", "--summary field.fits"])
def test_contradictions_are_wrong_usage(arguments, run, field_file):
    run("photometry", field_file, *arguments.split(), status=2)
