"""Scientific cautions: the reasons to doubt a result that do not stop it from being made."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from astropy.utils.exceptions import AstropyUserWarning

from .errors import on_command_line, setting
from .warning_filters import ignoring_nothing

log = logging.getLogger(__name__)

_lists: ContextVar[tuple[list[str], ...]] = ContextVar("lists", default=())
_silent: ContextVar[bool] = ContextVar("silent", default=False)


class FluxFlowWarning(AstropyUserWarning):
    """A reason to doubt a result, such as seeing that the model was not trained for.

    Examples
    --------
    >>> import warnings
    >>> import astro_fluxflow as aff
    >>> warnings.simplefilter("ignore", aff.FluxFlowWarning)
    """


def _users_stack_level() -> int:
    """Count the calls from `caution` up to the first that is outside the package."""
    frame = inspect.currentframe()
    level = 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (__package__, "contextlib"):
        frame = frame.f_back
        level += 1
    return level


def caution(text: str) -> None:
    """Issue a `FluxFlowWarning`, or for a command log one plain line."""
    for collected in _lists.get():
        collected.append(text)
    if _silent.get():
        return
    if on_command_line():
        log.warning("%s", text)
        return
    # Files are read with Astropy's warnings ignored, and this is one of them.
    with ignoring_nothing():
        warnings.warn(text, FluxFlowWarning, stacklevel=_users_stack_level())


@contextmanager
def collecting_cautions() -> Iterator[list[str]]:
    """Yield a list that receives the text of each caution in the block, whatever the warning filters."""
    collected: list[str] = []
    with setting(_lists, (*_lists.get(), collected)):
        yield collected


@contextmanager
def holding_cautions() -> Iterator[list[str]]:
    """Yield a list that alone receives the block's cautions, for another thread to issue."""
    held: list[str] = []
    with setting(_lists, (held,)), silencing_cautions(True):
        yield held


def silencing_cautions(is_silent: bool) -> AbstractContextManager[None]:
    """Only collect the block's cautions, for another process or a later step to issue."""
    return setting(_silent, is_silent)
