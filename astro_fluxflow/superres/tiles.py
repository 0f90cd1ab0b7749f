"""Run operations of limited reach over a field, tile by tile, with no seams.

A tile is computed inside a halo wider than any operation reaches and only its core is kept.
Its origin is a multiple of the network's stride, and its maps are cut from the field's own.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.fft import next_fast_len

from ..flow import conservation, corrections, faithful
from ..flow.observation import Observation
from ..io.planes import Plane, Window, cut, new_plane
from ..optics import pyramid
from ..optics.arrays import Array, Image, Shape, transfer
from ..optics.kernels import build_kernels
from ..optics.mesh import Mesh
from ..optics.operator import Component, Operator
from ..runtime.model import Model
from .field import Field

DEFAULT_TILE_SIZE = 504


def scaled(window: Window, scale: int) -> Window:
    """Return a window's pixels on a grid ``scale`` times finer."""
    rows, columns = (slice(span.start * scale, span.stop * scale) for span in window)
    return rows, columns


def _round_up(value: float, multiple: int) -> int:
    return int(np.ceil(value / multiple)) * multiple


def core_shape(shape: Shape, tile_size: int, stride: int) -> Shape:
    """Return the shape of the fewest equal tiles, of about ``tile_size`` at most, that cover ``shape``."""
    return tuple(_round_up(length / np.ceil(length / tile_size), stride) for length in shape)


@dataclass(frozen=True)
class Tile:
    """The pixels that a tile keeps, those it computes, and the former's place in the latter."""

    core: Window
    window: Window
    inner: Window


class Tiler:
    """Sweeps a `Field` with ``workers`` threads, reporting each sweep's progress as it goes."""

    def __init__(
        self,
        field: Field,
        model: Model,
        *,
        tile_size: int,
        workers: int,
        scratch: Path | None,
        advance: Callable[[float], object],
    ) -> None:
        self.field, self.model, self.scale = field, model, model.card.scale
        self._workers, self._scratch, self._advance = workers, scratch, advance
        stride, shape = model.card.stride, field.data.shape
        self._halo = halo = _round_up(
            max(faithful.FEATURE_REACH + model.card.reach, corrections.REACH, conservation.REACH), stride
        )
        self._core = height, width = core_shape(shape, tile_size, stride)
        tall, wide = (stride * next_fast_len((side + 2 * halo) // stride, real=True) for side in self._core)
        tiles = (
            Tile(
                (slice(y, y + height), slice(x, x + width)),
                (slice(y - halo, y - halo + tall), slice(x - halo, x - halo + wide)),
                (slice(halo, halo + height), slice(halo, halo + width)),
            )
            for y in range(0, shape[0], height)
            for x in range(0, shape[1], width)
        )
        self._tiles = [tile for tile in tiles if field.modelled[tile.core].any()]
        kernels = [build_kernels(stamp, model.card.target_psf, self.scale) for stamp in field.psf.stamps]
        self._psfs = [
            (transfer(each.stack, (tall, wide)), each.descriptors[:, None, None]) for each in kernels
        ]

    def network(self, features: Image) -> Image:
        """Run the model on only as much of a tile as its core depends on."""
        card = self.model.card
        reach = _round_up(card.reach, card.stride)
        rows, columns = (slice(self._halo - reach, self._halo + side + reach) for side in self._core)
        part = self.model(np.ascontiguousarray(features[..., rows, columns]))
        answer = np.zeros((*part.shape[:2], *features.shape[2:]), np.float32)
        answer[..., rows, columns] = part
        return answer

    def observe(self, tile: Tile) -> Observation:
        """Cut a tile's observation out of the field."""
        field, window = self.field, tile.window
        if len(self._psfs) == 1:
            components = [Component(*self._psfs[0])]
        else:
            shares = (Mesh(values, field.data.shape).at(*window) for values in field.psf.shares)
            components = [
                Component(*psf, share) for psf, share in zip(self._psfs, shares, strict=True) if share.any()
            ]
        return Observation(
            data=cut(field.data, window)[None],
            sigma=field.noise.sigma.at(*window)[None],
            weight=cut(field.weight, window)[None],
            grain=field.noise.grain.at(*window)[None],
            operator=Operator(components, self.scale),
        )

    def new_plane(self) -> Plane:
        """Return an empty fine-grid plane over the field."""
        return new_plane(tuple(side * self.scale for side in self.field.data.shape), self._scratch)

    def read(self, plane: Plane, tile: Tile) -> Image:
        """Return a tile's window of a fine-grid plane."""
        return plane.read(scaled(tile.window, self.scale))[None]

    def each(self, work: Callable[[Tile], None]) -> None:
        """Call ``work`` on every tile that has data."""
        pool = ThreadPoolExecutor(self._workers)
        try:
            for _ in pool.map(work, self._tiles):
                self._advance(1 / len(self._tiles))
        finally:
            pool.shutdown(cancel_futures=True)

    def map(self, operation: Callable[[Tile], Image]) -> Plane:
        """Stitch the cores of the fine-grid windows that ``operation`` returns."""
        result = self.new_plane()

        def work(tile: Tile) -> None:
            core = operation(tile)[0][scaled(tile.inner, self.scale)]
            if not (modelled := cut(self.field.modelled, tile.core)).all():
                core = core * pyramid.repeat(modelled, self.scale)
            result.write(scaled(tile.core, self.scale), core)

        self.each(work)
        return result

    def sweep(self, operation: Callable[..., Array], *planes: Plane) -> Plane:
        """Apply one of the sampler's operations to whole planes."""
        return self.map(
            lambda tile: operation(*(self.read(each, tile) for each in planes), seen=self.observe(tile))
        )
