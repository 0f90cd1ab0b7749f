"""Training batches from the training split of a pair set."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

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
from .pair_file import read_pairs
from .settings import Settings

# Real patches are not periodic, so each lies in a margin of unknown pixels.
_MARGIN = 8
_SMALLEST_FRAME = 64
_TURNS = 8


def _turned(image: Array, turn: int) -> Array:
    return np.rot90(image.T if turn >= 4 else image, turn)


class PairBatches:
    """Draws patches, turned and mirrored at random."""

    in_colour = False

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
        self._kernels = lru_cache(4096)(self._build_kernels)

    def __len__(self) -> int:
        return len(self._train)

    def _build_kernels(self, index: int, turn: int) -> Kernels:
        stamp = _turned(self._pairs.cubes["PSF"][index], turn).astype(float)
        return build_kernels(stamp, psf.ACS_F814W, self._scale)

    def _batch(self, picks: Sequence[Sequence[int]]) -> Batch:
        """Frame each (index, turn)."""
        size = self._size
        convert = partial(tensor, device=self._device)
        frame = max(size + 2 * _MARGIN, _SMALLEST_FRAME)

        def framed(name: str, zoom: int) -> Image:
            patches = np.array(
                [_turned(self._pairs.cubes[name][index], turn) for index, turn in picks], np.float32
            )
            padding = _MARGIN * zoom, (frame - size - _MARGIN) * zoom
            return np.pad(patches, [(0, 0), padding, padding])

        rows = self._pairs.table[[pick[0] for pick in picks]]
        depth, whiteness = (np.float32(rows[name])[:, None, None] for name in ("noise", "grain"))  # type: ignore[index]
        kernels = (self._kernels(index, turn) for index, turn in picks)
        psfs = [(transfer(each.stack, (frame, frame)), each.descriptors) for each in kernels]
        data = convert(framed("GROUND", 1) / depth)
        weight = convert(framed("GROUNDIV", 1) * depth**2)
        operator = batch_operator(psfs, self._scale, self._device)
        trust = framed("SHARPIV", self._scale)
        typical = np.array([np.median(each[each > 0]) if each.any() else 1 for each in trust])[:, None, None]
        return Batch(
            Observation(data, torch.ones_like(data), weight, convert(whiteness), operator),
            convert(framed("SHARP", self._scale) / depth),
            convert(trust / typical),
            convert(framed("LABELS", self._scale) > 0),
            convert(depth),
            (slice(_MARGIN, _MARGIN + size),) * 2,
            scene_band_matrix([1] * len(picks), self._device),
        )

    def __call__(self, rng: Generator, count: int, *, joint: bool = False) -> Batch:
        """Draw a batch of ``count`` patches."""
        return self._batch(
            np.transpose([rng.choice(self._train, count), rng.integers(_TURNS, size=count)]).tolist()
        )

    def each(self) -> Iterator[Batch]:
        """Yield each patch as it was stored."""
        return (self._batch([(index, 0)]) for index in self._train.tolist())
