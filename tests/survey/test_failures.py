import json
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from astropy.io import fits
from astropy.table import Table

import astro_fluxflow as aff
from astro_fluxflow.survey import client

from .server import CRASH, NOT_FOUND, Reply, fits_reply
from .sky import simulated_targets

HERE = ("--center", 150.1, 2.2, "--size", 8, "--bands", "gr")
TARGETS = ("--targets", "targets.csv", "--size", "8", "--bands", "r", "--output-dir", "out")
ROOT = Path(__file__).parents[2]


def assert_one_line_and_no_file(outcome, message):
    (line,) = outcome.output.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert "; " in line
    assert not list(Path().iterdir())


@pytest.fixture
def pauses(monkeypatch):
    """Record the client's pauses instead of making them."""
    made = []
    monkeypatch.setattr(client, "FIRST_PAUSE", 2)
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=made.append))
    return made


@pytest.mark.parametrize(
    ("dec", "message", "requests"),
    [(-80, "no image here, or the server has a passing fault", 3), (-69.5, "no data here in griz", 1)],
    ids=["no brick", "zeros"],
)
def test_a_position_outside_the_survey(dec, message, requests, server, download):
    assert_one_line_and_no_file(download("--center", 150, dec, "--size", 8, status=1), message)
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("kind", "reply", "message"),
    [
        ("image", fits_reply([fits.PrimaryHDU()]), "no data here"),
        ("image", Reply(400, b"Need ra,dec keywords"), 'status 400, "Need ra,dec keywords"'),
        ("image", Reply(200, b"no such layer"), "does not have this layer"),
        ("image", Reply(200, b"no ra,dec bbox"), 'not a FITS file, "no ra,dec bbox"'),
        ("image", Reply(200, b"No catalog sources in layer and RA,Dec box"), "not a FITS file"),
        ("image", Reply(200, b"<html>\n\x1b[2JPlease log in</html>"), "not a FITS file;"),
        ("image", Reply(200), "not a FITS file;"),
        ("image", Reply(403), "forbids access"),
        ("image", NOT_FOUND, "status 404"),
        ("image", Reply(503, headers={"Retry-After": 7200}), "a wait of 120 minutes"),
        ("psf", Reply(200, b"no CCDs overlapping"), "no exposure covers it"),
        ("psf", CRASH, "no PSF here, or the server has a passing fault"),
        ("psf", Reply(502), "gave up on the PSF (status 502)"),
        ("psf", Reply(504), "gave up on the PSF (status 504)"),
        ("psf", Reply(0), "never sent the PSF"),
        ("mask", CRASH, "no mask here"),
        ("mask", fits_reply([fits.PrimaryHDU()]), "sent no mask"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_gives_one_line_and_no_file(kind, reply, message, server, download):
    server.intercept = lambda request: reply if request.kind == kind else None
    assert_one_line_and_no_file(download(*HERE, status=1), message)


@pytest.mark.parametrize(
    "damage",
    [
        lambda reply: replace(reply, sent=5000),
        lambda reply: replace(reply, body=reply.body[:-100]),
        lambda reply: replace(reply, body=reply.body[:-2880]),
        lambda reply: replace(reply, body=reply.body[:4000] + reply.body[4001:]),
        lambda reply: replace(reply, body=reply.body[:80]),
    ],
    ids=["connection", "bytes", "block", "middle", "header"],
)
def test_a_reply_that_is_cut_short_is_asked_for_once_more(damage, server, download):
    server.intercept = lambda request: damage(server.usual_reply(request))
    assert_one_line_and_no_file(download(*HERE, status=1), "cut short")
    assert len(server.requests) == 2
    server.intercept = lambda request: (
        damage(server.usual_reply(request)) if len(server.requests) == 3 else None
    )
    download(*HERE)


def test_a_silently_clipped_size_is_refused(server, download):
    server.largest = 20
    assert_one_line_and_no_file(download(*HERE, status=1), "clips cutouts to 5 arcsec")


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("image", {"dec": "3.2"}, "another part of the sky"),
        ("image", {"ra": "330.1", "dec": "-2.2"}, "another part of the sky"),
        ("mask", {"dec": "2.21"}, "another part of the sky"),
        ("psf", {"layer": "ls-dr9-north", "dec": "50"}, "not its camera's"),
    ],
)
def test_the_answer_to_another_question_is_refused(kind, changes, message, server, download):
    def answer(request):
        return server.usual_reply(replace(request, query=request.query | changes))

    server.intercept = lambda request: answer(request) if request.kind == kind else None
    assert_one_line_and_no_file(download(*HERE, status=1), message)


