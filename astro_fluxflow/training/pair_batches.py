"""Training batches from the training split of a pair set."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from ..arrays.fourier import transfer
from ..arrays.types import Array, Image
from ..errors import InputError
from ..flow.observation import Observation
from ..optics import psf
from ..optics.kernels import Kernels, build_kernels
from .batches import Batch, Origin, batch_operator, scene_band_matrix, tensor
from .pair_file import OTHER_CUBES, read_pairs
from .settings import Settings

# Real patches are not periodic, so each lies in a margin of unknown pixels.
_MARGIN = 8
_SMALLEST_FRAME = 64
_TURNS = 8
_OTHER_NAMES = {like: name for name, like in OTHER_CUBES.items()}
# Each other band is shown this often, so that the model stays good at fewer bands.
_SHOWN = 0.7


class _Pick(NamedTuple):
    """One band of a ``patch``, after a ``turn``. It is a row of ``OTHERS``, or else the band with a truth."""

    patch: int
    turn: int
    other: int | None = None


def _turned(image: Array, turn: int) -> Array:
    return np.rot90(image.T if turn >= 4 else image, turn)


class PairBatches:
    """Draws patches, turned and mirrored at random."""

    def __init__(self, path: Path, settings: Settings, device: torch.device) -> None:
        self._pairs = pairs = read_pairs(path)
        if pairs.scale != settings.scale:
            raise InputError(f"{path}: its pairs are at scale {pairs.scale}; give --scale {pairs.scale}.")
        if settings.noise:
            raise InputError(f"{path}: real pairs bring their own noise; leave out --noise.")
        self._train = np.flatnonzero(pairs.table["split"] == "train")
        seeing, noise = (pairs.table[name][self._train] for name in ("fwhm", "noise"))
        self.origin = Origin(
            description=f"{len(self)} pairs of images",
            name="pairs.fits",
            command=pairs.command,
            fwhm_range=(round(0.9 * float(seeing.min()), 2), round(1.1 * float(seeing.max()), 2)),
            noise_range=(float(f"{noise.min() / 1.5:.2g}"), float(f"{noise.max() * 1.5:.2g}")),
        )
        self._scale = pairs.scale
        self._device = device
        self._size = pairs.cubes["GROUND"].shape[-1]
        self.in_colour = pairs.others is not None
        self._kernels = lru_cache(4096)(self._build_kernels)

    def __len__(self) -> int:
        return len(self._train)

    def _plane(self, name: str, pick: _Pick) -> Array:
        if pick.other is not None and name in _OTHER_NAMES:
            return _turned(self._pairs.cubes[_OTHER_NAMES[name]][pick.other], pick.turn)
        return _turned(self._pairs.cubes[name][pick.patch], pick.turn)

    def _build_kernels(self, pick: _Pick) -> Kernels:
        return build_kernels(self._plane("PSF", pick).astype(float), psf.ACS_F814W, self._scale)

    def _colour(self, pick: _Pick) -> float:
        """Return a band's flux over that of the band with a truth."""
        own = self._plane("GROUND", pick._replace(other=None))
        return max(float((self._plane("GROUND", pick) * own).sum() / (own * own).sum()), 0)

    def _batch(self, scenes: Sequence[Sequence[_Pick]]) -> Batch:
        """Frame each band of each scene."""
        picks = [pick for scene in scenes for pick in scene]
        size = self._size
        convert = partial(tensor, device=self._device)
        frame = max(size + 2 * _MARGIN, _SMALLEST_FRAME)

        def framed(name: str, zoom: int) -> Image:
            patches = np.array([self._plane(name, pick) for pick in picks], np.float32)
            padding = _MARGIN * zoom, (frame - size - _MARGIN) * zoom
            return np.pad(patches, [(0, 0), padding, padding])

        def each(values: Iterable[float]) -> Image:
            return np.fromiter(values, np.float32)[:, None, None]

        pairs = self._pairs
        rows = [pairs.table[pick.patch] if pick.other is None else pairs.others[pick.other] for pick in picks]
        depth = each(row["noise"] for row in rows)
        whiteness = each(row["grain"] for row in rows)
        psfs = [(transfer(one.stack, (frame, frame)), one.descriptors) for one in map(self._kernels, picks)]
        data = convert(framed("GROUND", 1) / depth)
        weight = convert(framed("GROUNDIV", 1) * depth**2)
        operator = batch_operator(psfs, self._scale, self._device)
        # The other bands' truth only gives their flow a likely state, and has no weight in a loss.
        truth = framed("SHARP", self._scale) * each(map(self._colour, picks))
        trust = framed("SHARPIV", self._scale) * each(pick.other is None for pick in picks)
        typical = each(np.median(one[one > 0]) if one.any() else 1 for one in trust)
        return Batch(
            Observation(data, torch.ones_like(data), weight, convert(whiteness), operator),
            convert(truth / depth),
            convert(trust / typical),
            convert(framed("LABELS", self._scale) > 0),
            convert(depth),
            (slice(_MARGIN, _MARGIN + size),) * 2,
            scene_band_matrix(list(map(len, scenes)), self._device),
        )

    def __call__(self, rng: Generator, count: int, *, joint: bool = False) -> Batch:
        """Draw a batch of ``count`` patches."""
        patches = rng.choice(self._train, count).tolist()
        turns = rng.integers(_TURNS, size=count).tolist()
        scenes = []
        for patch, turn in zip(patches, turns, strict=True):
            shown = []
            if joint and self.in_colour:
                others = np.flatnonzero(self._pairs.others["patch"] == patch)
                shown = others[rng.random(len(others)) < _SHOWN].tolist()
            scenes.append([_Pick(patch, turn, other) for other in (None, *shown)])
        return self._batch(scenes)

    def each(self) -> Iterator[Batch]:
        """Yield each patch as it was stored, in the band with a truth."""
        return (self._batch([[_Pick(index, 0)]]) for index in self._train.tolist())
