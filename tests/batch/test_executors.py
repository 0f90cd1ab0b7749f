import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from distributed import Client, LocalCluster

from astro_fluxflow import InputError, Outcome, measure_many, superresolve_many
from astro_fluxflow.batch import superres
from astro_fluxflow.batch.executors import run_jobs
from astro_fluxflow.batch.jobs import make_jobs

FLAGS = {"output": None, "overwrite": False, "resume": False, "debug": False}


def assert_same(ours, serial):
    assert [each.status for each in ours] == [each.status for each in serial]
    for first, second in zip(ours, serial, strict=True):
        assert first.input.name == second.input.name
        if first.status == "done":
            difference = fits.FITSDiff(
                first.output, second.output, ignore_keywords=["DATE", "IMGHASH", "JOBHASH"]
            )
            assert difference.identical, difference.report()


@pytest.fixture
def serial(folder, tmp_path):
    (folder / "cutout3.fits").write_text("broken")
    sharp = superresolve_many(folder, output_dir=tmp_path / "serial", threads=1)
    assert [each.status for each in sharp] == 3 * ["done"] + ["failed"] + 4 * ["done"]
    return sharp


def test_local_processes_give_the_serial_results(folder, serial, tmp_path):
    assert_same(superresolve_many(folder, output_dir=tmp_path / "pool", threads=2), serial)


def die_on_the_third(job):
    if job.source.name == "cutout2.fits":
        os.kill(os.getpid(), signal.SIGKILL)
    yield Outcome(input=job.source, output=job.output, status="done", message=str(os.getpid()))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_an_input_that_kills_its_process_fails_alone(folder, tmp_path):
    jobs = make_jobs(die_on_the_third, sorted(folder.iterdir()), ".out", {}, output_dir=tmp_path, **FLAGS)
    outcomes = run_jobs(jobs, client=None, threads=2)
    assert [each.status for each in outcomes] == 2 * ["done"] + ["failed"] + 5 * ["done"]
    assert str(os.getpid()) not in {each.message for each in outcomes}


def test_a_job_that_is_run_twice_finds_its_own_output(field_file, tmp_path):
    (job,) = make_jobs(superres._whole, [field_file], "_x2.fits", {}, output_dir=tmp_path, **FLAGS)
    later = replace(job, started=time.time() + 100)
    assert [outcome.status for each in (job, job, later) for outcome in each.run(1)] == [
        "done",
        "done",
        "failed",
    ]


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler, and two worker processes that nothing restarts."""
    with ExitStack() as stack:
        local = LocalCluster(n_workers=0, host="127.0.0.1", scheduler_port=0, dashboard_address="127.0.0.1:0")
        client = stack.enter_context(Client(stack.enter_context(local), set_as_default=False))
        (elsewhere := tmp_path / "elsewhere").mkdir()
        line = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            local.scheduler_address,
            "--host",
            "127.0.0.1",
        ]
        line += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [stack.enter_context(subprocess.Popen(line, cwd=elsewhere)) for _ in range(2)]
        for each in workers:
            stack.callback(each.kill)
        client.wait_for_workers(2, timeout=120)
        yield client, workers


def test_dask_gives_the_serial_results_though_a_worker_is_killed(cluster, folder, serial, tmp_path, run):
    (client, workers), output = cluster, tmp_path / "dask"
    with ThreadPoolExecutor(1) as pool:
        batch = pool.submit(superresolve_many, folder, output_dir=output, client=client)
        while not (batch.done() or any(output.glob("*.fits"))):
            time.sleep(0.005)
        workers[0].kill()
        assert len(list(output.glob("*.fits"))) < 7
        assert_same(batch.result(240), serial)
    assert len(client.nthreads()) == 1

    summary = json.loads(
        run(
            "photometry",
            "dask",
            "--output-dir",
            "t",
            "--summary",
            "-",
            "--scheduler",
            client.scheduler.address,
        ).stdout
    )
    tables = measure_many(tmp_path / "serial", output_dir=tmp_path / "serial", threads=1)
    for ours, theirs in zip(summary["outcomes"], tables, strict=True):
        assert Path(ours["output"]).parent == tmp_path / "t"
        np.testing.assert_array_equal(
            fits.getdata(ours["output"])["flux"], fits.getdata(theirs.output)["flux"]
        )


def test_an_absent_scheduler_is_one_clear_error(run, field_file, monkeypatch):
    monkeypatch.setattr("astro_fluxflow.batch.executors._PATIENCE_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*ours.getsockname())
        assert "no Dask scheduler" in run("superres", field_file, "--scheduler", address, status=1).stderr


@pytest.fixture
def scheduler(tmp_path):
    """A scheduler's process, with no worker, and its address."""
    note = tmp_path / "scheduler.json"
    line = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--scheduler-file", note, "--port", "0"]
    line += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(line) as process:
        try:
            with Client(scheduler_file=note, set_as_default=False) as client:
                address = client.scheduler.address
            yield process, address
        finally:
            process.kill()


@pytest.mark.parametrize("given", ["address", "client"])
def test_a_lost_scheduler_fails_what_is_left_and_says_so(given, scheduler, folder, tmp_path, monkeypatch):
    process, address = scheduler
    monkeypatch.setattr("astro_fluxflow.batch.executors._PATIENCE_SECONDS", 1)
    with Client(address, timeout=1, set_as_default=False) as client, ThreadPoolExecutor(1) as pool:
        chosen = client if given == "client" else address
        batch = pool.submit(superresolve_many, folder, output_dir=tmp_path, client=chosen)
        while not (batch.done() or client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))):
            time.sleep(0.01)
        process.kill()
        outcomes = batch.result(120)
    assert ["scheduler was lost" in each.message for each in outcomes] == 8 * [True]
    with pytest.raises(InputError, match="client is closed"):
        superresolve_many(folder, output_dir=tmp_path, client=client)


def test_a_batch_in_processes_prints_no_json_and_leaks_nothing(folder, tmp_path):
    line = [sys.executable, "-m", "astro_fluxflow", "superres", folder, "--threads", "2"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == ""
    assert done.stderr.endswith("8 done, 0 skipped, 0 failed\n")


def say_which_process(job):
    yield Outcome(input=job.source, output=job.output, status="done", message=str(os.getpid()))


@pytest.mark.parametrize(
    ("ending", "sharpened", "pooled"),
    [(".fits", True, True), (".fits", False, False), (".fits.fz", True, False)],
)
def test_sharpened_cutouts_count_as_small_files(ending, sharpened, pooled, tmp_path):
    sources = [tmp_path / f"{index}{ending}" for index in range(6)]
    for path in sources:
        path.write_bytes(bytes(7_000_000))
    jobs = make_jobs(say_which_process, sources, ".out", {}, output_dir=tmp_path, **FLAGS)
    outcomes = run_jobs(jobs, client=None, threads=2, sharpened=sharpened)
    assert (outcomes[0].message != str(os.getpid())) == pooled
