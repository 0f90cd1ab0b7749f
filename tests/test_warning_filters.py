import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from astro_fluxflow import measure, read_coadd, superresolve
from astro_fluxflow.warning_filters import ignoring, raising


def test_a_filter_holds_only_in_its_own_thread():
    with ThreadPoolExecutor(1) as pool, ignoring(UserWarning), raising("damaged"):
        warnings.warn("harmless", stacklevel=1)
        with pytest.raises(UserWarning, match="damaged"):
            warnings.warn("damaged file", stacklevel=1)
        # The tests turn every warning that is not ignored into an error.
        assert isinstance(pool.submit(warnings.warn, "elsewhere").exception(), UserWarning)


def test_overlapping_blocks_of_a_library_leave_no_filter():
    before = list(warnings.filters)
    entered = threading.Event()
    first_left = threading.Event()

    def second():
        with ignoring(), warnings.catch_warnings():
            entered.set()
            first_left.wait()
            warnings.warn("still ignored", stacklevel=1)

    with ThreadPoolExecutor(1) as pool:
        with ignoring(), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            future = pool.submit(second)
            entered.wait()
        first_left.set()
        future.result()
    assert warnings.filters == before


def test_calls_from_threads_leave_no_filter(field_file):
    calls = [read_coadd, superresolve, measure]
    before = list(warnings.filters)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda call: call(field_file), calls * 4))
    assert warnings.filters == before
