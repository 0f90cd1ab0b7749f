"""Sharpen the bands of one sky together, or one band alone, and compare each with its input."""

import itertools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from ..arrays import pyramid, windows
from ..arrays.out_of_core import ImageLike, WritableImage, allocate_image, resized, stored
from ..arrays.types import Shape
from ..arrays.windows import (
    Window,
    corner,
    cut,
    enclosing,
    overlap,
    panels,
    paste,
    scaled,
    shape_of,
    shifted,
    strips,
    whole,
    widened,
)
from ..flow import uncertainty
from ..io.images.coadd import Band
from ..io.output.bands import BandResult, Flag, without
from ..runtime.backends import HOST, backend_for
from .field import Field
from .plan import Plan
from .sampling import Key, follow_flow, image_with_errors, posterior_sample, sample_sweep_count, sweep_count
from .sweeps import CubeSweep, Tiler, Workers
from .tiling import Tile, TiledImage, divide

# Output pixels that a thread assembles and writes at once: 8 MB.
_STRIP_PIXELS = 1 << 21
# No PSF is known better than this fraction of a pixel's light. With it, bright stars on real DECam
# fields change the chi-square by a few tenths at most, where they multiplied it by up to a hundred.
_PSF_ERROR = 0.1

# In survey pixels: how much of a larger field is modelled around a cutout.
_SURROUNDINGS = 64


