"""Training settings, and the checkpoint file that holds a run's whole state."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from ..flow import faithful
from ..io.atomic import atomic_path
from .network import UNet

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What decides a run's result. It ends after ``steps`` or ``minutes``, whichever comes first."""

    scale: int
    steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    batch_size: int = 4
    psf_count: int = 2000
    widths: tuple[int, int, int] = (32, 48, 96)
    learning_rate: float = 8e-4

    def build_network(self) -> UNet:
        """Return an untrained network of the right shape."""
        return UNet(faithful.input_channels(self.scale), faithful.output_channels(self.scale), self.widths)


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Replace the checkpoint at ``path``, never leaving half of one."""
    with atomic_path(path, overwrite=True) as partial, partial.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, **state}, file)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint without running any code from it."""
    remedy = "give one written by `astro-fluxflow train`."
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, pickle.UnpicklingError) as error:
        raise InputError(f"{path}: not a readable checkpoint; {remedy}") from error
    if not isinstance(state, dict) or state.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path}: not a checkpoint of format {FORMAT_VERSION}; {remedy}")
    return state
