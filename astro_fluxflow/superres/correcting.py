"""Hold one band's image to its data, tile by tile.

These sweeps need no network, so they have tiles of their own. Each applies the PSF only once and passes
a survey-grid map to the next, which keeps the halo narrow.
"""

from collections.abc import Callable
from functools import partial

from ..arrays import pyramid
from ..arrays.types import Array
from ..arrays.windows import cut, widened
from ..flow.conservation import conserve_flux, withdrawal
from ..flow.corrections import Correction
from ..flow.observation import Observation
from .tiler import Tiler
from .tiling import Tile, TiledImage


def _reduced(tiler: Tiler, make_core: Callable[[Tile], Array | None], sweeps: float) -> TiledImage:
    """Gather on the survey grid the fine cores that ``make_core`` returns."""
    total = tiler.blank_image(1)

    def work(tile: Tile) -> Array | None:
        core = make_core(tile)
        return None if core is None else pyramid.reduce_piece(core, tiler.scale)

    # Neighbours overlap, so they are added in one thread and in one order.
    for tile, light in zip(tiler.tiling.tiles, tiler.each(work, sweeps), strict=True):
        if light is not None:
            spill = widened(tile.core, pyramid.REACH)
            total.paste(spill, total.cut(spill) + light)
    return total


def light_of(tiler: Tiler, image: TiledImage) -> TiledImage:
    """Return an image reduced to the survey grid."""
    if image.light is None:
        image.light = _reduced(tiler, lambda tile: image.cut(tile.core), 0)
    return image.light


def _against_data(
    tiler: Tiler, compare: Callable[[Observation, Array], Array], light: TiledImage
) -> TiledImage:
    """Map what ``compare`` makes of an observation and the light that predicts it."""

    def make_core(tile: Tile) -> Array:
        observation = tiler.observe(tile)
        return observation.cropped(compare(observation, light.cut(tile.window)))

    return tiler.new_image(make_core, 1, sweeps=0.5)


def _add(tiler: Tiler, image: TiledImage, change: Callable[[Tile, Array], Array]) -> None:
    """Add ``change(tile, core)`` to an image."""

    def make_core(tile: Tile) -> Array:
        core = image.cut(tile.core)
        core += tiler.where_modelled(tile, change(tile, core))
        image.paste(tile.core, core)
        return core

    image.light = None  # The next needs its memory.
    image.light = _reduced(tiler, make_core, 0.5)


def correct(tiler: Tiler, correction: Correction, image: TiledImage) -> None:
    """Add one of `corrections.CORRECTIONS` to an image."""
    ratio = _against_data(tiler, correction.ratio, light_of(tiler, image))

    def change(tile: Tile, core: Array) -> Array:
        return correction.change(core, ratio.cut(tile.window), tiler.operator(tile), tile.inner)

    _add(tiler, image, change)


def _sharpness(tiler: Tiler, tile: Tile) -> Array:
    return 1 - tiler.window(tile, tiler.field.unsharpened)


def _withdraw(tiler: Tiler, image: TiledImage, light: TiledImage, tile: Tile) -> Array | None:
    """Take from a tile, and return, any light that the data cannot support."""
    field = tiler.field
    if field.covered(tile.core).all() and not cut(field.unsharpened, tile.core).any():
        return None
    core = image.cut(tile.core)
    covered = tiler.upload(field.covered(tile.window))
    taken = withdrawal(
        core, light.cut(tile.window), covered, _sharpness(tiler, tile), observation=tiler.observe(tile)
    )
    core -= taken
    image.paste(tile.core, core)
    return taken


def conserve(tiler: Tiler, image: TiledImage) -> None:
    """Give an image the observed flux."""
    light = light_of(tiler, image)
    residual = _against_data(tiler, Observation.residual, light)
    withdrawn = _reduced(tiler, partial(_withdraw, tiler, image, light), 1)

    def give_back(tile: Tile, core: Array) -> Array:
        return conserve_flux(
            core,
            light.cut(tile.window),
            residual.cut(tile.window),
            withdrawn.cut(tile.window),
            _sharpness(tiler, tile),
            observation=tiler.observe(tile),
        )

    _add(tiler, image, give_back)
