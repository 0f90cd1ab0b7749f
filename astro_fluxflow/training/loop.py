"""The resumable training loop."""

import copy
import logging
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from ..errors import DeviceError, InputError
from ..io.atomic import check_destination
from .batches import Batch, Batches
from .checkpoint import load_checkpoint, save_checkpoint
from .optimisers import build_optimisers
from .scene_batches import SceneBatches
from .settings import BUDGET, Settings
from .trainers import TRAINERS

if TYPE_CHECKING:
    from ..runtime.model import Model

log = logging.getLogger(__name__)

# The most training that a killed run loses.
_SAVE_SECONDS = 60


class _Run:
    """A network with its optimisers, its moving average and its place in the schedule."""

    def __init__(
        self,
        settings: Settings,
        parameters: dict[str, Any],
        batches: Batches,
        device: torch.device,
        start: "Model | None",
    ) -> None:
        torch.manual_seed(settings.seed)
        self.settings = settings
        self.parameters = parameters
        self.batches = batches
        self.device = device
        self.trainer = TRAINERS[settings.recipe](settings, parameters)
        # Before Ampere, torch does without cuDNN for bfloat16.
        self.bfloat16 = self.trainer.bfloat16 and (
            device.type == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False)
        )
        self.network = self.trainer.build_network().to(device)
        self.earlier: tuple[str, ...] = ()
        if start is not None:
            from .weights import load_exported

            load_exported(self.network, start)
            self.earlier = tuple(start.card.commands)
        self.average = copy.deepcopy(self.network).requires_grad_(False)
        self.optimisers = build_optimisers(self.network, settings.optimiser)
        self.step = 0
        self.seconds = 0.0

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "average": self.average, **self.optimisers}

    def state(self) -> dict[str, Any]:
        fixed = {
            "settings": asdict(self.settings),
            "parameters": self.parameters,
            "data": asdict(self.batches.origin),
            "earlier": self.earlier,
        }
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {**fixed, "step": self.step, "seconds": self.seconds, **parts}

    def restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.seconds = state["seconds"]
        self.earlier = state["earlier"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def fraction_done(self) -> float:
        spent = self.step, self.seconds / 60, self.step * self.settings.batch_size / len(self.batches)
        limits = (getattr(self.settings, name) or np.inf for name in BUDGET)
        return min(max(used / limit for used, limit in zip(spent, limits, strict=True)), 1.0)

    def _forward(self, batch: Batch, features: Tensor) -> Tensor:
        scenes = [batch.scene_bands] if self.trainer.recipe.joint else []
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            return self.network(features.contiguous(memory_format=torch.channels_last), *scenes)

    def advance(self) -> float:
        """Take one step, and return its loss."""
        # Keying the data to the step makes a resumed run equal an unbroken one.
        rng = np.random.default_rng([self.settings.seed, self.step])
        batch = self.batches(rng, self.settings.batch_size, joint=self.trainer.recipe.joint)
        loss = self.trainer.loss(partial(self._forward, batch), batch, rng, self.step, self.fraction_done())
        self.network.zero_grad()
        loss.backward()
        self.step += 1
        if torch.nn.utils.clip_grad_norm_(
            self.network.parameters(), self.trainer.largest_gradient
        ).isfinite():
            self._update()
        return loss.item()

    def _update(self) -> None:
        for optimiser in self.optimisers.values():
            optimiser.param_groups[0]["lr"] = self.trainer.rate(self.step, self.fraction_done())
            optimiser.step()
        decay = min(self.trainer.ema_decay, self.step / (self.step + 10))
        get_ema_multi_avg_fn(decay)([*self.average.parameters()], [*self.network.parameters()], None)


def choose_device(name: str) -> torch.device:
    """Return the device that ``auto``, ``cpu`` or ``cuda`` means here."""
    if name == "cuda" and not torch.cuda.is_available():
        raise DeviceError("torch finds no CUDA device; install a CUDA build of torch or pass --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def open_batches(data: Path, settings: Settings, device: torch.device) -> Batches:
    """Open a file of scenes or of pairs."""
    if zipfile.is_zipfile(data):
        return SceneBatches(data, settings, device)
    from .pair_batches import PairBatches

    return PairBatches(data, settings, device)


def _resumed(checkpoint: Path, settings: Settings, batches: Batches, device: torch.device) -> _Run:
    state = load_checkpoint(checkpoint)
    wanted = {**asdict(settings), "data": batches.origin.command}
    for name, value in {**state["settings"], "data": state["data"]["command"]}.items():
        if name not in BUDGET and wanted[name] != value:
            raise InputError(f"{checkpoint} was trained with {name} = {value}; resume with the same.")
    run = _Run(settings, state["parameters"], batches, device, None)
    run.restore(state)
    return run


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Skip the slow arithmetic of tiny gradients, but not afterwards: it can crash SciPy's k-d trees."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_flushing_denormals()
def train(
    data: Path,
    checkpoint: Path,
    settings: Settings,
    *,
    start: "Model | None" = None,
    device: str = "auto",
    threads: int = 1,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> None:
    """Train on the scenes or pairs in ``data``, saving to ``checkpoint`` every minute and at the end.

    A ``start`` model is fine-tuned, and keeps its normalisation. With ``resume``, an existing
    checkpoint continues. Only its budget may differ from ``settings``.
    """
    check_destination(checkpoint, overwrite=overwrite or resume)
    torch.set_num_threads(threads)
    # Every step has one shape, and the network's last layer needs all of float32.
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch_device = choose_device(device)
    batches = open_batches(data, settings, torch_device)
    if resume and checkpoint.exists():
        run = _resumed(checkpoint, settings, batches, torch_device)
    else:
        fit = TRAINERS[settings.recipe].fit_parameters
        run = _Run(
            settings, start.card.parameters if start else fit(settings, batches), batches, torch_device, start
        )

    recent: list[float] = []
    saved = clock = time.monotonic()
    style = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(
        total=1.0, initial=run.fraction_done(), bar_format=style, disable=None if progress else True
    ) as bar:
        while run.fraction_done() < 1:
            recent.append(run.advance())
            previous = clock
            clock = time.monotonic()
            run.seconds += clock - previous
            bar.update(run.fraction_done() - bar.n)
            if clock - saved > _SAVE_SECONDS or run.fraction_done() == 1:
                save_checkpoint(checkpoint, run.state())
                log.info("step %d, %.1f min: loss %.4f", run.step, run.seconds / 60, np.median(recent))
                saved = clock
                recent = []
