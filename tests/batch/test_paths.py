import json
import shutil
from pathlib import Path

import pytest

from astro_fluxflow import InputError, superresolve
from astro_fluxflow.batch.paths import find_inputs, target_labels


def test_a_folder_gives_its_images_and_nothing_else(tmp_path, field_file):
    brick = "coadd/150/legacysurvey-1501p022"
    images = ["a.FIT", "field.fits", "mine_x2.fits", f"{brick}-image-r.fits.fz"]
    others = [
        f"{brick}-invvar-r.fits.fz",
        f"{brick}-maskbits.fits.fz",
        "a_catalog.fits",
        "._a.fits",
        "star.fits",
    ]
    for name in {*images, *others, "notes.txt", "a.png"} - {"field.fits"}:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(field_file, tmp_path / name)
    superresolve(field_file, output=tmp_path / "field_x2.fits")
    found = find_inputs(tmp_path, [tmp_path / "star.fits"], outputs=False)
    assert found == [tmp_path / name for name in images]
    assert tmp_path / "field_x2.fits" in find_inputs([tmp_path], [], outputs=True)


@pytest.mark.parametrize(
    "text",
    ["a b.fits\nç.fits", '\ufeff# mine\r\n"a b.fits" \r\n\r\n ç.fits\r\n', "a b.fits\rç.fits\ra b.fits\r"],
)
@pytest.mark.parametrize("name", ["list.txt", "@names"])
def test_a_list_file_is_read_as_users_save_it(text, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name.lstrip("@")).write_bytes(text.encode())
    assert find_inputs([name], [], outputs=False) == [Path("a b.fits"), Path("ç.fits")]


@pytest.mark.parametrize(
    ("content", "cause"), [("a.fits".encode("utf-16"), "UTF-8"), (b"# none\n", "no file")]
)
def test_an_unusable_list_names_its_cause(content, cause, tmp_path):
    (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        find_inputs(tmp_path / "list.txt", [], outputs=False)


@pytest.mark.parametrize("other", ["FIELD.fits", "field.fits.gz", "b/field.fits"])
def test_two_inputs_never_share_an_output(other, run, field_file):
    assert "would share" in run("superres", field_file, other, status=2).stderr


def test_an_output_never_replaces_another_input(run, field_file):
    shutil.copy(field_file, "field_x2.fits")
    outcome = run("superres", field_file, "field_x2.fits", "--overwrite", "--summary", "-", status=1)
    assert [each["status"] for each in json.loads(outcome.stdout)["outcomes"]] == ["failed", "done"]
    assert Path("field_x2.fits").read_bytes() == field_file.read_bytes()


def test_targets_get_distinct_and_harmless_names():
    assert target_labels(["J1000+0212", "../a_b c"]) == ["J1000+0212", "..-a-b-c"]
    assert target_labels(["lens", "LENS", "星"]) == ["1-lens", "2-LENS", "3"]


@pytest.mark.parametrize(
    "line",
    [
        "superres files.txt -o files.txt",
        "superres @files.png -o files.fits --preview",
        "photometry @files.csv -o files.csv",
        "photometry @files.json --summary files.json",
    ],
)
def test_an_output_never_replaces_a_list_of_inputs(line, run, field_file):
    listing = Path(line.split()[1].lstrip("@"))
    listing.write_text(field_file.name)
    assert "is an input" in run(*line.split(), "--overwrite", status=1).stderr
    assert listing.read_text() == field_file.name
