"""The resumable training loop."""

import copy
import logging
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..errors import DeviceError, InputError
from ..io.atomic import check_destination
from . import losses
from .batches import BatchMaker
from .checkpoint import Settings, load_checkpoint, save_checkpoint
from .scene_file import read_scenes

log = logging.getLogger(__name__)

_SAVE_SECONDS = 60
# One step in this many trains the later times of the flow; the others train its first step.
_FLOW_PERIOD = 6
_WARMUP_STEPS = 100
_EMA_DECAY = 0.998


class _Run:
    """A network with its optimisers, its moving average and its place in the schedule."""

    def __init__(self, settings: Settings, device: torch.device) -> None:
        torch.manual_seed(settings.seed)
        self.settings, self.device = settings, device
        self.network = settings.build_network().to(device)
        self.average = copy.deepcopy(self.network).requires_grad_(False)
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in self.network.named_parameters():
            (hidden if parameter.ndim == 2 and not name.startswith("head") else others).append(parameter)
        self.optimisers = (
            torch.optim.Muon(hidden, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0),
        )
        self.step, self.seconds = 0, 0.0

    def _parts(self) -> dict[str, Any]:
        muon, adam = self.optimisers
        return {"network": self.network, "average": self.average, "muon": muon, "adam": adam}

    def state(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {"settings": asdict(self.settings), "step": self.step, "seconds": self.seconds, **parts}

    def restore(self, state: dict[str, Any]) -> None:
        self.step, self.seconds = state["step"], state["seconds"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def fraction_done(self) -> float:
        steps, minutes = self.settings.steps or np.inf, self.settings.minutes or np.inf
        return min(max(self.step / steps, self.seconds / 60 / minutes), 1.0)

    def _forward(self, features: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16):
            return self.network(features.contiguous(memory_format=torch.channels_last))

    def advance(self, batches: BatchMaker) -> float | None:
        """Take one step, and return its loss if it trained the flow's first step."""
        # Keying the data to the step makes a resumed run equal an unbroken one.
        rng = np.random.default_rng([self.settings.seed, self.step])
        batch = batches(rng, self.settings.batch_size)
        is_flow = self.step % _FLOW_PERIOD == _FLOW_PERIOD - 1
        if is_flow:
            when = torch.as_tensor(rng.uniform(0.05, 0.92, (len(batch.truth), 1, 1))).to(batch.truth)
            noise = torch.as_tensor(rng.standard_normal(batch.truth.shape, np.float32)).to(batch.truth)
            loss = 0.3 * losses.flow_loss(self._forward, batch, when, noise)
        else:
            loss = losses.mean_loss(self._forward, batch)
        self.network.zero_grad()
        loss.backward()
        self.step += 1
        if torch.nn.utils.clip_grad_norm_(self.network.parameters(), 0.3).isfinite():
            self._update()
        return None if is_flow else loss.item()

    def _update(self) -> None:
        rate = (
            self.settings.learning_rate * min(self.step / _WARMUP_STEPS, 1) * (1.002 - self.fraction_done())
        )
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        decay = min(_EMA_DECAY, self.step / (self.step + 10))
        for average, current in zip(self.average.parameters(), self.network.parameters(), strict=True):
            average.lerp_(current.detach(), 1 - decay)


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise DeviceError("torch finds no CUDA device; install a CUDA build of torch or pass --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def train(
    data: Path,
    checkpoint: Path,
    settings: Settings,
    *,
    device: str = "auto",
    threads: int = 1,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> None:
    """Train on the scenes in ``data``, saving to ``checkpoint`` every minute and at the end.

    With ``resume``, an existing checkpoint continues. Only its budget may differ from ``settings``.
    """
    if settings.steps is None and settings.minutes is None:
        raise InputError("training needs a budget; give --steps or --minutes.")
    check_destination(checkpoint, overwrite=overwrite or resume)
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    scenes, source = read_scenes(data)
    run = _Run(settings, _device(device))
    if resume and checkpoint.exists():
        state = load_checkpoint(checkpoint)
        wanted = {**asdict(settings), "data": source}
        for name, value in {**state["settings"], "data": state["data"]}.items():
            if name not in ("steps", "minutes") and wanted[name] != value:
                raise InputError(f"{checkpoint} was trained with {name} = {value}; resume with the same.")
        run.restore(state)
    batches = BatchMaker(scenes, settings.scale, settings.psf_count, settings.seed, run.device)

    recent: list[float] = []
    saved = clock = time.monotonic()
    style = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(
        total=1.0, initial=run.fraction_done(), bar_format=style, disable=None if progress else True
    ) as bar:
        while run.fraction_done() < 1:
            if (loss := run.advance(batches)) is not None:
                recent.append(loss)
            previous, clock = clock, time.monotonic()
            run.seconds += clock - previous
            bar.update(run.fraction_done() - bar.n)
            if clock - saved > _SAVE_SECONDS or run.fraction_done() == 1:
                save_checkpoint(checkpoint, {**run.state(), "data": source})
                log.info(
                    "step %d, %.1f min: loss %.4f", run.step, run.seconds / 60, np.median(recent or np.nan)
                )
                saved, recent = clock, []
