"""Sharpen one band of a coadd."""

import zlib
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from ..flow.faithful import Faithful
from ..flow.uncertainty import SAMPLE_STEPS
from ..io import windows
from ..io.coadd import Band
from ..io.planes import Plane, stored
from ..io.record import BandRecord, Flag, without
from ..io.windows import corner, overlap, shifted, whole, widened
from ..runtime.backends import HOST, backend_for
from .drawing import draw, sweep_count
from .field import Field
from .plan import Plan
from .storing import compare, store
from .tiles import Tiler
from .tiling import divide

# In survey pixels: how much of a larger field is modelled around the part that is wanted.
_SURROUNDINGS = 64


def sharpen_band(band: Band, field: Field, plan: Plan, outputs: Sequence[tuple[Plane, int]]) -> BandRecord:
    """Write a band's image and then its samples into ``outputs``, each a plane and a first survey row."""
    shape, recipe = band.data.shape, plan.recipe
    area = overlap(widened(shifted(whole(shape), -corner(field.window)), _SURROUNDINGS), field.data.shape)[0]
    # A mosaic would not fit on the device, and the published recipes' constants are NumPy's.
    fits = isinstance(recipe, Faithful) and max(field.data.shape) <= windows.PANEL_SIDE
    steps = [plan.steps, *[SAMPLE_STEPS] * plan.samples]
    # Bands that shared their noise would all show the same invented clumps.
    stream = zlib.crc32(band.name.encode()) if band.name else outputs[0][1]
    with tqdm(
        desc=band.name,
        # The small excess keeps rounding from running past the end.
        total=sum(sweep_count(recipe, each) + 0.5 for each in steps) + plan.samples + 0.5 + 1e-6,
        bar_format="{l_bar}{bar}| {elapsed}",
        leave=False,
        disable=None if plan.progress else True,
    ) as bar:
        tiling = divide(area, field.modelled, plan.model.card, plan.tile_size)
        backend = backend_for(plan.model.device) if fits else HOST
        tiler = Tiler(field, plan.model, tiling, backend=backend, workers=plan.workers, advance=bar.update)
        for number, ((output, first_row), count) in enumerate(zip(outputs, steps, strict=True)):
            image = draw(tiler, recipe, count, (plan.seed, stream, number), perturbed=number > 0)
            stored_flux = store(tiler, image, output, first_row, shape)
            if number == 0:
                flux, (residual, observed, chi_square) = stored_flux, compare(tiler, image, band)
            del image
    flags = field.on_coadd(shape, field.flags, Flag.NO_DATA)
    return BandRecord(
        residual=residual,
        flags=stored(without(flags, Flag.UNSHARPENED) if recipe.caveat else flags),
        invvar=stored(field.on_coadd(shape, field.invvar)),
        psf=field.psf,
        psf_window=field.window,
        fwhm=(float(field.fwhm.min()), float(np.median(field.fwhm)), float(field.fwhm.max())),
        fwhm_in_range=plan.model.card.suits_seeing(field.fwhm),
        noise=field.noise,
        noise_ratio=field.noise_ratio,
        sky=field.sky_level,
        grain=float(np.median(field.grain.values)),
        flux_ratio=flux / observed if observed else np.nan,
        chi_square=chi_square,
    )
