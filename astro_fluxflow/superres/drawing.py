"""Draw one image of a field: follow the flow, and then conserve the flux."""

import itertools

import numpy as np

from ..flow.conservation import conserve_flux, withdrawal
from ..flow.sampler import Recipe
from ..io.windows import Tile, corner, cut, paste, scaled, shape_of, shifted, whole
from ..optics.arrays import Array, Image
from .blocks import Blocks
from .tiles import Group, Tiler

# In fine pixels: the side of a square of noise that has a random stream of its own.
_NOISE_CELL = 256


def sweep_count(recipe: Recipe, steps: int) -> int:
    """Count the sweeps that `draw` makes."""
    return recipe.sweep_count(steps) + (0 if recipe.caveat else 2)


def _noise(tiler: Tiler, key: tuple[int, int]) -> Blocks:
    """Draw the flow's starting noise, keyed to the pixel so that tiling cannot change it."""

    def core(tile: Tile) -> Image:
        window, square = scaled(tile.core, tiler.scale), (_NOISE_CELL, _NOISE_CELL)
        values = np.empty(shape_of(window), np.float32)
        cells = (range(span.start // _NOISE_CELL, -(-span.stop // _NOISE_CELL)) for span in window)
        for cell in itertools.product(*cells):
            place = shifted(whole(square), np.multiply(cell, _NOISE_CELL) - corner(window))
            paste(values, place, np.random.default_rng([*key, *cell]).standard_normal(square, np.float32))
        return values

    return tiler.new_image(lambda group: tiler.collect(group, core), 0)


def _conserve(tiler: Tiler, image: Blocks) -> None:
    field, light = tiler.field, tiler.light(image)

    def is_blunt(group: Group) -> bool:
        cores = (tiler.tiling.tiles[index].core for index in group)
        return any(cut(field.bluntness, core).any() or not field.covered(core).all() for core in cores)

    def withdraw(group: Group, cores: Array) -> Array:
        covered = tiler.collect(group, lambda tile: field.covered(tile.window))
        sharpness = 1 - tiler.windows(group, field.bluntness)
        return withdrawal(cores, tiler.windows(group, light), covered, sharpness, seen=tiler.observe(group))

    tiler.add(image, withdraw, is_blunt)
    kept = tiler.light(image)

    def give_back(group: Group, cores: Array) -> Array:
        after, before, bluntness = (tiler.windows(group, each) for each in (kept, light, field.bluntness))
        return conserve_flux(cores, after, before, 1 - bluntness, seen=tiler.observe(group))

    tiler.add(image, give_back)


def draw(tiler: Tiler, recipe: Recipe, steps: int, key: tuple[int, int]) -> Blocks:
    """Return an image, less the field's sky. ``key`` is the seed and the number of the sample."""
    image = recipe.sample(tiler, tiler.network, steps, lambda: _noise(tiler, key))
    if not recipe.caveat:
        _conserve(tiler, image)
    return image
