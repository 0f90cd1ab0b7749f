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


def map_bands(work: Callable[..., Answer], *arguments: Iterable[Any]) -> list[Answer]:
    """Call ``work`` as `map` does, in threads. Cautions and errors come in the order of the bands."""
    bands = list(zip(*arguments, strict=True))
    if min(thread_count(), len(bands)) <= 1:
        return [work(*band) for band in bands]

    def quietly(band: tuple[Any, ...]) -> tuple[Answer, list[str]]:
        with holding_cautions() as held:
            return work(*band), held

    answers = []
    for answer, held in in_threads(quietly, bands, _MOST_BANDS_AT_ONCE):
        for text in held:
            caution(text)
        answers.append(answer)
    return answers
