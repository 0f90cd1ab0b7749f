"""The checkpoint file that holds a run's whole state."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..io.atomic import atomic_path

FORMAT_VERSION = 2

# A schedule that is computed with NumPy leaves its numbers in the optimiser's state.
_NUMPY_SCALAR = np.float64().__reduce__()[0]
_NUMPY_NUMBERS: list[Any] = [
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),  # As NumPy 1 named it.
    _NUMPY_SCALAR,
    np.dtype,
    *(type(np.dtype(name)) for name in ("float64", "float32", "int64", "int32", "bool")),
]


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Replace the checkpoint at ``path``, never leaving half of one."""
    with atomic_path(path, overwrite=True) as partial, partial.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, **state}, file)


def load_tensors(path: Path) -> dict[str, Any]:
    """Read any torch file that holds a dictionary, without running code from it."""
    message = f"{path}: not a readable checkpoint; give one written by `astro-fluxflow train`."
    try:
        with torch.serialization.safe_globals(_NUMPY_NUMBERS):
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, pickle.UnpicklingError) as error:
        raise InputError(message) from error
    if not isinstance(state, dict):
        raise InputError(message)
    return state


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint that `save_checkpoint` wrote."""
    state = load_tensors(path)
    if "format_version" not in state:
        raise InputError(
            f"{path}: not written by `train`; for one of FluxFlow's authors, export it with --normalize."
        )
    if state["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path}: its format is newer than {FORMAT_VERSION}; upgrade astro-fluxflow.")
    return state
