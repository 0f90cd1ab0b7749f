"""Work on several bands of an image at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from ..cautions import caution, holding_cautions
from ..errors import setting
from .threads import allocated_cpus

# Reading or measuring one band of a brick takes 0.4 GB.
_MOST_BANDS_AT_ONCE = 2
_threads: ContextVar[int] = ContextVar("threads", default=1)

Answer = TypeVar("Answer")


def using_threads(count: int | None) -> AbstractContextManager[None]:
    """Let `map_bands` use so many threads in the block, or all that are allocated."""
    return setting(_threads, int(count or allocated_cpus()))


def map_bands(work: Callable[..., Answer], *arguments: Iterable[Any]) -> list[Answer]:
    """Call ``work`` as `map` does, in threads. Cautions and errors come in the order of the bands."""
    bands = list(zip(*arguments, strict=True))
    count = min(_threads.get(), _MOST_BANDS_AT_ONCE, len(bands))
    if count <= 1:
        return [work(*band) for band in bands]

    def quietly(*band: Any) -> tuple[Answer, list[str]]:
        with holding_cautions() as held, using_threads(1):
            return work(*band), held

    answers = []
    pool = ThreadPoolExecutor(count)
    try:
        for future in [pool.submit(copy_context().run, quietly, *band) for band in bands]:
            answer, held = future.result()
            for text in held:
                caution(text)
            answers.append(answer)
    finally:
        pool.shutdown(cancel_futures=True)
    return answers
