"""The exceptions that the package raises on purpose, and how their messages name an argument."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from numbers import Integral
from typing import Any

# A FITS card holds no larger integer.
_LARGEST_COUNT = 2**63 - 1
_EXTRAS = {
    "distributed": "distributed",
    "galsim": "simulate",
    "onnx": "export",
    "onnxscript": "export",
    "torch": "train",
}
_command_line: ContextVar[bool] = ContextVar("command_line", default=False)
_aliases: ContextVar[Mapping[str, str | None] | None] = ContextVar("aliases", default=None)


class FluxFlowError(Exception):
    """Base class of every error that names a cause and a remedy."""


class InputError(FluxFlowError, ValueError):
    """An input file, array or setting cannot be used."""


class UsageError(InputError):
    """Options contradict each other."""


class NoDataError(InputError):
    """An input does not cover the position that was asked for."""


class OutputError(FluxFlowError, OSError):
    """An output cannot be written."""


class OutputExistsError(OutputError, FileExistsError):
    """An output would replace an existing file."""


class DeviceError(FluxFlowError, RuntimeError):
    """The requested device cannot run the network."""


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Give a context variable a value during the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def command_line(is_used: bool = True) -> AbstractContextManager[None]:
    """Word the block's messages for the user of a command."""
    return setting(_command_line, is_used)


def on_command_line() -> bool:
    """Say whether messages are for the user of a command."""
    return _command_line.get()


def aliasing(aliases: Mapping[str, str | None]) -> AbstractContextManager[None]:
    """Give the names that the caller has for the block's arguments. `None` means that it lacks one."""
    return setting(_aliases, aliases)


def _alias(name: str) -> str | None:
    return (_aliases.get() or {}).get(name, name)


def has_argument(name: str) -> bool:
    """Say whether the caller can give an argument, so that a remedy may name it."""
    return _alias(name) is not None


def argument(name: str, value: object = None) -> str:
    """Spell an argument, and any ``value``, as the caller would: ``zero_point=27`` or ``--zero-point 27``."""
    name = _alias(name) or name
    if not on_command_line():
        return name if value is None else f"{name}={value!r}"
    flag = "--" + name.replace("_", "-")
    return flag if value is None or value is True else f"{flag} {value}"


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that is not ``known``, and name the likely one."""
    for name in given:
        if name not in known:
            likely = get_close_matches(name, known, 1)
            remedy = f"use {likely[0]}" if likely else "leave it out"
            raise UsageError(f"there is no option {name}; {remedy}.")


def check_count(name: str, value: Any, least: int, most: int = _LARGEST_COUNT) -> None:
    """Refuse an option that is set, and is no integer in this range."""
    if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"{argument(name)} must be an integer from {least} to {most:.3g}, not {value!r}.")


def explain(error: BaseException, subject: object = None) -> str:
    """Name the cause and the remedy of any error that came up while working on ``subject``."""
    where = f"{subject}: " if subject else ""
    if isinstance(error, FluxFlowError):
        return str(error)
    if isinstance(error, UserWarning):  # The user has made a caution an error.
        return f"{where}{error}"
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
        return f"this needs {error.name}; install astro-fluxflow with its [{_EXTRAS[error.name]}] extra."
    if isinstance(error, MemoryError):
        return f"{where}out of memory; use a smaller field, {argument('tile_size')} or {argument('threads')}."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or subject}: {error.strerror}; check the path and its permissions."
    return f"{where}unexpected {error!r}; run with {argument('debug', True)} and report it."
