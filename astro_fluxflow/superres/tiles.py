"""Run operations of limited reach over a field, a batch of tiles at a time.

A tile's maps are cut from the field's own, so that the result does not depend on the tiling.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..flow.observation import Observation
from ..io.planes import Plane, new_plane
from ..io.windows import Tile, Window, cut, paste, scaled, widened
from ..optics import pyramid
from ..optics.arrays import Array, Image, Shape, transfer
from ..optics.kernels import build_kernels
from ..optics.mesh import Mesh
from ..optics.operator import Component, Operator
from ..runtime.backends import HOST, Backend
from ..runtime.card import ModelCard
from ..runtime.model import Model
from .blocks import Blocks
from .field import Field
from .tiling import Tiling, round_up

# Enough for the PSFs of the four panels of a mosaic that one tile can touch.
_CACHED_PSFS = 24

Answer = TypeVar("Answer")
#: The indices of the tiles in a batch. The last batch repeats a tile, to keep one shape.
Group: TypeAlias = tuple[int, ...]


def _spectra(
    stamps: Image, card: ModelCard, shape: Shape, backend: Backend, index: int
) -> tuple[Array, Array]:
    kernels = build_kernels(stamps[index], card.target_psf, card.scale)
    stack, descriptors = map(backend.xp.asarray, (kernels.stack, kernels.descriptors[:, None, None, None]))
    return transfer(stack, shape), descriptors


class Tiler:
    """A `flow.sampler.Sweep` of a `Field` with ``workers`` threads, which reports its progress."""

    def __init__(
        self,
        field: Field,
        model: Model,
        tiling: Tiling,
        *,
        backend: Backend,
        workers: int,
        advance: Callable[[float], object],
    ) -> None:
        self.field, self.model, self.tiling, self.backend = field, model, tiling, backend
        self.scale, self._xp, self._workers, self._advance = model.card.scale, backend.xp, workers, advance
        self._inner, count = tiling.tiles[0].inner, len(tiling.tiles)
        size = min(backend.batch, count)
        self._groups = [
            tuple(min(at, count - 1) for at in range(first, first + size)) for first in range(0, count, size)
        ]
        self._psf = lru_cache(_CACHED_PSFS)(
            partial(_spectra, field.psf.stamps, model.card, tiling.window, backend)
        )
        # A device keeps what it has been sent, and the host keeps a lone tile's maps.
        self._observed: dict[Group, Observation] | None = {} if backend is not HOST or count == 1 else None

    def on(self, field: Field) -> "Tiler":
        """Return the same tiling of a field that differs only in its data."""
        other = copy.copy(self)
        other.field, other._observed = field, None if self._observed is None else {}
        return other

    def _stack(self, pieces: Sequence[Array]) -> Array:
        pieces = [self._xp.asarray(piece) for piece in pieces]
        return pieces[0][None] if len(pieces) == 1 else self._xp.stack(pieces)

    def _allocate(self, shape: Shape, *, tiled: bool = False) -> Plane:
        if self.backend is HOST:
            return new_plane(shape, tiled=tiled)
        return self._xp.zeros(shape, dtype=self._xp.float32)

    def collect(self, group: Group, read: Callable[[Tile], Array]) -> Array:
        """Put what ``read`` gives for each tile on the device, as a batch."""
        return self._stack([read(self.tiling.tiles[index]) for index in group])

    def windows(self, group: Group, plane: Plane) -> Array:
        """Cut a batch's windows out of a survey-grid plane."""
        return self.collect(group, lambda tile: cut(plane, tile.window))

    def cores(self, group: Group, image: Blocks) -> Array:
        """Read a batch's cores."""
        return self._stack([image[index] for index in group])

    def network(self, features: Array) -> Array:
        """Run the model on only as much of each tile as its core depends on."""
        card = self.model.card
        needed = widened(self._inner, round_up(card.reach, card.stride))
        rows, columns = scaled(needed, features.shape[-1] // self.tiling.window[1])
        part = self.backend.run(self.model, features[..., rows, columns])
        answer = self._xp.zeros((*part.shape[:2], *features.shape[2:]), dtype=part.dtype)
        answer[..., rows, columns] = part
        return answer

    def observe(self, group: Group) -> Observation:
        """Cut a batch's observation out of the field."""
        if self._observed and group in self._observed:
            return self._observed[group]
        field, shape = self.field, self.field.data.shape

        def smooth(mesh: Mesh) -> Array:
            return self.collect(group, lambda tile: mesh.at(*tile.window))

        used = sorted(
            {each for at in group for each in field.psf.used_in(self.tiling.tiles[at].window, shape)}
        )
        components = [
            Component(
                *self._psf(index), 1.0 if len(used) == 1 else smooth(Mesh(field.psf.shares[index], shape))
            )
            for index in used
        ]
        data, weight = (self.windows(group, plane) for plane in (field.data, field.weight))
        operator = Operator(components, self.scale)
        seen = Observation(data, smooth(field.sigma), weight, smooth(field.grain), operator, self._inner)
        if self._observed is not None:
            self._observed[group] = seen
        return seen

    def each(
        self, work: Callable[[Any], Answer], share: float = 1, jobs: Sequence[Any] = ()
    ) -> Iterator[Answer]:
        """Call ``work`` on every batch, or on other ``jobs``, which counts as this ``share`` of a sweep."""
        pool, jobs = ThreadPoolExecutor(self._workers), jobs or self._groups
        try:
            for answer in (pool.map if self._workers > 1 else map)(work, jobs):
                yield answer
                self._advance(share / len(jobs))
        finally:
            pool.shutdown(cancel_futures=True)

    def _where_modelled(self, group: Group, cores: Array) -> Array:
        modelled = [cut(self.field.modelled, self.tiling.tiles[index].core) for index in group]
        return cores if np.all(modelled) else cores * pyramid.repeat(self._stack(modelled), self.scale)

    def new_image(self, draw: Callable[[Group], Array], share: float = 1) -> Blocks:
        """Store the cores that ``draw`` returns for each batch."""
        image = Blocks(self.tiling, self.scale, self._allocate)

        def work(group: Group) -> None:
            for index, core in zip(group, draw(group), strict=True):
                image[index] = core

        for _ in self.each(work, share):
            pass
        return image

    def __call__(self, operation: Callable[..., Array], *images: Blocks) -> Blocks:
        """Apply one of the sampler's operations, which may return whole windows or only cores."""

        def draw(group: Group) -> Array:
            windows = (self.collect(group, partial(_fine_window, image, self.scale)) for image in images)
            values = operation(*windows, seen=self.observe(group))
            if values.shape[-1] > self.tiling.core[1] * self.scale:
                values = values[..., *scaled(self._inner, self.scale)]
            return self._where_modelled(group, values)

        return self.new_image(draw)

    def _gathered(self, start: Plane, draw: Callable[[Group], Array | None], share: float) -> Plane:
        """Reduce the cores that ``draw`` returns, and add them to a copy of ``start``."""
        margin, total = pyramid.REACH * self.scale, self._allocate(self.field.data.shape, tiled=True)

        def work(group: Group) -> dict[int, Array]:
            if (cores := draw(group)) is None:
                return {}
            padded = self._xp.zeros(
                (len(group), *(side + 2 * margin for side in cores.shape[1:])), dtype=cores.dtype
            )
            padded[:, margin:-margin, margin:-margin] = cores
            return dict(zip(group, pyramid.reduce(padded, self.scale), strict=True))

        for window in (self._spill(index) for index in range(len(self.tiling.tiles)) if start is not None):
            paste(total, window, cut(start, window))
        for parts in self.each(work, share):
            for index, part in parts.items():
                paste(total, self._spill(index), cut(total, self._spill(index)) + part)
        return total

    def _spill(self, index: int) -> Window:
        return widened(self.tiling.tiles[index].core, pyramid.REACH)

    def light(self, image: Blocks) -> Plane:
        """Return an image reduced to the survey grid."""
        if image.light is None:
            image.light = self._gathered(None, lambda group: self.cores(group, image), 0)
        return image.light

    def add(
        self, image: Blocks, change: Callable[[Group, Array], Array], only: Callable[[Group], bool] = bool
    ) -> None:
        """Add ``change(batch, cores)`` to an image, in ``only`` some batches."""

        def draw(group: Group) -> Array | None:
            if not only(group):
                return None
            cores = self.cores(group, image)
            added = self._where_modelled(group, change(group, cores))
            for index, core in zip(group, cores + added, strict=True):
                image[index] = core
            return added

        image.light = self._gathered(self.light(image), draw, 1)

    def correct(self, correction: Callable[..., Array], image: Blocks) -> Blocks:
        """Add a correction to an image."""
        light = self.light(image)
        self.add(
            image,
            lambda group, cores: correction(cores, self.windows(group, light), seen=self.observe(group)),
        )
        return image


def _fine_window(image: Blocks, scale: int, tile: Tile) -> Array:
    return image.cut(scaled(tile.window, scale))
