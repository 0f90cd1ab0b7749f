import shutil
import subprocess

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import OutputError, Result, measure, superresolve, superresolve_many
from astro_fluxflow.io.output import compression

from ... import fields


@pytest.fixture(scope="module", params=["i", "grz"])
def result(request):
    cube = np.squeeze([fields.star_field()[0]] * len(request.param))
    cube[..., -20:, :30] = np.nan
    source = fields.hdus(cube, fields.viewer_header(cube.shape, request.param))
    source.append(fits.ImageHDU(np.full(cube.shape[-2:], 1 << 12, np.int32), name="MASKBITS"))
    return superresolve(source, samples=2)


@pytest.fixture
def packed(result, tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "_TILE", (50, 70))
    monkeypatch.setattr(compression, "_STRIP_PIXELS", 30_000)
    result.write(tmp_path / "out.fits.fz")
    return tmp_path / "out.fits.fz"


def test_it_keeps_zeros_and_flags_and_rounds_far_below_the_noise(result, packed):
    read = Result.read(packed)
    np.testing.assert_allclose(read.data, result.data, rtol=1e-6, atol=fields.NOISE / 1000)
    np.testing.assert_allclose(read.samples, result.samples, rtol=1e-6, atol=fields.NOISE / 1000)
    np.testing.assert_allclose(read.coadd.data, result.coadd.data, rtol=1e-6, atol=fields.NOISE / 50)
    np.testing.assert_allclose(read.std, result.std, rtol=0.01)
    np.testing.assert_allclose(read.band_results[0].invvar, result.band_results[0].invvar, rtol=0.01)
    np.testing.assert_array_equal(read.mask, result.mask)
    np.testing.assert_array_equal(read.coadd.maskbits, result.coadd.maskbits)
    assert np.isnan(read.std).any()
    assert not read.data[np.isnan(read.std)].any()
    assert list(read.header) == list(result.header)


def test_its_catalogue_is_that_of_the_uncompressed_output(result, packed):
    result.write(packed.with_suffix(""))
    expected = measure(packed.with_suffix(""))
    found = measure(packed)
    assert len(found) == len(expected) > 0
    for name in expected.colnames:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


@pytest.mark.skipif(
    not (shutil.which("funpack") and shutil.which("fitsverify")), reason="needs CFITSIO's tools"
)
def test_cfitsio_verifies_it_and_unpacks_the_same_values(packed):
    subprocess.run(["funpack", packed], check=True)
    for path in (packed, packed.with_suffix("")):
        report = subprocess.run(["fitsverify", path], capture_output=True, text=True).stdout
        assert "0 warning(s) and 0 error(s)" in report, report
    with fits.open(packed) as ours, fits.open(packed.with_suffix("")) as theirs:
        for first, second in zip(ours[1:], theirs, strict=True):
            np.testing.assert_allclose(first.data, second.data, rtol=1e-6)


def test_a_value_far_above_the_step_does_not_overflow(tmp_path):
    image = np.float32([[0, 1e12, -3e11]])
    fits.PrimaryHDU().writeto(tmp_path / "out.fz")
    compression.append_compressed(tmp_path / "out.fz", "WIDE", image.shape, fits.Header(), [image], [1e-3])
    np.testing.assert_allclose(fits.getdata(tmp_path / "out.fz"), image, rtol=1e-6)


def test_a_batch_resumes_it_and_names_its_preview(field_file, tmp_path):
    options = {"output": tmp_path / "out.fits.fz", "preview": True, "resume": True}
    assert [superresolve_many(field_file, **options)[0].status for _ in range(2)] == ["done", "skipped"]
    assert (tmp_path / "out.png").exists()


def test_other_compressions_are_refused(field_file, tmp_path):
    with pytest.raises(OutputError, match=r"\.fits\.fz"):
        superresolve(field_file, output=tmp_path / "out.fits.gz")
