"""Move a finished image from its tiles to the coadd's grid, and compare it with the input."""

import itertools

import numpy as np

from ..io.coadd import Band
from ..io.planes import Plane, new_plane
from ..io.record import Flag
from ..io.windows import Window, corner, cut, overlap, panels, paste, scaled, shifted, strips
from ..optics import pyramid
from ..optics.arrays import Shape
from .blocks import Blocks
from .tiles import Group, Tiler

_STRIP_PIXELS = 1 << 21


def store(tiler: Tiler, image: Blocks, output: Plane, first_row: int, shape: Shape) -> float:
    """Write an image, with its sky, into ``output`` from survey row ``first_row`` on. Return its flux."""
    field, scale = tiler.field, tiler.scale

    def work(place: Window) -> float:
        window = shifted(place, -corner(field.window))
        if not (covered := field.covered(window)).any():
            return 0.0
        values = tiler.backend.download(image.cut(scaled(window, scale)))
        values += pyramid.repeat(cut(field.sky, window) / scale**2, scale)
        if not covered.all():
            values *= pyramid.repeat(covered, scale)
        output[scaled(shifted(place, (first_row, 0)), scale)] = values
        return float(values.sum(dtype=float))

    # A strip of a brick is one write, where a tile would take one for each row.
    across = [panel.core[1] for panel in panels((1, shape[1]), 0)]
    down = strips((shape[0], across[0].stop), _STRIP_PIXELS // scale**2)
    return sum(tiler.each(work, 0.5, list(itertools.product(down, across))))


def compare(tiler: Tiler, image: Blocks, band: Band) -> tuple[Plane, float, float]:
    """Return the residual in sigma, the input's flux, and the mean square of the unflagged residuals."""
    field, light, residual = tiler.field, tiler.light(image), new_plane(band.data.shape)

    def work(group: Group) -> list[float]:
        seen, sums = tiler.observe(group), np.zeros(3)
        misfit = seen.cropped(
            (seen.data - seen.operator.blur(tiler.windows(group, light))) * seen.weight**0.5
        )
        for index, values in dict(
            zip(group, tiler.backend.download(misfit / seen.cropped(seen.sigma)), strict=True)
        ).items():
            core = tiler.tiling.tiles[index].core
            paste(residual, place := shifted(core, corner(field.window)), values)
            part = overlap(place, band.data.shape)[1]
            clean = values[part][cut(field.flags, core, Flag.NO_DATA)[part] == 0]
            sums += (
                cut(band.data, place)[field.covered(core)].sum(dtype=float),
                (clean**2).sum(dtype=float),
                clean.size,
            )
        return sums.tolist()

    observed, squares, count = np.sum(list(tiler.each(work, 0.5)), axis=0).tolist()
    return residual, observed, squares / count if count else np.nan