def test_a_server_that_never_replies_times_out(server, download, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUTS", (5, 0.05))
    finished = threading.Event()
    server.intercept = lambda request: finished.wait(30) and Reply(0)
    outcome = download(*HERE, status=1)
    finished.set()
    assert_one_line_and_no_file(outcome, "never sent the image")


def test_a_server_that_is_not_there(server, run):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        outcome = run("download", *HERE, "--server", f"http://127.0.0.1:{deaf.getsockname()[1]}", status=1)
    assert_one_line_and_no_file(outcome, "does not answer")


def test_it_backs_off_and_waits_as_long_as_it_is_asked(server, download, pauses):
    replies = [CRASH, Reply(429, headers={"Retry-After": 90}), Reply(503, headers={"Retry-After": "soon"})]
    server.intercept = lambda request: replies.pop(0) if replies else None
    assert "waiting 90 s" in download(*HERE).output
    assert pauses == [2, 90, 8]


def test_an_uncovered_or_blank_target_fails_alone(download):
    Path("targets.csv").write_text("name,ra,dec\nA,150,2\nB,150,-80\nC,,\nD,150,-69.5\nE,150,-81\nF,151,2\n")
    download(*TARGETS, "--summary", "summary.json", status=1)
    outcomes = json.loads(Path("summary.json").read_text())["outcomes"]
    assert [each["status"] for each in outcomes] == ["done", *["failed"] * 4, "done"]
    assert [each["target"] for each in outcomes] == [1, 2, 3, 4, 5, 6]
    assert outcomes[2]["message"].startswith("target 3 (C): it has no position")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "cutout_A_ls-dr10.fits",
        "cutout_F_ls-dr10.fits",
    ]


@pytest.mark.parametrize(("status", "tried"), [(429, 3), (503, 3), (403, 3), (504, 10)])
def test_a_server_that_is_down_is_left_alone_but_slow_targets_do_not_stop_the_rest(status, tried, server):
    server.intercept = lambda request: Reply(status)
    outcomes = aff.download(targets=simulated_targets(10)[0], server=server.url)
    assert [each.status for each in outcomes] == ["failed"] * 10
    assert len({request.query["ra"] for request in server.requests}) == tried


def test_a_killed_run_resumes(server, download):
    simulated_targets(5)[0].write("targets.csv")
    stalled = threading.Event()

    def stall(request):
        if len(server.requests) == 9:
            stalled.set()
            process.wait()

    server.intercept = stall
    command = [sys.executable, "-m", "astro_fluxflow", "download", *TARGETS, "--server", server.url]
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": str(ROOT)}) as process:
        reached = stalled.wait(120)
        process.kill()
    assert reached
    finished = {path: path.stat().st_mtime_ns for path in Path("out").iterdir()}
    assert len(finished) == 2
    assert "3 done, 2 skipped, 0 failed" in download(*TARGETS, "--resume").output
    assert len(server.requests) == 9 + 3 * 3
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    assert len([aff.read_coadd(path) for path in Path("out").iterdir()]) == 5


def test_resume_mends_a_cut_file_and_keeps_one_of_another_request(server, download):
    path = Path("a.fits")
    download(*HERE, "-o", path)
    assert "--resume" in download(*HERE, "-o", path, status=1).output
    whole = path.read_bytes()
    for length in (len(whole) - 1000, whole.rindex(b"XTENSION")):
        path.write_bytes(whole[:length])
        assert "wrote" in download(*HERE, "-o", path, "--resume").output
        assert path.stat().st_size == len(whole)
    whole = path.read_bytes()
    for change in (("--size", 9), ("--layer", "ls-dr9"), ("--bands", "r"), ("--center", 150.1, 2.3)):
        assert "of another" in download(*HERE, *change, "-o", path, "--resume", status=1).output
    server.intercept = lambda request: CRASH if request.kind == "mask" else None
    download(*HERE, "-o", path, "--overwrite", status=1)
    assert path.read_bytes() == whole


def test_the_server_runs_as_a_program(tmp_path):
    table = tmp_path / "targets.csv"
    command = [sys.executable, "-m", "tests.survey.server", "--targets", "4", "--output", table]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            outcomes = aff.download(targets=table, size=10, server=url, output_dir=tmp_path)
        finally:
            process.kill()
    assert [each.details["bands"] for each in outcomes] == ["griz", "griz", "griz", "grz"]
    assert [fits.getval(each.output, "OBJECT") for each in outcomes] == list(Table.read(table)["name"])
