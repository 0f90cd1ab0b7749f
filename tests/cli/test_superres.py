import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import superresolve
from astro_fluxflow.cli import main


def test_the_command_and_the_api_give_the_same_pixels(run, field_file, scale):
    outcome = run("superres", field_file, *(["--scale", 4] if scale == 4 else []))
    for words in (
        "wrote field_x",
        "fitted to 4 stars",
        "noise 0.005",
        "input flux 1.00",
        "chi-square",
        " on c",
    ):
        assert words in outcome.stderr
    assert not outcome.stdout
    expected = superresolve(field_file, scale=scale).data
    np.testing.assert_array_equal(fits.getdata(f"field_x{scale}.fits"), expected)


def test_nothing_is_replaced_unasked(run, field_file):
    original = field_file.read_bytes()
    Path("field_x2.fits").write_text("mine")
    assert "--overwrite" in run("superres", field_file, status=1).stderr
    assert Path("field_x2.fits").read_text() == "mine"
    assert "is an input" in run("superres", field_file, "-o", "field.fits", "--overwrite", status=1).stderr
    assert field_file.read_bytes() == original
    run("superres", field_file, "--overwrite")
    assert "already an output" in run("superres", "field_x2.fits", status=1).stderr


@pytest.mark.parametrize(
    ("name", "status", "remedy"), [("new/", 2, "--output-dir"), ("a.png", 1, "--preview")]
)
def test_an_output_named_like_something_else_is_refused(name, status, remedy, run, field_file):
    assert remedy in run("superres", field_file, "-o", name, status=status).stderr
    assert not Path(name).exists()


def test_a_catalogue_does_not_replace_the_coadd_behind_its_image(run, field_file):
    original = field_file.read_bytes()
    run("superres", field_file)
    assert (
        "is an input" in run("photometry", "field_x2.fits", "-o", field_file, "--overwrite", status=1).stderr
    )
    assert field_file.read_bytes() == original


@pytest.mark.parametrize(
    ("length", "message"),
    [(None, "No such file"), (0, "not a FITS"), (100, "damaged"), (9000, "truncated")],
)
def test_an_unusable_file_gets_one_line_and_leaves_nothing(run, field_file, length, message):
    if length is not None:
        Path("bad.fits").write_bytes(field_file.read_bytes()[:length])
    before = set(Path().iterdir())
    (line,) = run("superres", "bad.fits", status=1).stderr.splitlines()
    assert line.startswith("error: bad.fits: ")
    assert message in line
    assert set(Path().iterdir()) == before


def test_one_bad_file_fails_alone(run, field_file):
    shutil.copy(field_file, "other.FITS")
    run("superres", "field.fits", "absent.fits", "other.FITS", "--output-dir", "out", status=1)
    assert sorted(path.name for path in Path("out").iterdir()) == ["field_x2.fits", "other_x2.fits"]


@pytest.mark.parametrize(
    "arguments", ["--scale 3", "--fwhm wide", "--fwhm 1 --psf p.fits", "b.fits -o c.fits", "folder/a.fits"]
)
def test_wrong_usage_exits_with_two(run, arguments):
    assert "Usage:" in run("superres", "a.fits", *arguments.split(), status=2).stderr


def test_the_demo_writes_an_image_and_a_picture(run):
    run("demo")
    assert fits.getheader("demo_x2.fits")["FLUXR0"] == pytest.approx(1, abs=0.01)
    assert Path("demo_x2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", main.commands)
def test_each_help_has_an_example_that_parses(run, name):
    examples = re.findall(rf"^ +astro-fluxflow {name} (.*)", run(name, "--help").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        main.commands[name].make_context(name, example.split())


def test_help_imports_nothing_heavy():
    script = "import sys, astro_fluxflow.cli; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
