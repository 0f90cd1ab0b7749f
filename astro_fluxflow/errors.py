"""The exceptions that the package raises on purpose, and a line for any other."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

_EXTRAS = {
    "distributed": "distributed",
    "galsim": "simulate",
    "onnx": "export",
    "onnxscript": "export",
    "torch": "train",
}


class FluxFlowError(Exception):
    """Base class of every error that names a cause and a remedy."""


class InputError(FluxFlowError, ValueError):
    """An input file, array or setting cannot be used."""


class UsageError(InputError):
    """Options contradict each other."""


class NoDataError(InputError):
    """An input does not cover the place that was asked for."""


class OutputError(FluxFlowError, OSError):
    """An output cannot be written."""


class OutputExistsError(OutputError, FileExistsError):
    """An output would replace an existing file."""


class DeviceError(FluxFlowError, RuntimeError):
    """The requested device cannot run the network."""


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that is not ``known``, and name the likely one."""
    for name in given:
        if name not in known:
            likely = get_close_matches(name, known, 1)
            remedy = f"use {likely[0]}" if likely else "leave it out"
            raise UsageError(f"there is no option {name}; {remedy}.")


def explain(error: BaseException, subject: object = None) -> str:
    """Name the cause and the remedy of any error that came up while working on ``subject``."""
    where = f"{subject}: " if subject else ""
    if isinstance(error, FluxFlowError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
        return f"this needs {error.name}; install astro-fluxflow with its [{_EXTRAS[error.name]}] extra."
    if isinstance(error, MemoryError):
        return f"{where}out of memory; use a smaller field, --tile-size or --threads."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or subject}: {error.strerror}; check the path and its permissions."
    return f"{where}unexpected {error!r}; run with --debug and report it."
