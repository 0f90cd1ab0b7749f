"""Cut one band's tiles out of its field, and work on them in threads.

A tile's maps are cut from the field's own, so that the result does not depend on the tiling.
Arrays have a first axis of length one, along which the bands are stacked for the network.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..arrays import pyramid
from ..arrays.mesh import Mesh
from ..arrays.out_of_core import ImageLike, allocate_image
from ..arrays.parallel import in_threads
from ..arrays.types import Array
from ..arrays.windows import cut, scaled, shape_of
from ..flow.observation import Observation
from ..optics.operator import Operator
from ..runtime.backends import HOST, Backend
from ..runtime.card import ModelCard
from .field import Field
from .spectra import Spectra
from .tiling import Tile, TiledImage, Tiling, round_up

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Workers:
    """Threads that work on a backend's arrays, and tell ``advance`` how many sweeps they have made."""

    backend: Backend
    count: int
    advance: Callable[[float], object]

    def map(self, work: Callable[[Any], Answer], jobs: Sequence[Any], sweeps: float) -> Iterator[Answer]:
        """Call ``work`` on every job, in order."""
        for answer in in_threads(work, jobs, self.count):
            yield answer
            self.advance(sweeps / len(jobs))


class Tiler:
    """A `Field` divided into tiles, whose data are given in the precision of its ``spectra``."""

    def __init__(
        self, field: Field, card: ModelCard, tiling: Tiling, workers: Workers, spectra: Spectra
    ) -> None:
        self.field = field
        self.tiling = tiling
        self.workers = workers
        self.scale = card.scale
        self.rim = round_up(card.reach, card.stride)
        self._xp = workers.backend.xp
        self._spectra = spectra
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
        """Cut a tile's window out of one of the field's maps."""
        return self.upload(cut(image, tile.window))

    def operator(self, tile: Tile) -> Operator:
        """Blend the PSFs that a tile uses."""
        if tile.index in self._observed:
            return self._observed[tile.index].operator
        psf = self.field.psf
        shape = self.field.data.shape
        used = psf.used_in(tile.window, shape)
        if len(used) == 1:
            return Operator([self._spectra.component(psf.stamps[used[0]])], self.scale)
        fractions = (self.upload(Mesh(psf.fractions[each], shape).at(*tile.window)) for each in used)
        return Operator(list(map(self._spectra.component, psf.stamps[used], fractions)), self.scale)

    def observe(self, tile: Tile) -> Observation:
        """Cut a tile's observation out of the field."""
        if tile.index in self._observed:
            return self._observed[tile.index]
        field = self.field
        observation = Observation(
            data=self._xp.asarray(self.window(tile, field.data), dtype=self._spectra.dtype),
            sigma=self.upload(field.sigma.at(*tile.window)),
            weight=self.window(tile, field.weight),
            whiteness=self.upload(field.whiteness.at(*tile.window)),
            operator=self.operator(tile),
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

    def blank_image(self, scale: int) -> TiledImage:
        """Return an image of zeros, on a grid ``scale`` times finer than the survey's."""
        area = self.tiling.area
        shape = shape_of(scaled(area, scale))
        if self.workers.backend is HOST:
            pixels = allocate_image(shape, tiled=True, column=scale * self.tiling.core[1])
        else:
            pixels = self._xp.zeros(shape, dtype=self._xp.float32)
        return TiledImage(area, scale, pixels)

    def new_image(self, make_core: Callable[[Tile], Array], scale: int, sweeps: float = 0) -> TiledImage:
        """Store the core that ``make_core`` returns for each tile."""
        image = self.blank_image(scale)
        for _ in self.each(lambda tile: image.paste(tile.core, make_core(tile)), sweeps):
            pass
        return image
