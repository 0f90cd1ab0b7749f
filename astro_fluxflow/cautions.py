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
_held: ContextVar[list[str] | None] = ContextVar("held", default=None)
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


def _is_error(text: str) -> bool:
    """Say whether the user's filters make a caution stop the work."""
    if _silent.get() or on_command_line():
        return False
    with ignoring_nothing():
        for action, message, category, module, _ in warnings.filters:
            if issubclass(FluxFlowWarning, category) and not module and (not message or message.match(text)):
                return action == "error"
    return False


def caution(text: str) -> None:
    """Issue a `FluxFlowWarning`, or for a command log one plain line."""
    for collected in _lists.get():
        collected.append(text)
    held = _held.get()
    if held is not None and not _is_error(text):
        held.append(text)
        return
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
    """Yield a list that alone receives the block's cautions, for another thread to issue.

    One that is an error is raised at once, before anything is written.
    """
    held: list[str] = []
    with setting(_lists, ()), setting(_held, held):
        yield held


def silencing_cautions(is_silent: bool) -> AbstractContextManager[None]:
    """Only collect the block's cautions, for another process or a later step to issue."""
    return setting(_silent, is_silent)
