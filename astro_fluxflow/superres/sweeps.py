"""Sweep an operation of limited reach over the tiles of one band, or of all the bands of a sky.

A tile's maps are cut from the field's own, so that the result does not depend on the tiling.
Arrays have a first axis of length one, along which the bands are stacked for the network.
"""

import copy
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self, TypeVar

from ..arrays import pyramid
from ..arrays.fourier import transfer
from ..arrays.mesh import Mesh
from ..arrays.out_of_core import ImageLike, WritableImage, allocate_image
from ..arrays.types import Array, Image, Shape, namespace
from ..arrays.windows import cut, paste, scaled, shape_of, widened
from ..flow.observation import Observation, stacked
from ..optics.kernels import build_kernels
from ..optics.operator import Component, Operator
from ..runtime.backends import HOST, Backend
from ..runtime.card import ModelCard
from ..runtime.model import Model
from .field import Field
from .tiling import Tile, TiledImage, Tiling, round_up

# Enough for the PSFs of the four panels of a mosaic that one tile can touch.
_CACHED_PSFS = 24

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Workers:
    """Threads that work on a backend's arrays, and tell ``advance`` how many sweeps they have made."""

    backend: Backend
    count: int
    advance: Callable[[float], object]

    def map(self, work: Callable[[Any], Answer], jobs: Sequence[Any], sweeps: float) -> Iterator[Answer]:
        """Call ``work`` on every job, in order."""
        pool = ThreadPoolExecutor(self.count)
        try:
            for answer in (pool.map if self.count > 1 else map)(work, jobs):
                yield answer
                self.advance(sweeps / len(jobs))
        finally:
            pool.shutdown(cancel_futures=True)


def _spectra(stamps: Image, card: ModelCard, shape: Shape, xp: Any, index: int) -> tuple[Array, Array]:
    kernels = build_kernels(stamps[index], card.target_psf, card.scale)
    descriptors = xp.asarray(kernels.descriptors[:, None, None, None])
    return transfer(xp.asarray(kernels.stack[:, None], dtype=xp.float64), shape), descriptors


class Tiler:
    """A `Field` divided into tiles."""

    def __init__(self, field: Field, card: ModelCard, tiling: Tiling, workers: Workers) -> None:
        self.field = field
        self.tiling = tiling
        self.workers = workers
        self.scale = card.scale
        self.rim = round_up(card.reach, card.stride)
        self._xp = workers.backend.xp
        self._psf = lru_cache(_CACHED_PSFS)(
            partial(_spectra, field.psf.stamps, card, tiling.window, self._xp)
        )
        # A device keeps what it has been sent, and the host keeps a lone tile's maps.
        self._keeps = workers.backend is not HOST or len(tiling.tiles) == 1
        self._observed: dict[int, Observation] = {}

    def on(self, field: Field) -> "Tiler":
        """Return the same tiling of a field that differs only in its data."""
        other = copy.copy(self)
        other.field = field
        other._observed = {}
        return other

    def upload(self, values: Array) -> Array:
        """Put a tile's values on the device."""
        return self._xp.asarray(values)[None]

    def window(self, tile: Tile, image: ImageLike) -> Array:
        """Cut a tile's window out of a survey-grid image."""
        return self.upload(cut(image, tile.window))

    def fine_window(self, tile: Tile, image: TiledImage) -> Array:
        """Cut a tile's window out of a fine image."""
        return self.upload(image.cut(scaled(tile.window, self.scale)))

    def _allocate(self, shape: Shape, *, tiled: bool = False) -> WritableImage:
        if self.workers.backend is HOST:
            return allocate_image(shape, tiled=tiled)
        return self._xp.zeros(shape, dtype=self._xp.float32)

    def blank_image(self) -> TiledImage:
        """Return a fine image of zeros."""
        return TiledImage(self.tiling, self.scale, self._allocate)

    def observe(self, tile: Tile) -> Observation:
        """Cut a tile's observation out of the field."""
        if tile.index in self._observed:
            return self._observed[tile.index]
        field = self.field
        shape = field.data.shape

        def interpolated(mesh: Mesh) -> Array:
            return self.upload(mesh.at(*tile.window))

        used = field.psf.used_in(tile.window, shape)
        fractions = (
            [interpolated(Mesh(field.psf.fractions[each], shape)) for each in used]
            if len(used) > 1
            else [1.0]
        )
        components = [
            Component(*self._psf(each), fraction) for each, fraction in zip(used, fractions, strict=True)
        ]
        observation = Observation(
            data=self.window(tile, field.data),
            sigma=interpolated(field.sigma),
            weight=self.window(tile, field.weight),
            whiteness=interpolated(field.whiteness),
            operator=Operator(components, self.scale),
            core=tile.inner,
            rim=self.rim,
        )
        if self._keeps:
            self._observed[tile.index] = observation
        return observation

    def each(self, work: Callable[[Tile], Answer], sweeps: float = 1) -> Iterator[Answer]:
        """Call ``work`` on every tile, which counts as so many ``sweeps``."""
        return self.workers.map(work, self.tiling.tiles, sweeps)

    def where_modelled(self, tile: Tile, core: Array) -> Array:
        """Clear a fine core wherever the sampler may put no light."""
        modelled = cut(self.field.modelled, tile.core)
        return core if modelled.all() else core * pyramid.repeat(self.upload(modelled), self.scale)

    def new_image(self, make_core: Callable[[Tile], Array]) -> TiledImage:
        """Store the core that ``make_core`` returns for each tile."""
        image = self.blank_image()
        for _ in self.each(lambda tile: image.write(tile, make_core(tile)), 0):
            pass
        return image

    def _gathered(
        self, start: ImageLike | None, make_core: Callable[[Tile], Array | None], sweeps: float
    ) -> ImageLike:
        """Reduce the cores that ``make_core`` returns, and add them to a copy of ``start``."""
        margin = pyramid.REACH * self.scale
        total = self._allocate(self.field.data.shape, tiled=True)
        spills = [widened(tile.core, pyramid.REACH) for tile in self.tiling.tiles]

        def work(tile: Tile) -> Array | None:
            core = make_core(tile)
            if core is None:
                return None
            padded = self._xp.zeros(tuple(side + 2 * margin for side in core.shape[1:]), dtype=core.dtype)
            padded[margin:-margin, margin:-margin] = core[0]
            return pyramid.reduce(padded, self.scale)

        if start is not None:
            for spill in spills:
                paste(total, spill, cut(start, spill))
        for spill, light in zip(spills, self.each(work, sweeps), strict=True):
            if light is not None:
                paste(total, spill, cut(total, spill) + light)
        return total

    def light(self, image: TiledImage) -> ImageLike:
        """Return an image reduced to the survey grid."""
        if image.light is None:
            image.light = self._gathered(None, image.read, 0)
        return image.light

    def add(
        self, image: TiledImage, change: Callable[[Tile, Array], Array], only: Callable[[Tile], bool] = bool
    ) -> None:
        """Add ``change(tile, core)`` to an image, in ``only`` some tiles."""

        def make_core(tile: Tile) -> Array | None:
            if not only(tile):
                return None
            core = image.read(tile)
            added = self.where_modelled(tile, change(tile, core))
            image.write(tile, core + added)
            return added

        image.light = self._gathered(self.light(image), make_core, 1)

    def correct(self, correction: Callable[..., Array], image: TiledImage) -> None:
        """Add one of `corrections.CORRECTIONS` to an image."""
        light = self.light(image)
        self.add(
            image,
            lambda tile, core: correction(core, self.window(tile, light), observation=self.observe(tile)),
        )


