from pathlib import Path

import numpy as np
import pytest

from .. import fields


def report(run, *arguments, status=0):
    return dict(
        line.strip().split(": ", 1)
        for line in run("info", *arguments, status=status).stdout.splitlines()
        if ": " in line
    )


def test_info_names_the_device_and_the_models(run):
    lines = report(run)
    assert lines["device"] in ("cpu", "cuda")
    assert "model default_x4.onnx" in lines


def test_info_shows_how_a_file_is_read_and_writes_nothing(run):
    image = fields.star_field((96, 144))[0]
    image[:, :36] = 0
    fields.hdus(np.stack([image, image]), fields.viewer_header(image.shape, "gr"), 4e4).writeto("cube.fits")
    lines = report(run, "cube.fits", "--scale", 4)
    assert list(Path().iterdir()) == [Path("cube.fits")]
    assert (lines["HDU 0"], lines["bands"], lines["coverage"]) == ("PRIMARY, 144 x 96 x 2", "g, r", "75.0%")
    assert "inverse variance" in lines["HDU 1"]
    assert lines["units"].startswith("nanomaggy")
    assert lines["output at x4"].startswith("576 x 384")
    assert float(lines["noise"].split()[0]) == pytest.approx(fields.NOISE, rel=0.1)
    assert float(lines["seeing"].split('"')[0]) == pytest.approx(fields.SEEING, rel=0.03)
    run("superres", "cube.fits", "--scale", 4)
    assert float(lines["output size"].split()[0]) == pytest.approx(
        Path("cube_x4.fits").stat().st_size / 1e6, rel=0.1
    )
    assert report(run, "cube_x4.fits")["IMGFILE"] == "cube.fits"


def test_info_says_what_is_missing(run):
    fields.hdus(fields.noise((64, 64))).writeto("blank.fits")
    assert "--fwhm" in report(run, "blank.fits")["seeing"]
    fields.hdus(fields.noise((64, 64)), fields.header((64, 64), 1.0)).writeto("coarse.fits")
    assert report(run, "coarse.fits", status=1) == {"HDU 0": "PRIMARY, 64 x 64"}
