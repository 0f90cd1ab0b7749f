"""Sharpen the bands of one sky together, or one band alone, and compare each with its input."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from ..arrays import pyramid, windows
from ..arrays.out_of_core import (
    ImageLike,
    View,
    WritableImage,
    allocate_image,
    copy_into,
    recycling_scratch,
    resized,
    stored,
)
from ..arrays.types import Array, Shape
from ..arrays.windows import (
    Window,
    coarsened,
    corner,
    cut,
    enclosing,
    overlap,
    scaled,
    shape_of,
    shifted,
    strips,
    whole,
    widened,
)
from ..flow import conservation, faithful, uncertainty
from ..io.images.coadd import Band
from ..io.output.bands import BandResult, Flag, without
from ..optics import operator
from ..runtime.backends import HOST, backend_for
from .correcting import light_of
from .field import Field, is_covered
from .plan import Plan
from .sampling import Key, follow_flow, image_with_errors, posterior_sample, sample_sweep_count, sweep_count
from .spectra import Spectra
from .sweeps import CubeSweep
from .tiler import Tiler, Workers
from .tiling import Tile, TiledImage, Tiling, divide

# No PSF is known better than this fraction of a pixel's light. With it, bright stars on real DECam
# fields change the chi-square by a few tenths at most, where they multiplied it by up to a hundred.
_PSF_ERROR = 0.1

# In survey pixels: how much of a larger field is modelled around a cutout. One step needs only the
# sources whose PSF stamps reach it: on real and crowded sky, it then differs from the whole field by
# 0.001 of the noise, RMS. Further steps let the network see the edge of what is modelled.
_SURROUNDINGS = 32
_SURROUNDINGS_OF_STEPS = 64
# What the network's PSFs take for four bands of a brick, and the corrections' for four panels of a mosaic.
_NETWORK_SPECTRA_BYTES = 150 << 20
_CORRECTION_SPECTRA_BYTES = 70 << 20
# A GPU's tiles have so many times the area.
_GPU_ROOM = 5


def on_coadd(tiler: Tiler, image: TiledImage, shape: Shape, *, with_sky: bool) -> View:
    """View an image on the fine grid of a coadd of ``shape``. It is zero where there is no data."""
    scale = tiler.scale
    download = tiler.workers.backend.download
    # The view outlives the field's other maps, and the image's light.
    flags = tiler.field.flags
    sky = tiler.field.sky
    origin = corner(tiler.field.window)
    image = replace(image, light=None)

    def read(fine: Window) -> Array:
        coarse = coarsened(fine, scale)
        window = shifted(coarse, -origin)
        values = download(image.cut(window))[0]
        # Each survey row is one block of fine rows.
        blocks = values.reshape(-1, scale, values.shape[1])
        if with_sky:
            blocks += (cut(sky, window) / scale**2).repeat(scale, 1)[:, None]
        covered = is_covered(flags, window)
        if not covered.all():
            blocks *= covered.repeat(scale, 1)[:, None]
        return blocks.reshape(values.shape)[shifted(fine, -scale * corner(coarse))]

    return View(shape_of(scaled(whole(shape), scale)), np.float32, read)


def compare(tiler: Tiler, image: TiledImage, band: Band) -> tuple[ImageLike, float, float]:
    """Return the residual in sigma, the flux over the input's, and the chi-square an unflagged pixel."""
    field = tiler.field
    download = tiler.workers.backend.download
    light = light_of(tiler, image)
    residual = allocate_image(band.data.shape, tiled=True)

    def fluxes(core: Window) -> list[float]:
        covered = field.covered(core)
        sharp = pyramid.bin_pixels(download(image.cut(core))[0], tiler.scale) + cut(field.sky, core)
        observed = cut(band.data, shifted(core, corner(field.window)))
        return [(each * covered).sum(dtype=float) for each in (sharp, observed)]

    def work(tile: Tile) -> list[float]:
        observation = tiler.observe(tile)
        precision = observation.cropped(observation.weight) ** 0.5 / observation.cropped(observation.sigma)
        placed, inside = overlap(shifted(tile.core, corner(field.window)), band.data.shape)
        if not all(shape_of(placed)):
            return [0, 0, 0, 0]
        data, model = (
            download(observation.cropped(each) * precision)[0][inside]
            for each in (observation.data, observation.operator.blur(light.cut(tile.window)))
        )
        misfit = data - model
        residual[placed] = misfit
        core = shifted(placed, -corner(field.window))
        clean = cut(field.flags, core, Flag.NO_DATA) == 0
        variance = 1 + (_PSF_ERROR * np.maximum(abs(data), abs(model))) ** 2
        return [*fluxes(core), (clean * misfit**2 / variance).sum(dtype=float), int(np.count_nonzero(clean))]

    flux, observed, squares, count = np.sum(list(tiler.each(work)), axis=0).tolist()
    return residual, flux / observed if observed else np.nan, squares / count if count else np.nan


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """A ``band`` that is to be written, and the images that its errors and its samples go to."""

    band: Band
    errors: WritableImage | None
    samples: Sequence[WritableImage]