#: One image for each band.
Cube = list[TiledImage]


@dataclass(frozen=True)
class CubeSweep:
    """A `flow.sampler.Sweep` over bands, whose ``tilers`` share a ``tiling``, each in its own pixels.

    ``uncorrected`` indexes the bands whose images are never used.
    """

    model: Model
    tiling: Tiling
    tilers: Sequence[Tiler]
    workers: Workers
    uncorrected: Container[int] = ()

    def on(self, fields: Sequence[Field]) -> Self:
        """Return the same sweep over fields that differ only in their data."""
        return replace(
            self, tilers=[tiler.on(field) for tiler, field in zip(self.tilers, fields, strict=True)]
        )

    def network(self, features: Array) -> Array:
        """Run the model on only as much of a tile as its core depends on."""
        needed = widened(self.tiling.tiles[0].inner, self.tilers[0].rim)
        backend = self.workers.backend
        if features.shape[-2:] == shape_of(needed):
            return backend.run(self.model, features)
        rows, columns = scaled(needed, features.shape[-1] // self.tiling.window[1])
        inner = backend.run(self.model, features[..., rows, columns])
        answer = backend.xp.zeros((*inner.shape[:2], *features.shape[2:]), dtype=inner.dtype)
        answer[..., rows, columns] = inner
        return answer

    def _core(self, values: Array) -> Array:
        scale = self.model.card.scale
        if values.shape[-1] == self.tiling.core[1] * scale:
            return values
        return values[..., *scaled(self.tiling.tiles[0].inner, scale)]

    def several(self, operation: Callable[..., Sequence[Array]], count: int, *cubes: Cube) -> list[Cube]:
        """Apply an operation that returns ``count`` stacks of bands, as whole windows or as cores."""
        outputs = [[tiler.blank_image() for tiler in self.tilers] for _ in range(count)]

        def work(index: int) -> None:
            bands = [(tiler, tiler.tiling.tiles[index]) for tiler in self.tilers]
            observation = stacked([tiler.observe(tile) for tiler, tile in bands])
            windows = [
                namespace(observation.data).concat(
                    [tiler.fine_window(tile, image) for (tiler, tile), image in zip(bands, cube, strict=True)]
                )
                for cube in cubes
            ]
            for cube, values in zip(outputs, operation(*windows, observation=observation), strict=True):
                for (tiler, tile), image, core in zip(bands, cube, self._core(values), strict=True):
                    image.write(tile, tiler.where_modelled(tile, core[None]))

        for _ in self.workers.map(work, range(len(self.tiling.tiles)), len(self.tilers)):
            pass
        return outputs

    def __call__(self, operation: Callable[..., Array], *cubes: Cube) -> Cube:
        """Apply one of the sampler's operations."""
        return self.several(
            lambda *windows, observation: [operation(*windows, observation=observation)], 1, *cubes
        )[0]

    def corrected(self, cube: Cube) -> list[tuple[Tiler, TiledImage]]:
        """Pair each image that is to be held to its data with its tiler."""
        bands = enumerate(zip(self.tilers, cube, strict=True))
        return [band for index, band in bands if index not in self.uncorrected]

    def correct(self, correction: Callable[..., Array], cube: Cube) -> Cube:
        """Hold each band to its own data."""
        for tiler, image in self.corrected(cube):
            tiler.correct(correction, image)
        return cube
