from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import astro_fluxflow as aff
from astro_fluxflow.survey.bricks import brick_centre, brick_name, brick_position

from .server import NOT_FOUND, Reply
from .sky import SEEING

BRICK = ("--brick", "1501p022", "--bands", "gr")


@pytest.fixture(autouse=True)
def _small_bricks(server):
    server.brick_pixels = 64


@pytest.mark.parametrize(
    ("name", "centre"), [("0591m305", (59.1800643087, -30.5)), ("1238p245", (123.887195122, 24.5))]
)
def test_the_centres_are_those_in_real_bricks_headers(name, centre):
    position = brick_position(name)
    assert (position.ra.deg, position.dec.deg) == pytest.approx(centre, abs=1e-8)


@given(st.floats(0, 359.9999), st.floats(-90, 90))
def test_a_name_leads_back_to_its_brick(ra, dec):
    position = brick_position(brick_name(ra, dec))
    assert (position.ra.deg, position.dec.deg) == pytest.approx(brick_centre(ra, dec))


def test_a_brick_needs_no_option(server):
    server.missing_bands = "i"
    outcomes = aff.download(brick="1501p022", server=server.url)
    result = aff.superresolve([each.output for each in outcomes])
    assert result.bands == ("g", "r", "z")
    assert result.header["FWHM1"] == pytest.approx(SEEING["south"]["r"], rel=0.02)
    assert {"IVARFILE", "MASKFILE", "SIZEFILE"} <= set(result.header)
    assert len(list(Path().iterdir())) == 10


def test_each_brick_comes_from_its_side_and_fails_alone(server, download):
    north, outside = brick_name(180, 50), brick_name(150, -80)
    outcome = download("--brick", north, "--brick", outside, *BRICK, status=1)
    assert f"error: brick {outside}: {server.url}/dr10/south does not have it" in outcome.output
    assert "4 done, 0 skipped, 1 failed" in outcome.output
    assert server.requests[0].path.startswith(f"/dr9/north/coadd/{north[:3]}/{north}/")


@pytest.mark.parametrize("reply", [NOT_FOUND, Reply(200, b"<html>"), Reply(502)], ids=["404", "html", "502"])
@pytest.mark.parametrize("kind", ["maskbits", "invvar-g", "image-g"])
def test_a_band_comes_with_all_its_maps_or_not_at_all(kind, reply, server, download):
    server.intercept = lambda request: reply if kind in request.path and request.method == "GET" else None
    (line,) = download(*BRICK, status=1).output.splitlines()
    assert line.startswith("error: brick 1501p022: ")
    assert not list(Path().iterdir())


def test_an_interrupted_brick_resumes(server, download):
    def cut(request):
        return replace(server.usual_reply(request), sent=3000) if "image-r" in request.path else None

    server.intercept = cut
    download(*BRICK, status=1)
    assert len(list(Path().iterdir())) == 4
    server.intercept = lambda request: None
    server.requests.clear()
    assert "1 done, 1 skipped" in download(*BRICK, "--resume").output
    assert [each.path[-9] for each in server.requests if each.method == "GET"] == ["r"] * 3


def test_resume_does_not_mix_releases(server, download):
    download("--brick", "1501p022", "--bands", "g")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    server.brick_pixels = 200
    assert "of another release" in download(*BRICK, "--layer", "ls-dr9", "--resume", status=1).output
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
