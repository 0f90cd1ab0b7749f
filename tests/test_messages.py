"""Errors name an argument as its caller spells it, and cautions reach the user in every form."""

import json
import warnings

import numpy as np
import pytest
from astropy.io import fits
from astropy.utils.exceptions import AstropyUserWarning

import astro_fluxflow as aff
from astro_fluxflow.batch import executors

from . import fields

# Text that a substitution of flags or of arguments would change.
NAME = "zero_point --zero-point; --wcs {psf} %s.fits"
TOO_WIDE = "the model was trained only for seeing"


def write_without_wcs(path):
    fits.writeto(path, np.random.default_rng(0).normal(size=(40, 40)))
    return path


@pytest.fixture(params=[1, 2], ids=["here", "in a pool"])
def processes(request, monkeypatch):
    monkeypatch.setattr(executors, "_process_count", lambda *_, **__: request.param)


def test_python_names_the_argument_and_the_command_its_flag(run, tmp_path):
    path = write_without_wcs(tmp_path / NAME)
    said = run("superres", path, status=1).stderr
    assert said.startswith(f"error: {path}: it has no celestial WCS")
    assert said.endswith("with --wcs.\n")
    with pytest.raises(aff.InputError, match=r"with wcs\.$") as caught:
        aff.superresolve(path)
    assert str(caught.value).startswith(f"{path}: ")


@pytest.mark.usefixtures("processes")
def test_a_batch_words_each_inputs_messages_for_its_caller(run, tmp_path, field_file):
    inputs = [write_without_wcs(tmp_path / NAME), field_file]
    said = run("superres", *inputs, "--fwhm", 2.4, "--summary", "-", status=1)
    failed, done = json.loads(said.stdout)["outcomes"]
    assert failed["message"].endswith("with --wcs.")
    assert "from --fwhm" in done["message"]
    (line,) = [line for line in said.stderr.splitlines() if TOO_WIDE in line]
    assert line.startswith("warning: ")

    with pytest.warns(aff.FluxFlowWarning) as caught:
        failed, done = aff.superresolve_many(inputs, fwhm=2.4, overwrite=True)
    assert failed.message.endswith("with wcs.")
    assert any(TOO_WIDE in text for text in done.warnings)
    assert [str(each.message) for each in caught] == [f"{field_file}: {text}" for text in done.warnings]


def test_a_reference_is_offered_only_the_arguments_that_it_has(field_file, tmp_path):
    path = tmp_path / NAME
    fits.writeto(path, *fits.getdata(field_file, header=True))
    fits.delval(path, "CRVAL1")
    with pytest.raises(aff.InputError) as caught:
        aff.compare(field_file, path)
    assert str(caught.value) == f"{path}: its WCS has no CRVAL1 card; add it."


def test_a_caution_is_a_warning_at_the_users_line_and_stays_with_the_result(tmp_path):
    path = tmp_path / "stray.fits"
    hdus = fields.hdus(fields.star_field()[0])
    hdus[0].header["A_ORDER"] = 2
    hdus.writeto(path)
    with pytest.warns(AstropyUserWarning) as caught:
        result = aff.superresolve(aff.read_coadd(path), fwhm=2.4, output=tmp_path / "sharp.fits")
    assert {(each.category, each.filename) for each in caught} == {(aff.FluxFlowWarning, __file__)}
    assert result.warnings == tuple(str(each.message) for each in caught)
    assert "SIP terms" in result.warnings[0]
    assert any(TOO_WIDE in text for text in result.warnings)
    assert aff.Result.read(tmp_path / "sharp.fits").warnings == result.warnings


def test_each_target_keeps_the_cautions_of_its_surroundings(field_file, tmp_path):
    targets = aff.read_coadd(field_file).wcs.pixel_to_world([30, 50], [30, 50])
    outcomes = aff.superresolve_many(field_file, targets=targets, size=5, fwhm=1.8, output_dir=tmp_path)
    first, second = (aff.Result.read(each.output).warnings for each in outcomes)
    assert "the stars show" in first[0]
    assert second[0] == first[0]


def test_a_caution_can_be_made_an_error(field_file):
    warnings.simplefilter("error", aff.FluxFlowWarning)
    with pytest.raises(aff.FluxFlowWarning, match="the stars show"):
        aff.superresolve(field_file, fwhm=2.4)
