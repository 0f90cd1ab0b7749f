import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import measure_many, superresolve_many
from astro_fluxflow.batch import resume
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


@pytest.mark.parametrize("batch", [superresolve_many, measure_many])
def test_an_output_of_another_version_is_made_again(batch, field_file, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(resume, "_program", lambda: "an older one")
        assert status(batch, field_file, output_dir=tmp_path) == "done"
    assert [status(batch, field_file, output_dir=tmp_path) for _ in range(2)] == ["done", "skipped"]


@pytest.mark.parametrize(("hdu", "place"), [(1, "hdrLoc"), (-1, "hdrLoc"), (-1, "datLoc"), (0, "datLoc")])
def test_an_image_that_lost_its_end_is_made_again(hdu, place, field_file, tmp_path):
    (outcome,) = superresolve_many(field_file, output_dir=tmp_path)
    size = outcome.output.stat().st_size
    with fits.open(outcome.output) as hdus:
        end = hdus[hdu].fileinfo()[place]
    os.truncate(outcome.output, end)
    assert status(superresolve_many, field_file, output_dir=tmp_path) == "done"
    assert outcome.output.stat().st_size == size


@pytest.mark.parametrize("name", ["t.fits", "t.ecsv"])
def test_a_table_that_lost_its_end_is_made_again(name, field_file, tmp_path):
    (outcome,) = measure_many(field_file, output=tmp_path / name)
    content = outcome.output.read_bytes()
    end = len(content) - 2880 if name == "t.fits" else content.rindex(b"\n", 0, -1) + 1
    os.truncate(outcome.output, end)
    assert status(measure_many, field_file, output=outcome.output) == "done"
    assert outcome.output.stat().st_size == len(content)


def test_catalogues_of_detections_and_of_each_list_never_replace_each_other(field_file, tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text(f"ra,dec,name\n150.1,2.2,{name}\n")

    def again(output, positions=None):
        return status(
            measure_many, field_file, output=tmp_path / output, positions=positions and tmp_path / positions
        )

    assert [again("found.fits"), again("found.fits", "a.csv")] == ["done", "failed"]
    assert [again("at.fits", "a.csv"), again("at.fits"), again("at.fits", "b.csv")] == [
        "done",
        "failed",
        "failed",
    ]
    (tmp_path / "a.csv").write_text("ra,dec\n150.1,2.2\n150.101,2.2\n")
    assert [again("at.fits", "a.csv"), again("at.fits", "a.csv")] == ["done", "skipped"]
