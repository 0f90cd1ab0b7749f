"""Run jobs in this process, in a pool of local ones, or on Dask."""

import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, UsageError, argument, explain, on_command_line
from ..runtime.allocator import keep_freed_memory
from ..runtime.threads import allocated_cpus
from .jobs import Job, Outcome

log = logging.getLogger(__name__)

# Starting processes takes about as long as this many cutouts do.
_FEWEST_FOR_POOL = 6
# A larger file may be a brick, and a process that holds one is given more threads for its memory.
_SMALL_BYTES = 6_000_000
# Unless it is compressed, a sharpened cutout is that many times larger.
_SHARPENED_FACTOR = 8
_THREADS_FOR_LARGE = 4
# Each process takes memory on the GPU.
_MOST_ON_A_GPU = 4
# How long to wait for a Dask scheduler to answer.
_PATIENCE_SECONDS = 10
_KILLED = "{}: the process that held it was killed, perhaps for its memory; run it alone."
# A Dask worker gives all its threads, and its memory, to one input.
_ONE_AT_A_TIME = threading.Lock()

#: The index of a job, and its outcomes.
Finished = tuple[int, list[Outcome]]


def _elsewhere(job: Job, threads: int | None) -> list[Outcome]:
    return list(replace(job, options={**job.options, "progress": False}).run(threads, silent=True))


def _on_worker(job: Job, threads: int | None) -> list[Outcome]:
    from distributed import get_worker

    with _ONE_AT_A_TIME:
        return _elsewhere(job, threads or min(get_worker().state.nthreads, allocated_cpus()))


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.getppid() == parent:  # On Windows a launcher may stand between them.
        threading.Thread(target=watch, daemon=True).start()


def _start_process(parent: int) -> None:
    from tqdm import tqdm

    keep_freed_memory()
    # Its own lock is a semaphore, which a killed process would leave behind.
    tqdm.set_lock(threading.RLock())
    _die_with(parent)


def _in_pool(jobs: Sequence[Job], processes: int, threads: int) -> Iterator[Finished]:
    # Unlike multiprocessing, loky does not run the user's script again in each process.
    from loky import ProcessPoolExecutor

    pending = dict(enumerate(jobs))
    suspects = 0
    while pending:
        # After a death, the jobs that may have been running go one at a time, to find its cause.
        chosen = list(pending)[: 1 if suspects else None]
        pool = ProcessPoolExecutor(
            min(processes, len(chosen)),
            initializer=_start_process,
            initargs=(os.getpid(),),
            env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        try:
            for index, future in [(at, pool.submit(_elsewhere, pending[at], threads)) for at in chosen]:
                yield index, future.result()
                del pending[index]
            suspects = max(suspects - 1, 0)
        except BrokenExecutor:
            if suspects:
                job = pending.pop(chosen[0])
                yield chosen[0], [job.failure(_KILLED.format(job.source))]
            suspects = suspects - 1 if suspects else 1
        finally:
            pool.shutdown(kill_workers=bool(pending))


def _anywhere(job: Job) -> Job:
    """Make a job's paths independent of the working folder."""
    options = {
        name: value.absolute() if isinstance(value, Path) else value for name, value in job.options.items()
    }
    keep = tuple(path.absolute() for path in job.keep)
    return replace(
        job,
        source=job.source.absolute(),
        joined=tuple(path.absolute() for path in job.joined),
        output=job.output.absolute(),
        options=options,
        keep=keep,
    )


def _connected(address: str) -> Any:
    import distributed

    try:
        return distributed.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}; check its address.") from error


def _worker_count(client: Any) -> int:
    if client.status == "running":
        with suppress(OSError):
            return len(client.nthreads())
    raise InputError("the Dask client is closed, or has lost its scheduler; make a new one.")


def _outcomes_of(future: Any, job: Job) -> list[Outcome]:
    import distributed

    try:
        return future.result()
    except distributed.KilledWorker:
        return [job.failure(_KILLED.format(job.source))]
    except Exception as error:
        if isinstance(error, CancelledError) or future.client.status != "running":
            message = (
                f"{job.source}: the Dask scheduler was lost or closed before this input was done; "
                f"start it again, and repeat the batch with {argument('resume', True)}."
            )
            return [job.failure(message)]
        if job.debug or isinstance(error, UsageError):
            raise
        return [job.failure(explain(error, job.source))]


def _cancel(client: Any, futures: list[Any]) -> None:
    if client.status == "running":
        with suppress(OSError):  # A scheduler that is gone has nothing to cancel.
            client.cancel([future for future in futures if not future.done()])


def _on_dask(jobs: Sequence[Job], client: Any, threads: int | None) -> Iterator[Finished]:
    import distributed

    with ExitStack() as stack:
        if isinstance(client, str):
            client = stack.enter_context(_connected(client))
        if not _worker_count(client):
            log.info("waiting for the scheduler's first worker")
        futures = client.map(
            _on_worker, list(map(_anywhere, jobs)), threads=threads, pure=False, key="astro-fluxflow"
        )
        stack.callback(_cancel, client, futures)
        indices = {future.key: index for index, future in enumerate(futures)}
        for future in distributed.as_completed(futures, loop=client.loop):
            index = indices[future.key]
            yield index, _outcomes_of(future, jobs[index])


def _is_small(path: Path, *, sharpened: bool) -> bool:
    factor = _SHARPENED_FACTOR if sharpened and path.suffix == ".fits" else 1
    return not path.is_file() or path.stat().st_size < factor * _SMALL_BYTES


def _process_count(jobs: Sequence[Job], threads: int, *, gpu: bool, sharpened: bool) -> int:
    if jobs[0].debug or len(jobs) < 2:
        return 1
    threads = min(threads, _MOST_ON_A_GPU) if gpu else threads
    if all(_is_small(job.source, sharpened=sharpened) for job in jobs):
        return min(threads, len(jobs) // 2) if len(jobs) >= _FEWEST_FOR_POOL else 1
    # With a GPU, one process reads or writes while another computes.
    return min(max(threads // _THREADS_FOR_LARGE, 2 if gpu else 1), threads, len(jobs))


def _issue_cautions(outcome: Outcome) -> None:
    from ..cautions import caution

    for text in outcome.warnings:
        caution(f"{outcome.input}: {text}")


def _in_this_process(jobs: Sequence[Job], threads: int | None) -> Iterator[Outcome]:
    several = len(jobs) > 1
    # A command prints each input's name above its cautions. In Python, each warning must hold the name.
    silent = several and not on_command_line()
    for job in jobs:
        if several:
            log.info("%s", job.source)
        for outcome in job.run(threads, silent=silent):
            if silent:
                _issue_cautions(outcome)
            outcome.report()
            yield outcome


def run_jobs(
    jobs: Sequence[Job], *, client: Any, threads: int | None, gpu: bool = False, sharpened: bool = False
) -> list[Outcome]:
    """Run and report the jobs, which may read ``sharpened`` images, and return their outcomes in order."""
    cpus = threads or allocated_cpus()
    processes = _process_count(jobs, cpus, gpu=gpu, sharpened=sharpened) if client is None else 0
    if processes == 1:
        return list(_in_this_process(jobs, threads))
    finished = {}
    running = _in_pool(jobs, processes, cpus // processes) if processes else _on_dask(jobs, client, threads)
    for index, outcomes in running:
        finished[index] = outcomes
        for outcome in outcomes:
            _issue_cautions(outcome)
            outcome.report()
    return [outcome for index in sorted(finished) for outcome in finished[index]]
