"""Make an image, its errors or a posterior sample: follow the flow, and then conserve the flux.

Images are less their field's sky. ``keys`` hold the seed of each band's random numbers.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..arrays.out_of_core import View, stored
from ..arrays.types import Array, Image, namespace
from ..arrays.windows import Window, corner, paste, scaled, shape_of, shifted, whole
from ..flow import faithful
from ..flow.corrections import CORRECTIONS, Correction, adjoint_correction
from ..flow.sampler import Recipe
from ..flow.uncertainty import SAMPLE_STEPS
from .correcting import conserve
from .field import Field
from .sweeps import Cube, CubeSweep
from .tiler import Tiler
from .tiling import Tile, TiledImage

Key = tuple[int, ...]

# In pixels: the side of a square of noise that has a random stream of its own.
_NOISE_CELL = 256


def sweep_count(recipe: Recipe, steps: int) -> int:
    """Count the sweeps of each band that `follow_flow` makes."""
    return recipe.sweep_count(steps) + (2 if recipe.conserves_flux else 0)


def sample_sweep_count(recipe: Recipe) -> int:
    """Count those that `posterior_sample` makes."""
    return sweep_count(recipe, 1) if recipe.joint else sweep_count(recipe, SAMPLE_STEPS) + 1


def _noise(key: Key, window: Window) -> Image:
    """Draw a window of endless unit noise, which is keyed to the pixel so that tiling cannot change it."""
    values = np.empty(shape_of(window), np.float32)
    square = _NOISE_CELL, _NOISE_CELL
    cells = (range(span.start // _NOISE_CELL, -(-span.stop // _NOISE_CELL)) for span in window)
    for cell in itertools.product(*cells):
        cell_window = shifted(whole(square), np.multiply(cell, _NOISE_CELL) - corner(window))
        rng = np.random.default_rng([*key, *np.mod(cell, 2**32)])  # A seed cannot be negative.
        paste(values, cell_window, rng.standard_normal(square, np.float32))
    return values


def _start(sweep: CubeSweep, keys: Sequence[Key]) -> Cube:
    """Draw the noise that the flow starts from."""

    def core(tiler: Tiler, key: Key, tile: Tile) -> Array:
        return tiler.upload(_noise((*key, 0), scaled(tile.core, tiler.scale)))

    return [
        tiler.new_image(partial(core, tiler, key), tiler.scale)
        for tiler, key in zip(sweep.correctors, keys, strict=True)
    ]


def _with_more_noise(field: Field, key: Key) -> Field:
    def read(window: Window) -> Image:
        invvar = field.invvar[window]
        return field.data[window] + _noise((*key, 1), window) * np.where(invvar > 0, invvar, np.inf) ** -0.5

    return replace(field, data=stored(View(field.data.shape, np.float32, read)))


def _finish(sweep: CubeSweep, cube: Cube, corrections: Sequence[Correction] = ()) -> Cube:
    """Apply the ``corrections`` that are still due, and conserve the flux."""
    for correction in corrections:
        sweep.correct(correction, cube)
    for tiler, image in sweep.corrected(cube):
        conserve(tiler, image)
    return cube


def follow_flow(sweep: CubeSweep, recipe: Recipe, steps: int, keys: Sequence[Key]) -> Cube:
    """Follow the flow in so many ``steps``."""
    cube = recipe.sample(sweep, sweep.network, steps, partial(_start, sweep, keys))
    return _finish(sweep, cube) if recipe.conserves_flux else cube


def _errors(tiler: Tiler, image: TiledImage, mean: TiledImage, spread: TiledImage) -> TiledImage:
    def core(tile: Tile) -> Array:
        middle = mean.cut(tile.core)
        sigma = tiler.upload(tiler.field.sigma.at(*tile.core))
        error = faithful.standard_deviation(middle, spread.cut(tile.core), sigma)
        return error if image is mean else namespace(error).hypot(error, image.cut(tile.core) - middle)

    return tiler.new_image(core, tiler.scale)


def image_with_errors(sweep: CubeSweep, recipe: Recipe, steps: int, keys: Sequence[Key]) -> tuple[Cube, Cube]:
    """Return what `follow_flow` does, and the error of each pixel, from a joint network.

    The network gives the error of its mean. An image of several steps also has its distance from that.
    """
    mean, spread = sweep.several(partial(faithful.mean_and_spread, sweep.network), 2)
    _finish(sweep, mean, CORRECTIONS)
    cube = mean if steps == 1 else follow_flow(sweep, recipe, steps, keys)
    return cube, list(map(_errors, sweep.correctors, cube, mean, spread))


def posterior_sample(sweep: CubeSweep, recipe: Recipe, keys: Sequence[Key]) -> Cube:
    """Draw a posterior sample.

    The corrections would give all samples the same fluxes. So each is held to the data plus a fresh
    draw of their noise.
    """
    perturbed = sweep.on(
        [_with_more_noise(tiler.field, key) for tiler, key in zip(sweep.tilers, keys, strict=True)]
    )
    if recipe.joint:
        cube = sweep(partial(faithful.jump, sweep.network), _start(sweep, keys))
        return _finish(perturbed, cube, CORRECTIONS)
    cube = recipe.sample(sweep, sweep.network, SAMPLE_STEPS, partial(_start, sweep, keys))
    return _finish(perturbed, cube, [adjoint_correction])
