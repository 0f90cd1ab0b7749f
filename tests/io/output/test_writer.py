import hashlib
import shutil
import subprocess

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData

from astro_fluxflow import OutputError, OutputExistsError, superresolve
from astro_fluxflow.arrays import out_of_core
from astro_fluxflow.io.atomic import atomic_path

from ... import fields


def test_the_file_holds_the_result_and_its_provenance(field_file, tmp_path):
    result = superresolve(field_file, seed=7, device="cpu")
    result.write(tmp_path / "out.fits")
    with fits.open(tmp_path / "out.fits") as hdus:
        for name, values in ((0, result.data), ("RESID", result.residual), ("MASK", result.mask)):
            np.testing.assert_array_equal(hdus[name].data, values)
        assert hdus["PSF"].data.sum() == pytest.approx(1)
        header = hdus[0].header
    expected = {
        **{"BITPIX": -32, "BUNIT": "nanomaggy", "MAGZERO": 22.5, "MODELGEN": True, "AFFFMT": 1},
        **{"SEED": 7, "STEPS": 1, "DEVICE": "cpu", "PSFSRC0": "stars", "NSTARS0": 4},
        "IMGHASH": hashlib.sha256(field_file.read_bytes()).hexdigest(),
    }
    assert {key: header[key] for key in expected} == expected
    assert header["FWHM0"] == pytest.approx(fields.SEEING, rel=0.02)
    assert CCDData.read(tmp_path / "out.fits").unit == result.to_ccddata().unit == "nanomaggy"


@pytest.mark.skipif(not shutil.which("fitsverify"), reason="needs fitsverify")
@pytest.mark.parametrize("bands", ["i", "grz"])
def test_fitsverify_finds_nothing(bands, scale, tmp_path):
    cube = np.squeeze([fields.star_field()[0]] * len(bands))
    source = tmp_path / ("galaxía 'a' " * 8 + ".fits")
    fields.hdus(cube, fields.viewer_header(cube.shape, bands)).writeto(source)
    superresolve(source, scale=scale).write(tmp_path / "out.fits")
    report = subprocess.run(["fitsverify", "out.fits"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "0 warning(s) and 0 error(s)" in report, report


def test_scratch_files_change_nothing_and_leave_nothing(field_file, tmp_path, monkeypatch):
    expected = superresolve(field_file).data
    monkeypatch.setattr(out_of_core, "_MOST_BYTES_IN_MEMORY", 0)
    np.testing.assert_array_equal(superresolve(field_file, scratch_dir=tmp_path).data, expected)
    assert list(tmp_path.iterdir()) == [field_file]


@pytest.mark.parametrize(
    ("fault", "raised"), [(OSError(28, "No space left"), OutputError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_a_failed_write_keeps_the_old_file(fault, raised, tmp_path):
    path = tmp_path / "out.fits"
    path.write_text("old")

    def write():
        with atomic_path(path, overwrite=True) as partial:
            partial.write_text("half")
            raise fault

    with pytest.raises(raised):
        write()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    path = tmp_path / "out.fits"

    def write():
        with atomic_path(path, overwrite=False) as partial:
            partial.write_text("ours")
            path.write_text("theirs")

    with pytest.raises(OutputExistsError):
        write()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["theirs"]
