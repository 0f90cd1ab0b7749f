"""Draw one image of a field: follow the flow, and then conserve the flux."""

import itertools
from dataclasses import replace

import numpy as np

from ..flow.conservation import conserve_flux, withdrawal
from ..flow.corrections import adjoint_correction
from ..flow.sampler import Recipe
from ..io.planes import View, stored
from ..io.windows import Window, corner, cut, paste, scaled, shape_of, shifted, whole
from ..optics.arrays import Array, Image
from .blocks import Blocks
from .field import Field
from .tiles import Group, Tiler

Key = tuple[int, ...]

# In pixels: the side of a square of noise that has a random stream of its own.
_NOISE_CELL = 256


def sweep_count(recipe: Recipe, steps: int) -> int:
    """Count the sweeps that `draw` makes."""
    return recipe.sweep_count(steps) + (0 if recipe.caveat else 2)


def _noise(key: Key, window: Window) -> Image:
    """Draw a window of endless unit noise, which is keyed to the pixel so that tiling cannot change it."""
    values, square = np.empty(shape_of(window), np.float32), (_NOISE_CELL, _NOISE_CELL)
    cells = (range(span.start // _NOISE_CELL, -(-span.stop // _NOISE_CELL)) for span in window)
    for cell in itertools.product(*cells):
        place = shifted(whole(square), np.multiply(cell, _NOISE_CELL) - corner(window))
        paste(values, place, np.random.default_rng([*key, *cell]).standard_normal(square, np.float32))
    return values


def _with_more_noise(field: Field, key: Key) -> Field:
    def read(window: Window) -> Image:
        invvar = field.invvar[window]
        return field.data[window] + _noise(key, window) * np.where(invvar > 0, invvar, np.inf) ** -0.5

    return replace(field, data=stored(View(field.data.shape, np.float32, read)))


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


def draw(tiler: Tiler, recipe: Recipe, steps: int, key: Key, *, perturbed: bool) -> Blocks:
    """Return an image, less the field's sky, whose random numbers follow from ``key``.

    The corrections would give all samples the same fluxes. So a ``perturbed`` one is last held to the
    data plus a fresh draw of their noise.
    """

    def start(group: Group) -> Array:
        return tiler.collect(group, lambda tile: _noise((*key, 0), scaled(tile.core, tiler.scale)))

    image = recipe.sample(tiler, tiler.network, steps, lambda: tiler.new_image(start, 0))
    if perturbed:
        tiler = tiler.on(_with_more_noise(tiler.field, (*key, 1)))
        tiler.correct(adjoint_correction, image)
    if not recipe.caveat:
        _conserve(tiler, image)
    return image
