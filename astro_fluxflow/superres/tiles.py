"""Run operations of limited reach over a field, tile by tile, with no seams.

A tile is computed inside a halo wider than any operation reaches and only its core is kept.
Its origin is a multiple of the network's stride, and its maps are cut from the field's own.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np
from scipy.fft import next_fast_len

from ..flow import conservation, corrections, faithful
from ..flow.observation import Observation
from ..io.planes import Plane, new_plane
from ..io.windows import Tile, cut, paste, scaled, shifted, whole, widened
from ..optics import pyramid
from ..optics.arrays import Array, Image, Shape, transfer
from ..optics.kernels import build_kernels
from ..optics.mesh import Mesh
from ..optics.operator import Component, Operator
from ..runtime.card import ModelCard
from ..runtime.model import Model
from .field import Field

DEFAULT_TILE_SIZE = 504
# Enough for the PSFs of the four panels of a mosaic that one tile can touch.
_CACHED_PSFS = 24

Answer = TypeVar("Answer")


def _spectra(stamps: Image, card: ModelCard, shape: Shape, index: int) -> tuple[Array, Image]:
    kernels = build_kernels(stamps[index], card.target_psf, card.scale)
    return transfer(kernels.stack, shape), kernels.descriptors[:, None, None]


def _round_up(value: float, multiple: int) -> int:
    return int(np.ceil(value / multiple)) * multiple


def core_shape(shape: Shape, tile_size: int, stride: int) -> Shape:
    """Return the shape of the fewest equal tiles, of about ``tile_size`` at most, that cover ``shape``."""
    return tuple(_round_up(length / np.ceil(length / tile_size), stride) for length in shape)


class Tiler:
    """Sweeps a `Field` with ``workers`` threads, reporting each sweep's progress as it goes."""

    def __init__(
        self,
        field: Field,
        model: Model,
        *,
        tile_size: int,
        workers: int,
        advance: Callable[[float], object],
    ) -> None:
        self.field, self.model, self.scale = field, model, model.card.scale
        self._workers, self._advance = workers, advance
        stride, shape = model.card.stride, field.data.shape
        self._halo = halo = _round_up(
            max(faithful.FEATURE_REACH + model.card.reach, corrections.REACH, conservation.REACH), stride
        )
        self._core = height, width = core_shape(shape, tile_size, stride)
        tall, wide = (stride * next_fast_len((side + 2 * halo) // stride, real=True) for side in self._core)
        self._width = wide
        tiles = (
            Tile(
                (slice(y, y + height), slice(x, x + width)),
                (slice(y - halo, y - halo + tall), slice(x - halo, x - halo + wide)),
            )
            for y in range(0, shape[0], height)
            for x in range(0, shape[1], width)
        )
        self._tiles = [tile for tile in tiles if field.modelled[tile.core].any()]
        self._psf = lru_cache(_CACHED_PSFS)(partial(_spectra, field.psf.stamps, model.card, (tall, wide)))

    def network(self, features: Image) -> Image:
        """Run the model on only as much of a tile as its core depends on."""
        card = self.model.card
        reach = _round_up(card.reach, card.stride)
        needed = widened(shifted(whole(self._core), (self._halo, self._halo)), reach)
        rows, columns = scaled(needed, features.shape[-1] // self._width)
        part = self.model(np.ascontiguousarray(features[..., rows, columns]))
        answer = np.zeros((*part.shape[:2], *features.shape[2:]), np.float32)
        answer[..., rows, columns] = part
        return answer

    def observe(self, tile: Tile) -> Observation:
        """Cut a tile's observation out of the field."""
        field, window = self.field, tile.window
        if len(used := field.psf.used_in(window, field.data.shape)) == 1:
            components = [Component(*self._psf(used[0]))]
        else:
            shares = {index: Mesh(field.psf.shares[index], field.data.shape).at(*window) for index in used}
            components = [Component(*self._psf(index), share) for index, share in shares.items()]
        return Observation(
            data=cut(field.data, window)[None],
            sigma=field.sigma.at(*window)[None],
            weight=cut(field.weight, window)[None],
            grain=field.grain.at(*window)[None],
            operator=Operator(components, self.scale),
        )

    def new_plane(self) -> Plane:
        """Return an empty fine-grid plane over the field."""
        return new_plane(tuple(side * self.scale for side in self.field.data.shape))

    def read(self, plane: Plane, tile: Tile) -> Image:
        """Return a tile's window of a fine-grid plane."""
        return cut(plane, scaled(tile.window, self.scale))[None]

    def each(self, work: Callable[[Tile], Answer]) -> list[Answer]:
        """Call ``work`` on every tile that has data."""
        pool, answers = ThreadPoolExecutor(self._workers), []
        try:
            for answer in pool.map(work, self._tiles):
                answers.append(answer)
                self._advance(1 / len(self._tiles))
        finally:
            pool.shutdown(cancel_futures=True)
        return answers

    def map(self, operation: Callable[[Tile], Image]) -> Plane:
        """Stitch the cores of the fine-grid windows that ``operation`` returns."""
        result = self.new_plane()

        def work(tile: Tile) -> None:
            core = operation(tile)[0][scaled(tile.inner, self.scale)]
            if not (modelled := cut(self.field.modelled, tile.core)).all():
                core = core * pyramid.repeat(modelled, self.scale)
            paste(result, scaled(tile.core, self.scale), core)

        self.each(work)
        return result

    def sweep(self, operation: Callable[..., Array], *planes: Plane) -> Plane:
        """Apply one of the sampler's operations to whole planes."""
        return self.map(
            lambda tile: operation(*(self.read(each, tile) for each in planes), seen=self.observe(tile))
        )
