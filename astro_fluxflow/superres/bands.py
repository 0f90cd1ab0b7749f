"""Sharpen the bands of one sky together, or one band alone."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from ..flow import uncertainty
from ..flow.faithful import Faithful
from ..io import windows
from ..io.coadd import Band
from ..io.planes import Plane, resized, stored
from ..io.record import BandRecord, Flag, without
from ..io.windows import Window, corner, cut, enclosing, overlap, shape_of, shifted, strips, whole, widened
from ..optics.arrays import Shape
from ..runtime.backends import HOST, backend_for
from .blocks import Blocks
from .drawing import Key, draw_image, draw_sample, draw_with_errors, sample_sweep_count, sweep_count
from .field import Field
from .plan import Plan
from .storing import compare, store
from .sweeps import CubeSweep
from .tiles import Tiler, Workers
from .tiling import divide

# In survey pixels: how much of a larger field is modelled around the part that is wanted.
_SURROUNDINGS = 64


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """The planes that one ``band``'s image, its errors and its samples are written to."""

    band: Band
    image: Plane
    errors: Plane | None
    samples: Sequence[Plane]


@dataclass(frozen=True)
class Member:
    """A band's name and field. Without ``outputs``, it only informs the other bands."""

    name: str
    field: Field
    outputs: Outputs | None = None


def _sweep_over(
    fields: Sequence[Field], shape: Shape, plan: Plan, advance: Callable[[float], object]
) -> CubeSweep:
    """Tile the part of the fields that a coadd of ``shape`` depends on."""
    # Counted from the fields' corner, the tiles of a part are in step with those of the whole.
    frame = enclosing([field.window for field in fields])
    offsets = [corner(frame) - corner(field.window) for field in fields]
    area = overlap(shifted(widened(whole(shape), _SURROUNDINGS), -corner(frame)), shape_of(frame))[0]

    def is_modelled(core: Window) -> bool:
        return any(
            cut(field.modelled, shifted(core, by)).any() for field, by in zip(fields, offsets, strict=True)
        )

    card = plan.model.card
    tiling = divide(area, is_modelled, card, plan.tile_size)
    # A mosaic would not fit on the device, and the published recipes' constants are NumPy's.
    fits = isinstance(plan.recipe, Faithful) and max(shape_of(frame)) <= windows.PANEL_SIDE
    workers = Workers(backend_for(plan.model.device) if fits else HOST, plan.workers, advance)
    tilers = [
        Tiler(field, card, tiling.moved(by), workers) for field, by in zip(fields, offsets, strict=True)
    ]
    return CubeSweep(plan.model, tiling, tilers, workers)


def _recorded(tiler: Tiler, image: Blocks, outputs: Outputs, plan: Plan) -> BandRecord:
    """Write a band's image, and describe it."""
    field = tiler.field
    shape = outputs.band.data.shape
    flux = store(tiler, image, outputs.image, with_sky=True)
    residual, observed, chi_square = compare(tiler, image, outputs.band)
    flags = field.on_coadd(shape, field.flags, Flag.NO_DATA)
    return BandRecord(
        residual=residual,
        flags=stored(without(flags, Flag.UNSHARPENED) if plan.recipe.caveat else flags),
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


def _store_scatter(outputs: Outputs, errors: Plane, record: BandRecord, scale: int) -> None:
    """Write the errors that a band's samples imply."""
    invvar = resized(record.invvar, errors.shape, np.float32)
    sky = record.sky / scale**2
    for rows in strips(errors.shape):
        weight = invvar[rows]
        noise = np.where(weight > 0, weight, record.noise**-2) ** -0.5 / scale**2
        samples = (sample[rows] - sky for sample in outputs.samples)
        errors[rows] = uncertainty.standard_deviation(
            outputs.image[rows] - sky, samples, noise, record.fwhm[1]
        )


def _write_images(
    sweep: CubeSweep, written: dict[int, Outputs], plan: Plan, keys: Sequence[Key]
) -> dict[int, BandRecord]:
    if plan.std and plan.recipe.joint:
        cube, errors = draw_with_errors(sweep, plan.recipe, plan.steps, keys)
        for index, outputs in written.items():
            store(sweep.tilers[index], errors[index], outputs.errors, with_sky=False)
    else:
        cube = draw_image(sweep, plan.recipe, plan.steps, keys)
    return {index: _recorded(sweep.tilers[index], cube[index], each, plan) for index, each in written.items()}


def _write_sample(
    sweep: CubeSweep, written: dict[int, Outputs], plan: Plan, keys: Sequence[Key], number: int
) -> None:
    cube = draw_sample(sweep, plan.recipe, keys)
    for index, outputs in written.items():
        store(sweep.tilers[index], cube[index], outputs.samples[number], with_sky=True)


def _sweeps_in_all(plan: Plan, band_count: int, written_count: int) -> float:
    drawing = sweep_count(plan.recipe, plan.steps) + plan.samples * sample_sweep_count(plan.recipe)
    network_errors = plan.std and plan.recipe.joint
    if network_errors and plan.steps > 1:
        drawing += sweep_count(plan.recipe, 1)
    storing = 1 + (plan.samples + network_errors) / 2
    # The small excess keeps rounding from running past the end.
    return band_count * drawing + written_count * storing + 1e-6


def sharpen_together(members: Sequence[Member], shape: Shape, plan: Plan) -> list[BandRecord]:
    """Fill the outputs of those ``members`` that have them, and return their records."""
    written = {index: member.outputs for index, member in enumerate(members) if member.outputs}

    def keys(number: int) -> list[Key]:
        # Bands that shared their noise would all show the same invented clumps.
        return [(plan.seed, zlib.crc32(member.name.encode()), number) for member in members]

    with tqdm(
        desc=" ".join(outputs.band.name for outputs in written.values()),
        total=_sweeps_in_all(plan, len(members), len(written)),
        bar_format="{l_bar}{bar}| {elapsed}",
        leave=False,
        disable=None if plan.progress else True,
    ) as bar:
        sweep = _sweep_over([member.field for member in members], shape, plan, bar.update)
        records = _write_images(sweep, written, plan, keys(0))
        for number in range(plan.samples):
            _write_sample(sweep, written, plan, keys(1 + number), number)
    if plan.std and not plan.recipe.joint:
        for index, outputs in written.items():
            _store_scatter(outputs, outputs.errors, records[index], plan.model.card.scale)
    return list(records.values())
