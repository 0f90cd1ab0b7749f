"""Run the sampler's operations on all the bands of a sky at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ..flow.observation import stacked
from ..io.windows import scaled, widened
from ..optics.arrays import Array, namespace
from ..runtime.model import Model
from .blocks import Blocks
from .field import Field
from .tiles import Tiler, Workers
from .tiling import Tiling, round_up

#: One image for each band.
Cube = list[Blocks]


@dataclass(frozen=True)
class CubeSweep:
    """A `flow.sampler.Sweep` over bands, whose ``tilers`` share a ``tiling``, each in its own pixels."""

    model: Model
    tiling: Tiling
    tilers: Sequence[Tiler]
    workers: Workers

    def on(self, fields: Sequence[Field]) -> Self:
        """Return the same sweep over fields that differ only in their data."""
        return replace(
            self, tilers=[tiler.on(field) for tiler, field in zip(self.tilers, fields, strict=True)]
        )

    def network(self, features: Array) -> Array:
        """Run the model on only as much of a tile as its core depends on."""
        card = self.model.card
        needed = widened(self.tiling.tiles[0].inner, round_up(card.reach, card.stride))
        rows, columns = scaled(needed, features.shape[-1] // self.tiling.window[1])
        backend = self.workers.backend
        part = backend.run(self.model, features[..., rows, columns])
        answer = backend.xp.zeros((*part.shape[:2], *features.shape[2:]), dtype=part.dtype)
        answer[..., rows, columns] = part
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
            seen = stacked([tiler.observe(tile) for tiler, tile in bands])
            windows = [
                namespace(seen.data).concat(
                    [tiler.fine_window(tile, image) for (tiler, tile), image in zip(bands, cube, strict=True)]
                )
                for cube in cubes
            ]
            for cube, values in zip(outputs, operation(*windows, seen=seen), strict=True):
                for (tiler, tile), image, core in zip(bands, cube, self._core(values), strict=True):
                    image.write(tile, tiler.where_modelled(tile, core[None]))

        for _ in self.workers.map(work, range(len(self.tiling.tiles)), len(self.tilers)):
            pass
        return outputs

    def __call__(self, operation: Callable[..., Array], *cubes: Cube) -> Cube:
        """Apply one of the sampler's operations."""
        return self.several(lambda *windows, seen: [operation(*windows, seen=seen)], 1, *cubes)[0]

    def correct(self, correction: Callable[..., Array], cube: Cube) -> Cube:
        """Hold each band to its own data."""
        for tiler, image in zip(self.tilers, cube, strict=True):
            tiler.correct(correction, image)
        return cube
