"""A trained network with its history, from a checkpoint or back from an exported model."""

from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import torch

from ..errors import InputError
from ..runtime.model import Model
from .batches import Origin
from .checkpoint import load_checkpoint
from .settings import Settings
from .trainers import TRAINERS, Trainer


@dataclass(frozen=True)
class Weights:
    """A ``module``, how it was trained, on what, and the ``commands`` that reproduce it."""

    trainer: Trainer
    module: torch.nn.Module
    origin: Origin
    commands: tuple[str, ...]


def read_weights(checkpoint: Path) -> Weights:
    """Take the moving average of a run's weights."""
    state = load_checkpoint(checkpoint)
    settings, origin = Settings(**state["settings"]), Origin(**state["data"])
    trainer = TRAINERS[settings.recipe](settings, state["parameters"])
    module = trainer.build_network()
    module.load_state_dict(state["average"])
    options = replace(settings, steps=state["step"], minutes=None, epochs=None).options()
    if settings.start is not None:
        options += " --from model.onnx"
        # A model that has only ever seen simulated sky needs no longer description than that.
        if not all(" simulate " in each for each in (origin.command, *state["earlier"][::3])):
            origin = replace(origin, description=f"{origin.description}, starting from {settings.start[0]}")
    train = f"astro-fluxflow train --data {origin.name} -o run.pt {options}"
    commands = origin.command, train, "astro-fluxflow export run.pt -o model.onnx"
    again = " --overwrite" if state["earlier"] else ""
    return Weights(trainer, module, origin, (*state["earlier"], *(each + again for each in commands)))


def load_exported(module: torch.nn.Module, model: Model) -> None:
    """Copy an exported model's weights into a network of its shape."""
    stored = {each.name: each for each in onnx.load_from_string(model.graph).graph.initializer}
    try:
        module.load_state_dict(
            {name: torch.tensor(onnx.numpy_helper.to_array(stored[name])) for name in module.state_dict()}
        )
    except (KeyError, RuntimeError) as error:
        raise InputError(f"model {model.name}: its layers do not match its card; export it again.") from error
