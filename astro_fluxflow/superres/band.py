"""Sharpen one band of a coadd."""

import numpy as np

from ..flow import sampler
from ..flow.conservation import conserve_flux
from ..io.coadd import Band
from ..io.planes import Plane, Window, cut, overlap, paste
from ..io.record import BandRecord, Flag
from ..optics import pyramid
from ..optics.arrays import Image
from .tiles import Tile, Tiler, scaled


def sweep_count(steps: int) -> int:
    """Count the sweeps that `sharpen_band` makes."""
    return sampler.sweep_count(steps) + 2


def _noise(tiler: Tiler, seed: int) -> Plane:
    """Draw the flow's starting noise, keyed to the seed and the row so that tiling cannot change it."""
    plane = tiler.new_plane()
    rows, columns = plane.shape
    for row in range(rows):
        values = np.random.default_rng([seed, row]).standard_normal((1, columns), np.float32)
        plane.write((slice(row, row + 1), slice(0, columns)), values)
    return plane


def _shifted(window: Window, down: int, across: int) -> Window:
    rows, columns = window
    return slice(rows.start + down, rows.stop + down), slice(columns.start + across, columns.stop + across)


def sharpen_band(
    band: Band, tiler: Tiler, output: Plane, first_row: int, *, steps: int, seed: int
) -> BandRecord:
    """Write a band's image into ``output`` from survey row ``first_row`` on, and describe it."""
    field, scale, shape = tiler.field, tiler.scale, band.data.shape
    covered = field.flags & Flag.NO_DATA == 0
    image = sampler.sample(tiler.sweep, tiler.network, steps, lambda: _noise(tiler, seed))

    def conserve(tile: Tile) -> Image:
        # Beyond the field, sharpness is 1: nothing there is saturated.
        sharpness = 1 - cut(bluntness, tile.window)
        return conserve_flux(
            tiler.read(image, tile), tiler.observe(tile), cut(covered, tile.window)[None], sharpness[None]
        )

    bluntness = 1 - field.sharpness
    image = tiler.map(conserve)
    residual, sums = np.zeros(shape, np.float32), {}

    def finish(tile: Tile) -> None:
        seen, light = tiler.observe(tile), tiler.read(image, tile)
        misfit = (seen.data - seen.operator.forward(light)) * np.sqrt(seen.weight) / seen.sigma
        place = _shifted(tile.core, field.window[0].start, field.window[1].start)
        paste(residual, place, misfit[0][tile.inner])
        values = light[0][scaled(tile.inner, scale)] + pyramid.repeat(
            cut(field.sky, tile.core) / scale**2, scale
        )
        values *= pyramid.repeat(cut(covered, tile.core), scale)
        inside, part = overlap(place, shape)
        output.write(scaled(_shifted(inside, first_row, 0), scale), values[scaled(part, scale)])
        sums[place[0].start, place[1].start] = values.sum(dtype=float)

    tiler.each(finish)

    flags = field.on_coadd(shape, field.flags, Flag.NO_DATA)
    clean = residual[flags == 0]
    observed = float(band.data.sum(where=flags & Flag.NO_DATA == 0, dtype=float))
    return BandRecord(
        residual=residual,
        flags=flags,
        invvar=field.on_coadd(shape, field.invvar),
        psf=field.psf,
        psf_window=field.window,
        fwhm=(float(field.fwhm.min()), float(np.median(field.fwhm)), float(field.fwhm.max())),
        noise=float(np.median(field.noise.sigma.values)),
        grain=float(np.median(field.noise.grain.values)),
        flux_ratio=float(sum(sums[key] for key in sorted(sums)) / observed) if observed else np.nan,
        chi_square=float(np.mean(clean**2, dtype=float)) if clean.size else np.nan,
    )
