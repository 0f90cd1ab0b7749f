"""Sweep an operation of limited reach over the tiles of all the bands of a sky."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ..arrays.types import Array, namespace
from ..arrays.windows import scaled, shape_of, widened
from ..flow.corrections import Correction
from ..flow.observation import stacked
from ..runtime.model import Model
from .correcting import correct
from .field import Field
from .tiler import Tiler, Workers
from .tiling import TiledImage, Tiling

#: One image for each band.
Cube = list[TiledImage]


@dataclass(frozen=True)
class CubeSweep:
    """A `flow.sampler.Sweep` over bands, whose ``tilers`` share a ``tiling``, each in its own pixels.

    ``correctors`` have the tiles of the sweeps that need no network. Images are stored to suit those.
    ``uncorrected`` indexes the bands whose images are never used.
    """

    model: Model
    tiling: Tiling
    tilers: Sequence[Tiler]
    correctors: Sequence[Tiler]
    workers: Workers
    uncorrected: Container[int] = ()

    def on(self, fields: Sequence[Field]) -> Self:
        """Return the same sweep over fields that differ only in their data."""
        return replace(
            self,
            tilers=list(map(Tiler.on, self.tilers, fields)),
            correctors=list(map(Tiler.on, self.correctors, fields)),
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
        outputs = [[tiler.blank_image(tiler.scale) for tiler in self.correctors] for _ in range(count)]

        def work(index: int) -> None:
            bands = [(tiler, tiler.tiling.tiles[index]) for tiler in self.tilers]
            observation = stacked([tiler.observe(tile) for tiler, tile in bands])
            windows = [
                namespace(observation.data).concat(
                    [image.cut(tile.window) for (_, tile), image in zip(bands, cube, strict=True)]
                )
                for cube in cubes
            ]
            for cube, values in zip(outputs, operation(*windows, observation=observation), strict=True):
                for (tiler, tile), image, core in zip(bands, cube, self._core(values), strict=True):
                    image.paste(tile.core, tiler.where_modelled(tile, core[None]))

        for _ in self.workers.map(work, range(len(self.tiling.tiles)), len(self.tilers)):
            pass
        return outputs

    def __call__(self, operation: Callable[..., Array], *cubes: Cube) -> Cube:
        """Apply one of the sampler's operations."""
        return self.several(
            lambda *windows, observation: [operation(*windows, observation=observation)], 1, *cubes
        )[0]

    def corrected(self, cube: Cube) -> list[tuple[Tiler, TiledImage]]:
        """Pair each image that is to be held to its data with its corrector."""
        bands = enumerate(zip(self.correctors, cube, strict=True))
        return [band for index, band in bands if index not in self.uncorrected]

    def correct(self, correction: Correction, cube: Cube) -> Cube:
        """Hold each band to its own data."""
        for tiler, image in self.corrected(cube):
            correct(tiler, correction, image)
        return cube
