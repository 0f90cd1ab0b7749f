import threading
import time

import pytest

from astro_fluxflow.arrays.parallel import in_threads, thread_count, with_threads


def test_jobs_run_at_once_and_share_the_threads():
    both = threading.Barrier(2, timeout=20)

    def work(job):
        both.wait()
        return job, thread_count()

    with with_threads(6):
        assert list(in_threads(work, range(20), most=2)) == [(job, 3) for job in range(20)]


def test_few_jobs_are_started_ahead_of_a_failure():
    started = []

    def work(job):
        started.append(job)
        return 1 / job

    with with_threads(2), pytest.raises(ZeroDivisionError):
        list(in_threads(work, range(100)))
    assert len(started) <= 5


@pytest.mark.parametrize("threads", [2, 4])
def test_an_interrupt_does_not_wait_for_the_tiles_of_other_jobs(threads):
    has_started = threading.Event()
    done = []

    def tile(number):
        has_started.set()
        time.sleep(0.005)
        done.append(number)

    def work(job):
        if job:
            return list(in_threads(tile, range(2000)))
        has_started.wait(20)
        raise KeyboardInterrupt

    with with_threads(threads), pytest.raises(KeyboardInterrupt):
        list(in_threads(work, range(2)))
    assert 0 < len(done) < 2000
