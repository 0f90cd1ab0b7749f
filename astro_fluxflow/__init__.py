"""Flux-conserving super-resolution and photometry of DESI Legacy Surveys coadds."""

import os
from typing import Any

import lazy_loader

# ONNX Runtime reads this when it is imported, by whichever module; its own switch can come too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The public names are listed in __init__.pyi. Each loads on first use, so --help need not wait for Astropy.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":  # Only on request, since a checkout that is not installed has none.
        from importlib.metadata import version

        return version("astro-fluxflow")
    return _load(name)
