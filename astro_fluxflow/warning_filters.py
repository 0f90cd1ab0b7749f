"""Filter warnings in one thread, without changing the filters of the whole process.

`warnings.catch_warnings` saves and restores one list that all threads share. When two such blocks
overlap, the last to end restores the other's filters for good. Astropy has such blocks too.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from .errors import setting
from .shared_blocks import SharedBlock

_ignored: ContextVar[tuple[type[Warning], ...]] = ContextVar("ignored", default=())
_raised: ContextVar[tuple[str, ...]] = ContextVar("raised", default=())


class _AsksThisThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, _ignored.get())


class _IgnoredCategories(Warning, metaclass=_AsksThisThread):
    """A filter's category, which stands for whichever this thread ignores."""


class _RaisedMessages:
    """A filter's pattern, which stands for whichever this thread raises."""

    def match(self, message: str) -> bool:
        return any(re.match(pattern, message) for pattern in _raised.get())


@contextmanager
def _filters_that_ask_the_thread() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=_IgnoredCategories):  # noqa: TID251
        filters: Any = warnings.filters
        filters.insert(0, ("error", _RaisedMessages(), Warning, None, 0))
        yield


#: Leaves the filters as they were before the first of any overlapping blocks.
restoring_filters = SharedBlock(_filters_that_ask_the_thread)


@contextmanager
def _adding(variable: ContextVar[tuple[Any, ...]], value: Any) -> Iterator[None]:
    with setting(variable, (*variable.get(), value)), restoring_filters():
        yield


def ignoring(category: type[Warning] = Warning) -> AbstractContextManager[None]:
    """Ignore this thread's warnings of a category."""
    return _adding(_ignored, category)


def ignoring_nothing() -> AbstractContextManager[None]:
    """Suspend this thread's `ignoring`."""
    return setting(_ignored, ())


def raising(pattern: str) -> AbstractContextManager[None]:
    """Raise this thread's warnings whose text starts with a regular expression, even ignored ones."""
    return _adding(_raised, pattern)