#: A band's image, and what was found in it.
Sharpened = tuple[ImageLike, BandResult]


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
    surroundings = _SURROUNDINGS if plan.steps == 1 else _SURROUNDINGS_OF_STEPS
    area = overlap(shifted(widened(whole(shape), surroundings), -corner(frame)), shape_of(frame))[0]

    def is_modelled(core: Window) -> bool:
        return any(
            cut(field.modelled, shifted(core, by)).any() for field, by in zip(fields, offsets, strict=True)
        )

    card = plan.model.card
    tiling = divide(area, is_modelled, plan.tile_size, faithful.FEATURE_REACH + card.reach, card.stride)
    correcting = divide(area, is_modelled, plan.correction_tile_size, max(operator.REACH, conservation.REACH))
    # A mosaic would not fit on the device.
    fits = plan.recipe.runs_on_device and max(shape_of(frame)) <= windows.PANEL_SIDE
    workers = Workers(backend_for(plan.model.device) if fits else HOST, plan.workers, advance)
    xp = workers.backend.xp
    room = _GPU_ROOM if plan.model.device == "cuda" else 1
    # The integer network would magnify a float32 FFT's rounding, which depends on the tiles.
    dtype = xp.float32 if plan.model.integers is None else xp.float64

    def for_each_band(tiles: Tiling, precision: Any, most_bytes: int) -> list[Tiler]:
        spectra = Spectra(card, tiles.window, xp, precision, room * most_bytes)
        bands = zip(fields, offsets, strict=True)
        return [Tiler(field, card, tiles.moved(by), workers, spectra) for field, by in bands]

    tilers = for_each_band(tiling, dtype, _NETWORK_SPECTRA_BYTES)
    correctors = for_each_band(correcting, xp.float32, _CORRECTION_SPECTRA_BYTES)
    return CubeSweep(plan.model, tiling, tilers, correctors, workers)


def _described(tiler: Tiler, image: TiledImage, band: Band, plan: Plan) -> Sharpened:
    field = tiler.field
    shape = band.data.shape
    residual, flux_ratio, chi_square = compare(tiler, image, band)
    image.light = None  # The next band needs its memory.
    flags = field.on_coadd(shape, field.flags, Flag.NO_DATA)
    return on_coadd(tiler, image, shape, with_sky=True), BandResult(
        residual=residual,
        flags=stored(flags if plan.recipe.conserves_flux else without(flags, Flag.UNSHARPENED)),
        invvar=field.on_coadd(shape, field.invvar),
        psf=field.psf,
        psf_window=field.window,
        fwhm=(float(field.fwhm.min()), float(np.median(field.fwhm)), float(field.fwhm.max())),
        fwhm_in_range=plan.model.card.suits_seeing(field.fwhm),
        noise=field.noise,
        noise_ratio=field.noise_ratio,
        sky=field.sky_level,
        whiteness=float(np.median(field.whiteness.values)),
        flux_ratio=flux_ratio,
        chi_square=chi_square,
    )


def _store_scatter(outputs: Outputs, image: ImageLike, result: BandResult, scale: int) -> None:
    """Write the errors that a band's samples imply."""
    errors = outputs.errors
    assert errors is not None
    invvar = resized(result.invvar, errors.shape, np.float32)
    sky = result.sky / scale**2
    for rows in strips(errors.shape):
        weight = invvar[rows]
        noise = np.where(weight > 0, weight, result.noise**-2) ** -0.5 / scale**2
        samples = (sample[rows] - sky for sample in outputs.samples)
        errors[rows] = uncertainty.standard_deviation(image[rows] - sky, samples, noise, result.fwhm[1])


def _store(output: WritableImage, tiler: Tiler, image: TiledImage, *, with_sky: bool) -> None:
    shape = shape_of(coarsened(whole(output.shape), tiler.scale))
    copy_into(output, on_coadd(tiler, image, shape, with_sky=with_sky))
    tiler.workers.advance(0.5)


def _write_images(
    sweep: CubeSweep, written: dict[int, Outputs], plan: Plan, keys: Sequence[Key]
) -> dict[int, Sharpened]:
    if plan.std and plan.recipe.joint:
        cube, errors = image_with_errors(sweep, plan.recipe, plan.steps, keys)
        for index, outputs in written.items():
            assert outputs.errors is not None
            _store(outputs.errors, sweep.correctors[index], errors[index], with_sky=False)
    else:
        cube = follow_flow(sweep, plan.recipe, plan.steps, keys)
    return {
        index: _described(sweep.correctors[index], cube[index], each.band, plan)
        for index, each in written.items()
    }


def _write_sample(
    sweep: CubeSweep, written: dict[int, Outputs], plan: Plan, keys: Sequence[Key], number: int
) -> None:
    cube = posterior_sample(replace(sweep, model=plan.sampling_model), plan.recipe, keys)
    for index, outputs in written.items():
        _store(outputs.samples[number], sweep.correctors[index], cube[index], with_sky=True)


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


def sharpen_together(tasks: Sequence[BandTask], shape: Shape, plan: Plan) -> list[Sharpened]:
    """Fill the outputs of those ``tasks`` that have them, and return their images and results."""
    written = {index: task.outputs for index, task in enumerate(tasks) if task.outputs}

    def keys(number: int) -> list[Key]:
        # Bands that shared their noise would all show the same invented clumps.
        return [(plan.seed, zlib.crc32(task.name.encode()), number) for task in tasks]

    with (
        recycling_scratch(),
        tqdm(
            desc=" ".join(outputs.band.name for outputs in written.values()),
            total=_sweeps_in_all(plan, len(tasks), len(written)),
            bar_format="{l_bar}{bar}| {elapsed}",
            leave=False,
            disable=None if plan.progress else True,
        ) as bar,
    ):
        sweep = _sweep_over([task.field for task in tasks], shape, plan, bar.update)
        if plan.steps == 1:  # No band's image is shown to the network.
            sweep = replace(sweep, uncorrected=set(range(len(tasks))) - set(written))
        results = _write_images(sweep, written, plan, keys(0))
        for number in range(plan.samples):
            _write_sample(sweep, written, plan, keys(1 + number), number)
    if plan.std and not plan.recipe.joint:
        for index, outputs in written.items():
            _store_scatter(outputs, *results[index], plan.model.card.scale)
    return list(results.values())