def store(tiler: Tiler, image: TiledImage, output: WritableImage, *, with_sky: bool) -> float:
    """Write an image into ``output``, which spans the coadd, and return its sum."""
    field = tiler.field
    scale = tiler.scale
    shape = [side // scale for side in output.shape]

    def work(on_coadd: Window) -> float:
        window = shifted(on_coadd, -corner(field.window))
        covered = field.covered(window)
        if not covered.any():
            return 0.0
        values = tiler.workers.backend.download(image.cut(scaled(window, scale)))
        if with_sky:
            values += pyramid.repeat(cut(field.sky, window) / scale**2, scale)
        if not covered.all():
            values *= pyramid.repeat(covered, scale)
        output[scaled(on_coadd, scale)] = values
        return float(values.sum(dtype=float))

    # A strip of a brick is one write, where a tile would take one for each row.
    across = [panel.core[1] for panel in panels((1, shape[1]), 0)]
    down = strips((shape[0], across[0].stop), _STRIP_PIXELS // scale**2)
    return sum(tiler.workers.map(work, list(itertools.product(down, across)), 0.5))


def compare(tiler: Tiler, image: TiledImage, band: Band) -> tuple[ImageLike, float, float]:
    """Return the residual in sigma, the input's flux, and the chi-square a pixel where no flag is set."""
    field = tiler.field
    light = tiler.light(image)
    residual = allocate_image(band.data.shape)

    def work(tile: Tile) -> list[float]:
        observation = tiler.observe(tile)
        model = observation.operator.blur(tiler.window(tile, light))
        data, model = (
            tiler.workers.backend.download(
                observation.cropped(each * observation.weight**0.5) / observation.cropped(observation.sigma)
            )[0]
            for each in (observation.data, model)
        )
        misfit = data - model
        variance = 1 + (_PSF_ERROR * np.maximum(abs(data), abs(model))) ** 2
        on_coadd = shifted(tile.core, corner(field.window))
        paste(residual, on_coadd, misfit)
        inside = overlap(on_coadd, band.data.shape)[1]
        clean = (misfit**2 / variance)[inside][cut(field.flags, tile.core, Flag.NO_DATA)[inside] == 0]
        flux = cut(band.data, on_coadd)[field.covered(tile.core)].sum(dtype=float)
        return [flux, clean.sum(dtype=float), clean.size]

    observed, squares, count = np.sum(list(tiler.each(work, 0.5)), axis=0).tolist()
    return residual, observed, squares / count if count else np.nan


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """The images that one ``band``'s image, its errors and its samples are written to."""

    band: Band
    image: WritableImage
    errors: WritableImage | None
    samples: Sequence[WritableImage]


@dataclass(frozen=True)
class BandTask:
    """A band's name and field. Without ``outputs``, it only informs the other bands."""

    name: str
    field: Field
    outputs: Outputs | None = None


def _sweep_over(
    fields: Sequence[Field], shape: Shape, plan: Plan, advance: Callable[[float], object]
) -> CubeSweep:
    """Tile the area of the fields that a coadd of ``shape`` depends on."""
    # Counted from the fields' corner, the tiles of a cutout are in step with those of the whole.
    frame = enclosing([field.window for field in fields])
    offsets = [corner(frame) - corner(field.window) for field in fields]
    area = overlap(shifted(widened(whole(shape), _SURROUNDINGS), -corner(frame)), shape_of(frame))[0]

    def is_modelled(core: Window) -> bool:
        return any(
            cut(field.modelled, shifted(core, by)).any() for field, by in zip(fields, offsets, strict=True)
        )

    card = plan.model.card
    tiling = divide(area, is_modelled, card, plan.tile_size)
    # A mosaic would not fit on the device.
    fits = plan.recipe.runs_on_device and max(shape_of(frame)) <= windows.PANEL_SIDE
    workers = Workers(backend_for(plan.model.device) if fits else HOST, plan.workers, advance)
    tilers = [
        Tiler(field, card, tiling.moved(by), workers) for field, by in zip(fields, offsets, strict=True)
    ]
    return CubeSweep(plan.model, tiling, tilers, workers)


def _write_band(tiler: Tiler, image: TiledImage, outputs: Outputs, plan: Plan) -> BandResult:
    """Write a band's image, and describe it."""
    field = tiler.field
    shape = outputs.band.data.shape
    flux = store(tiler, image, outputs.image, with_sky=True)
    residual, observed, chi_square = compare(tiler, image, outputs.band)
    flags = field.on_coadd(shape, field.flags, Flag.NO_DATA)
    return BandResult(
        residual=residual,
        flags=stored(flags if plan.recipe.conserves_flux else without(flags, Flag.UNSHARPENED)),
        invvar=stored(field.on_coadd(shape, field.invvar)),
        psf=field.psf,
        psf_window=field.window,
        fwhm=(float(field.fwhm.min()), float(np.median(field.fwhm)), float(field.fwhm.max())),
        fwhm_in_range=plan.model.card.suits_seeing(field.fwhm),
        noise=field.noise,
        noise_ratio=field.noise_ratio,
        sky=field.sky_level,
        whiteness=float(np.median(field.whiteness.values)),
        flux_ratio=flux / observed if observed else np.nan,
        chi_square=chi_square,
    )


def _store_scatter(outputs: Outputs, result: BandResult, scale: int) -> None:
    """Write the errors that a band's samples imply."""
    errors = outputs.errors
    assert errors is not None
    invvar = resized(result.invvar, errors.shape, np.float32)
    sky = result.sky / scale**2
    for rows in strips(errors.shape):
        weight = invvar[rows]
        noise = np.where(weight > 0, weight, result.noise**-2) ** -0.5 / scale**2
        samples = (sample[rows] - sky for sample in outputs.samples)
        errors[rows] = uncertainty.standard_deviation(
            outputs.image[rows] - sky, samples, noise, result.fwhm[1]
        )


def _write_images(
    sweep: CubeSweep, written: dict[int, Outputs], plan: Plan, keys: Sequence[Key]
) -> dict[int, BandResult]:
    if plan.std and plan.recipe.joint:
        cube, errors = image_with_errors(sweep, plan.recipe, plan.steps, keys)
        for index, outputs in written.items():
            assert outputs.errors is not None
            store(sweep.tilers[index], errors[index], outputs.errors, with_sky=False)
    else:
        cube = follow_flow(sweep, plan.recipe, plan.steps, keys)
    return {
        index: _write_band(sweep.tilers[index], cube[index], each, plan) for index, each in written.items()
    }


def _write_sample(
    sweep: CubeSweep, written: dict[int, Outputs], plan: Plan, keys: Sequence[Key], number: int
) -> None:
    cube = posterior_sample(sweep, plan.recipe, keys)
    for index, outputs in written.items():
        store(sweep.tilers[index], cube[index], outputs.samples[number], with_sky=True)


def _sweeps_in_all(plan: Plan, band_count: int, written_count: int) -> float:
    sampling = sweep_count(plan.recipe, plan.steps) + plan.samples * sample_sweep_count(plan.recipe)
    network_errors = plan.std and plan.recipe.joint
    if network_errors and plan.steps > 1:
        sampling += sweep_count(plan.recipe, 1)
    writing = 1 + (plan.samples + network_errors) / 2
    # The small excess keeps rounding from running past the end.
    # In one step, a band that only informs the others has the network's sweep alone.
    informing = 1 + plan.samples if plan.steps == 1 else sampling
    return (
        (band_count - written_count) * informing + written_count * sampling + written_count * writing + 1e-6
    )


def sharpen_together(tasks: Sequence[BandTask], shape: Shape, plan: Plan) -> list[BandResult]:
    """Fill the outputs of those ``tasks`` that have them, and return their results."""
    written = {index: task.outputs for index, task in enumerate(tasks) if task.outputs}

    def keys(number: int) -> list[Key]:
        # Bands that shared their noise would all show the same invented clumps.
        return [(plan.seed, zlib.crc32(task.name.encode()), number) for task in tasks]

    with tqdm(
        desc=" ".join(outputs.band.name for outputs in written.values()),
        total=_sweeps_in_all(plan, len(tasks), len(written)),
        bar_format="{l_bar}{bar}| {elapsed}",
        leave=False,
        disable=None if plan.progress else True,
    ) as bar:
        sweep = _sweep_over([task.field for task in tasks], shape, plan, bar.update)
        if plan.steps == 1:  # No band's image is shown to the network.
            sweep = replace(sweep, uncorrected=set(range(len(tasks))) - set(written))
        results = _write_images(sweep, written, plan, keys(0))
        for number in range(plan.samples):
            _write_sample(sweep, written, plan, keys(1 + number), number)
    if plan.std and not plan.recipe.joint:
        for index, outputs in written.items():
            _store_scatter(outputs, results[index], plan.model.card.scale)
    return list(results.values())
