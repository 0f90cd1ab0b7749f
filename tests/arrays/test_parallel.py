import threading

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
