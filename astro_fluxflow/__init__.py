"""Flux-conserving super-resolution and photometry of DESI Legacy Surveys coadds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import DeviceError, FluxFlowError, InputError, OutputError, OutputExistsError, UsageError

if TYPE_CHECKING:
    from .batch.images import superresolve_many
    from .batch.outcomes import Outcome
    from .batch.tables import measure_many
    from .io.coadd import Coadd
    from .io.ds9 import write_regions
    from .io.reader import read_coadd
    from .io.record import Flag
    from .io.tables import write_table
    from .photometry.catalog import measure
    from .photometry.flags import SourceFlag
    from .photometry.metrics import evaluate
    from .photometry.residuals import compare
    from .superres.pipeline import superresolve
    from .superres.result import Result

__all__ = [
    "Coadd",
    "DeviceError",
    "Flag",
    "FluxFlowError",
    "InputError",
    "Outcome",
    "OutputError",
    "OutputExistsError",
    "Result",
    "SourceFlag",
    "UsageError",
    "compare",
    "evaluate",
    "measure",
    "measure_many",
    "read_coadd",
    "superresolve",
    "superresolve_many",
    "write_regions",
    "write_table",
]

# These load on first use, so that the command's --help need not wait for Astropy.
_HOMES = {
    "Coadd": ".io.coadd",
    "Flag": ".io.record",
    "Outcome": ".batch.outcomes",
    "Result": ".superres.result",
    "SourceFlag": ".photometry.flags",
    "compare": ".photometry.residuals",
    "evaluate": ".photometry.metrics",
    "measure": ".photometry.catalog",
    "measure_many": ".batch.tables",
    "read_coadd": ".io.reader",
    "superresolve": ".superres.pipeline",
    "superresolve_many": ".batch.images",
    "write_regions": ".io.ds9",
    "write_table": ".io.tables",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("astro-fluxflow")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
