"""Sharpen one band of a coadd."""

from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from ..flow.faithful import Faithful
from ..flow.uncertainty import SAMPLE_STEPS
from ..io import windows
from ..io.coadd import Band
from ..io.planes import Plane, new_plane, stored
from ..io.record import BandRecord, Flag, without
from ..io.windows import corner, cut, overlap, paste, scaled, shifted, whole, widened
from ..optics import pyramid
from ..optics.arrays import Shape
from ..runtime.backends import HOST, backend_for
from .blocks import Blocks
from .drawing import draw, sweep_count
from .field import Field
from .plan import Plan
from .tiles import Group, Tiler
from .tiling import divide

# In survey pixels: how much of a larger field is modelled around the part that is wanted.
_SURROUNDINGS = 64


def _store(tiler: Tiler, image: Blocks, output: Plane, first_row: int, shape: Shape) -> float:
    """Write an image, with its sky, into ``output`` from survey row ``first_row`` on. Return its flux."""
    field, scale = tiler.field, tiler.scale

    def work(group: Group) -> float:
        flux = 0.0
        for index in dict.fromkeys(group):
            core = tiler.tiling.tiles[index].core
            values = tiler.backend.download(image[index]) + pyramid.repeat(
                cut(field.sky, core) / scale**2, scale
            )
            if not (covered := field.covered(core)).all():
                values *= pyramid.repeat(covered, scale)
            inside, part = overlap(shifted(core, corner(field.window)), shape)
            output[scaled(shifted(inside, (first_row, 0)), scale)] = values = values[scaled(part, scale)]
            flux += values.sum(dtype=float)
        return flux

    return sum(tiler.each(work, 0.5))


def _compare(tiler: Tiler, image: Blocks, band: Band) -> tuple[Plane, float, float]:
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


def sharpen_band(band: Band, field: Field, plan: Plan, outputs: Sequence[tuple[Plane, int]]) -> BandRecord:
    """Write a band's image and then its samples into ``outputs``, each a plane and a first survey row."""
    shape, recipe = band.data.shape, plan.recipe
    area = overlap(widened(shifted(whole(shape), -corner(field.window)), _SURROUNDINGS), field.data.shape)[0]
    # A mosaic would not fit on the device, and the published recipes' constants are NumPy's.
    fits = isinstance(recipe, Faithful) and max(field.data.shape) <= windows.PANEL_SIDE
    steps = [plan.steps, *[SAMPLE_STEPS] * plan.samples]
    with tqdm(
        desc=band.name,
        # The small excess keeps rounding from running past the end.
        total=sum(sweep_count(recipe, each) + 0.5 for each in steps) + 0.5 + 1e-6,
        bar_format="{l_bar}{bar}| {elapsed}",
        leave=False,
        disable=None if plan.progress else True,
    ) as bar:
        tiling = divide(area, field.modelled, plan.model.card, plan.tile_size)
        backend = backend_for(plan.model.device) if fits else HOST
        tiler = Tiler(field, plan.model, tiling, backend=backend, workers=plan.workers, advance=bar.update)
        for number, ((output, first_row), count) in enumerate(zip(outputs, steps, strict=True)):
            image = draw(tiler, recipe, count, (plan.seed, number))
            stored_flux = _store(tiler, image, output, first_row, shape)
            if number == 0:
                flux, (residual, observed, chi_square) = stored_flux, _compare(tiler, image, band)
            del image
    flags = field.on_coadd(shape, field.flags, Flag.NO_DATA)
    return BandRecord(
        residual=residual,
        flags=stored(without(flags, Flag.UNSHARPENED) if recipe.caveat else flags),
        invvar=stored(field.on_coadd(shape, field.invvar)),
        psf=field.psf,
        psf_window=field.window,
        fwhm=(float(field.fwhm.min()), float(np.median(field.fwhm)), float(field.fwhm.max())),
        noise=field.noise,
        noise_ratio=field.noise_ratio,
        sky=field.sky_level,
        grain=float(np.median(field.grain.values)),
        flux_ratio=flux / observed if observed else np.nan,
        chi_square=chi_square,
    )
