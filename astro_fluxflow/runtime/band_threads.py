"""Work on several bands of an image at once."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ..arrays.parallel import in_threads, thread_count, with_threads
from ..cautions import caution, holding_cautions
from .threads import allocated_cpus, single_threaded_blas

# Reading or measuring one band of a brick takes 0.4 GB.
_MOST_BANDS_AT_ONCE = 2

Answer = TypeVar("Answer")


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Let the block's bands, strips and tiles use so many threads, or all that are allocated."""
    with with_threads(int(count or allocated_cpus())), single_threaded_blas():
        yield


def quietly(work: Callable[..., Answer], *arguments: Any) -> tuple[Answer, list[str]]:
    """Call ``work``, and hold back its cautions for `issued`."""
    with holding_cautions() as held:
        return work(*arguments), held


def issued(done: tuple[Answer, list[str]]) -> Answer:
    """Issue in this thread the cautions that `quietly` held, and return the answer."""
    answer, held = done
    for text in held:
        caution(text)
    return answer


def map_bands(work: Callable[..., Answer], *arguments: Iterable[Any]) -> list[Answer]:
    """Call ``work`` as `map` does, in threads. Cautions and errors come in the order of the bands."""
    bands = list(zip(*arguments, strict=True))
    if min(thread_count(), len(bands)) <= 1:
        return [work(*band) for band in bands]
    return list(map(issued, in_threads(lambda band: quietly(work, *band), bands, _MOST_BANDS_AT_ONCE)))
