"""Nothing is lost when things go wrong."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import OutputError, measure, superresolve, write_table
from astro_fluxflow.superres import field

from .. import fields

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and nameless files")


def command(preamble, *arguments, **options):
    """Run the command in a process of its own, after some Python."""
    script = f"import os, resource, signal, sys\n{preamble}\nfrom astro_fluxflow.cli import main\nmain()"
    line = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


SIGNAL_MIDWAY = """
from astro_fluxflow.io.output import writer
signal.signal(signal.SIGINT, signal.default_int_handler)
append = writer.append_image
def append_and_signal(*arguments):
    append(*arguments)
    os.write(2, b"writing")
    os.kill(os.getpid(), {})
writer.append_image = append_and_signal
"""
FULL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"


@linux_only
@pytest.mark.parametrize(
    "fault",
    [*(SIGNAL_MIDWAY.format(int(each)) for each in (signal.SIGINT, signal.SIGTERM, 9)), FULL_DISK],
    ids=["interrupt", "terminate", "kill", "full disk"],
)
def test_a_fault_while_writing_leaves_the_folder_as_it_was(fault, field_file, tmp_path):
    (tmp_path / "field_x2.fits").write_text("old")
    before = contents(tmp_path)
    outcome = command(fault, "superres", field_file, "--overwrite", cwd=tmp_path)
    assert outcome.returncode != 0
    assert fault == FULL_DISK or "writing" in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert fault != FULL_DISK or "space" in outcome.stderr
    assert contents(tmp_path) == before


def test_disk_space_is_checked_before_the_work(run, field_file, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100_000))
    monkeypatch.setattr(field, "fields_of", None)
    assert "disk space" in run("superres", field_file, status=1).stderr


def test_no_input_is_replaced_under_any_name(run, field_file):
    brick, weights = (f"legacysurvey-1501p022-{kind}-r.fits" for kind in ("image", "invvar"))
    shutil.copy(field_file, brick)
    fits.writeto(weights, np.full((96, 96), 4e4))
    Path("link.fits").symlink_to(field_file)
    before = contents(Path())
    for name in ("superres", "photometry"):
        for source, output in (("link.fits", field_file), (brick, weights)):
            assert "is an input" in run(name, source, "-o", output, "--overwrite", status=1).stderr
    result = superresolve(field_file)
    opened = fits.open(field_file)
    for write in (
        lambda: superresolve(opened, output=field_file, overwrite=True),
        lambda: write_table(measure(brick), weights, overwrite=True),
        lambda: measure(field_file, invvar=weights, segmentation=weights, overwrite=True),
        lambda: result.write(field_file, overwrite=True),
        lambda: superresolve(brick, output=weights, overwrite=True),
        lambda: write_table(measure(field_file), field_file, overwrite=True),
        lambda: measure(field_file, segmentation=field_file, overwrite=True),
    ):
        with pytest.raises(OutputError, match="is an input"):
            write()
    opened.close()
    assert contents(Path()) == before


@linux_only
def test_a_special_file_is_not_replaced(run, field_file):
    os.mkfifo("pipe.fits")
    assert "not a file" in run("superres", field_file, "-o", "pipe.fits", "--overwrite", status=1).stderr
    assert Path("pipe.fits").is_fifo()


def claiming(hdu, path, **sides):
    hdu.writeto(path)
    content = path.read_bytes()
    for key, value in sides.items():
        start = content.rindex(f"{key:8}=".encode())
        content = content[:start] + fits.Card(key, value).image.encode() + content[start + 80 :]
    path.write_bytes(gzip.compress(content) if path.stem == "packed" else content)
    return path


@linux_only
@pytest.mark.parametrize("name", ["superres", "photometry"])
def test_headers_that_claim_too_much_are_refused_in_little_memory(name, tmp_path):
    plain = fields.hdus(fields.noise((64, 64)))[0]
    tiled = fits.CompImageHDU(plain.data, plain.header)
    expected = {
        claiming(plain, tmp_path / "short.fits", NAXIS1=30_000, NAXIS2=30_000): "truncated",
        claiming(plain, tmp_path / "vast.fits", NAXIS1=10**9, NAXIS2=10**9): "damaged",
        claiming(plain, tmp_path / "negative.fits", NAXIS1=-64): "damaged",
        claiming(plain, tmp_path / "packed.fits", NAXIS1=200_000): "limit is 100000",
        claiming(tiled, tmp_path / "tiles.fits", ZNAXIS1=30_000, ZNAXIS2=30_000): "damaged",
        claiming(tiled, tmp_path / "wide.fits", ZNAXIS1=10**6, ZNAXIS2=10**6): "limit is 100000",
    }
    cap = "os.environ['OPENBLAS_NUM_THREADS'] = '1'; resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2)"
    outcome = command(cap, name, *expected, cwd=tmp_path)
    errors = [line for line in outcome.stderr.splitlines() if line.startswith("error")]
    assert outcome.returncode == 1
    for line, (path, cause) in zip(errors, expected.items(), strict=True):
        assert path.name in line
        assert cause in line


@pytest.mark.parametrize("padded", [False, True])
def test_a_file_that_lost_a_byte_is_refused(padded, run):
    fields.hdus(fields.star_field()[0]).writeto("whole.fits")
    content = Path("whole.fits").read_bytes()
    Path("bad.fits").write_bytes(content[:9001] + content[9002:] + padded * b"\0")
    assert "damaged" in run("superres", "bad.fits", status=1).stderr


def test_a_traceback_comes_only_on_request(tmp_path):
    for flags, shown in (([], False), (["--debug"], True)):
        assert ("Traceback" in command("", "superres", "absent.fits", *flags, cwd=tmp_path).stderr) == shown


@linux_only
def test_no_network_and_no_writable_home_are_needed(tmp_path):
    watch = (
        "sys.addaudithook(lambda event, _: event.startswith(('socket.conn', 'socket.geta')) and os._exit(9))"
    )
    (home := tmp_path / "home").write_text("Not even root can make a folder in a file.")
    names = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL"))}
    outcome = command(watch, "demo", cwd=tmp_path, env={**names, "HOME": str(home)})
    assert outcome.returncode == 0, outcome.stderr


@pytest.mark.parametrize("name", ["ça 'va' & $(x); T.fits", "a" * 200 + "&.fits", "two\nlines.fits"])
def test_file_names_and_cards_stay_text(name, run):
    label = 'M 31\'s = / "disc"'
    fields.hdus(fields.star_field()[0], fields.header((96, 96), OBJECT=label)).writeto(name)
    run("superres", name, "-o", "out.fits")
    run("photometry", name, "-o", "table.fits")
    for header in (fits.getheader("out.fits"), fits.getheader("table.fits", 1)):
        assert header["IMGFILE"].encode().decode("unicode_escape") == name
    assert fits.getheader("out.fits")["OBJECT"] == label


@pytest.mark.parametrize(
    ("line", "failing"),
    [
        ("photometry --regions a.reg --segmentation a.fits", "astro_fluxflow.io.tables.writer.write_table"),
        ("superres --preview", "astro_fluxflow.plotting.figures.save_figure"),
    ],
)
def test_the_outputs_of_one_input_appear_together_or_not_at_all(line, failing, run, field_file, monkeypatch):
    def fail(*_, **__):
        raise OutputError("the disk is full")

    monkeypatch.setattr(failing, fail)
    Path("a.reg").write_text("old")
    before = contents(Path())
    assert "disk is full" in run(*line.split(), field_file, "--overwrite", status=1).stderr
    assert contents(Path()) == before
