"""Sharpen one band of a coadd."""

import numpy as np

from ..flow.conservation import conserve_flux
from ..flow.sampler import Recipe
from ..io.coadd import Band
from ..io.planes import Plane, new_plane, stored
from ..io.record import BandRecord, Flag, without
from ..io.windows import Tile, corner, cut, overlap, paste, scaled, shifted
from ..optics import pyramid
from ..optics.arrays import Image
from .tiles import Tiler


def sweep_count(recipe: Recipe, steps: int) -> int:
    """Count the sweeps that `sharpen_band` makes."""
    return recipe.sweep_count(steps) + (1 if recipe.caveat else 2)


def _noise(tiler: Tiler, seed: int) -> Plane:
    """Draw the flow's starting noise, keyed to the seed and the row so that tiling cannot change it."""
    plane = tiler.new_plane()
    rows, columns = plane.shape
    for row in range(rows):
        plane[row : row + 1] = np.random.default_rng([seed, row]).standard_normal((1, columns), np.float32)
    return plane


def sharpen_band(
    band: Band, tiler: Tiler, output: Plane, first_row: int, *, recipe: Recipe, steps: int, seed: int
) -> BandRecord:
    """Write a band's image into ``output`` from survey row ``first_row`` on, and describe it."""
    field, scale, shape = tiler.field, tiler.scale, band.data.shape
    image = recipe.sample(tiler.sweep, tiler.network, steps, lambda: _noise(tiler, seed))

    def conserve(tile: Tile) -> Image:
        covered, sharpness = field.covered(tile.window), 1 - cut(field.bluntness, tile.window)
        return conserve_flux(tiler.read(image, tile), tiler.observe(tile), covered[None], sharpness[None])

    flags = field.on_coadd(shape, field.flags, Flag.NO_DATA)
    if recipe.caveat:
        flags = without(flags, Flag.UNSHARPENED)
    else:
        image = tiler.map(conserve)
    residual = new_plane(shape)

    def finish(tile: Tile) -> list[float]:
        """Store a tile; return its output and input flux, and the squares and count of clean residuals."""
        seen, light, covered = tiler.observe(tile), tiler.read(image, tile), field.covered(tile.core)
        misfit = ((seen.data - seen.operator.forward(light)) * np.sqrt(seen.weight) / seen.sigma)[0][
            tile.inner
        ]
        place = shifted(tile.core, corner(field.window))
        paste(residual, place, misfit)
        sky = pyramid.repeat(cut(field.sky, tile.core) / scale**2, scale)
        values = (light[0][scaled(tile.inner, scale)] + sky) * pyramid.repeat(covered, scale)
        inside, part = overlap(place, shape)
        output[scaled(shifted(inside, (first_row, 0)), scale)] = values[scaled(part, scale)]
        clean = misfit[cut(field.flags, tile.core, Flag.NO_DATA) == 0]
        return [
            *(each.sum(dtype=float) for each in (values, cut(band.data, place)[covered], clean**2)),
            clean.size,
        ]

    flux, observed, squares, count = np.sum(tiler.each(finish), axis=0).tolist()
    return BandRecord(
        residual=residual,
        flags=stored(flags),
        invvar=stored(field.on_coadd(shape, field.invvar)),
        psf=field.psf,
        psf_window=field.window,
        fwhm=(float(field.fwhm.min()), float(np.median(field.fwhm)), float(field.fwhm.max())),
        noise=field.noise,
        sky=field.sky_level,
        grain=float(np.median(field.grain.values)),
        flux_ratio=flux / observed if observed else np.nan,
        chi_square=squares / count if count else np.nan,
    )
