"""Share the strips or the tiles of an image among threads. NumPy and SciPy release the GIL for them."""

import operator
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np

from ..errors import setting
from .types import Array, Shape
from .windows import strips

# A few arrays of so many pixels stay in the processor's cache.
_STRIP_PIXELS = 1 << 19
# Jobs in hand for each thread, so that none waits for a slow one and few answers wait in memory.
_JOBS_AHEAD = 2
_threads: ContextVar[int] = ContextVar("threads", default=1)
# One for each `in_threads` that this thread works for, which is set once its answers are no longer wanted.
_endings: ContextVar[tuple[threading.Event, ...]] = ContextVar("endings", default=())

Answer = TypeVar("Answer")


class _Abandoned(BaseException):
    """Ends a job whose answer nobody waits for. Like an interrupt, it is no failure to be reported."""


def with_threads(count: int) -> AbstractContextManager[None]:
    """Let the block use so many threads."""
    return setting(_threads, count)


def thread_count() -> int:
    """Count the threads that this one may use."""
    return _threads.get()


def in_threads(
    work: Callable[[Any], Answer], jobs: Iterable[Any], most: int | None = None, ahead: int = _JOBS_AHEAD
) -> Iterator[Answer]:
    """Call ``work`` as `map` does, on at ``most`` so many jobs at once, which share the threads.

    No more than ``ahead`` jobs for each thread are started after one that has not ended. After an
    interrupt or an error, those that have started stop at their next strip or tile.
    """

    def if_wanted(job: Any) -> Answer:
        if any(ending.is_set() for ending in _endings.get()):
            raise _Abandoned
        return work(job)

    jobs = list(jobs)
    count = min(thread_count(), len(jobs), most or len(jobs))
    if count <= 1:
        yield from map(if_wanted, jobs)
        return
    ending = threading.Event()

    def with_share(job: Any) -> Answer:
        with with_threads(thread_count() // count), setting(_endings, (*_endings.get(), ending)):
            return if_wanted(job)

    pending: deque[Future[Answer]] = deque()
    pool = ThreadPoolExecutor(count)
    try:
        for job in jobs:
            pending.append(pool.submit(copy_context().run, with_share, job))
            if len(pending) > ahead * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        ending.set()
        pool.shutdown(cancel_futures=True)


def side_by_side(*tasks: Callable[[], Any]) -> list[Any]:
    """Return what each of some independent tasks does."""
    return list(in_threads(operator.call, tasks))


def each_strip(work: Callable[[slice], Answer], shape: Shape) -> list[Answer]:
    """Call ``work`` on the rows of each strip of an image."""
    return list(in_threads(work, strips(shape, _STRIP_PIXELS)))


def by_strips(function: Callable[..., Array], *images: Array, reach: int = 0) -> Array:
    """Return ``function(*images)``, whose pixels depend on theirs within ``reach``, a strip at a time."""
    shape = images[0].shape
    if images[0].size <= _STRIP_PIXELS:
        return function(*images)

    def work(rows: slice) -> Array:
        top = max(rows.start - reach, 0)
        values = function(*(image[top : rows.stop + reach] for image in images))
        return values[rows.start - top : rows.stop - top]

    def fill(rows: slice) -> None:
        result[rows] = work(rows)

    result = np.empty(shape, work(slice(0, 1)).dtype)
    each_strip(fill, shape)
    return result
