"""Move a finished image from its tiles to the coadd's grid, and compare it with the input."""

import itertools

import numpy as np

from ..io.coadd import Band
from ..io.planes import Plane, new_plane
from ..io.record import Flag
from ..io.windows import Window, corner, cut, overlap, panels, paste, scaled, shifted, strips
from ..optics import pyramid
from .blocks import Blocks
from .tiles import Tiler
from .tiling import Tile

_STRIP_PIXELS = 1 << 21
# No PSF is known better than this fraction of a pixel's light. With it, bright stars on real DECam
# fields change the chi-square by a few tenths at most, where they multiplied it by up to a hundred.
_PSF_ERROR = 0.1


def store(tiler: Tiler, image: Blocks, output: Plane, *, with_sky: bool) -> float:
    """Write an image into a plane over the coadd, and return its sum."""
    field = tiler.field
    scale = tiler.scale
    shape = [side // scale for side in output.shape]

    def work(place: Window) -> float:
        window = shifted(place, -corner(field.window))
        covered = field.covered(window)
        if not covered.any():
            return 0.0
        values = tiler.workers.backend.download(image.cut(scaled(window, scale)))
        if with_sky:
            values += pyramid.repeat(cut(field.sky, window) / scale**2, scale)
        if not covered.all():
            values *= pyramid.repeat(covered, scale)
        output[scaled(place, scale)] = values
        return float(values.sum(dtype=float))

    # A strip of a brick is one write, where a tile would take one for each row.
    across = [panel.core[1] for panel in panels((1, shape[1]), 0)]
    down = strips((shape[0], across[0].stop), _STRIP_PIXELS // scale**2)
    return sum(tiler.workers.map(work, list(itertools.product(down, across)), 0.5))


def compare(tiler: Tiler, image: Blocks, band: Band) -> tuple[Plane, float, float]:
    """Return the residual in sigma, the input's flux, and the chi-square a pixel where no flag is set."""
    field = tiler.field
    light = tiler.light(image)
    residual = new_plane(band.data.shape)

    def work(tile: Tile) -> list[float]:
        seen = tiler.observe(tile)
        model = seen.operator.blur(tiler.window(tile, light))
        data, model = (
            tiler.workers.backend.download(seen.cropped(each * seen.weight**0.5) / seen.cropped(seen.sigma))[
                0
            ]
            for each in (seen.data, model)
        )
        misfit = data - model
        variance = 1 + (_PSF_ERROR * np.maximum(abs(data), abs(model))) ** 2
        place = shifted(tile.core, corner(field.window))
        paste(residual, place, misfit)
        part = overlap(place, band.data.shape)[1]
        clean = (misfit**2 / variance)[part][cut(field.flags, tile.core, Flag.NO_DATA)[part] == 0]
        flux = cut(band.data, place)[field.covered(tile.core)].sum(dtype=float)
        return [flux, clean.sum(dtype=float), clean.size]

    observed, squares, count = np.sum(list(tiler.each(work, 0.5)), axis=0).tolist()
    return residual, observed, squares / count if count else np.nan
