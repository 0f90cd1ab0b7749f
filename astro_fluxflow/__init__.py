"""Flux-conserving super-resolution and photometry of DESI Legacy Surveys coadds."""

import importlib.metadata
import os

import lazy_loader

# ONNX Runtime reads this when it is imported, by whichever module; its own switch can come too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = importlib.metadata.version("astro-fluxflow")

# The public names are listed in __init__.pyi. Each loads on first use, so --help need not wait for Astropy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
