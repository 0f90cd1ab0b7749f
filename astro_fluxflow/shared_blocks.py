"""Change a setting of the whole process for as long as any thread needs it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any


class SharedBlock:
    """Enters ``block()`` with the first of any overlapping blocks, and leaves it with the last.

    If each restored what it had found, the last to end would restore another's change for good.
    """

    def __init__(self, block: Callable[[], AbstractContextManager[Any]]) -> None:
        self._block = block
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._count = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Start a block. It also decorates."""
        with self._lock:
            if not self._count:
                self._stack.enter_context(self._block())
            self._count += 1
        try:
            yield
        finally:
            with self._lock:
                self._count -= 1
                if not self._count:
                    self._stack.close()
