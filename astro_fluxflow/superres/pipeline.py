"""From any input to a `Result`."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from astropy.io import fits

from ..arrays.out_of_core import (
    StackedImage,
    allocate_image,
    memory_budget,
    scratch_folder,
    scratch_in,
    stack_view,
    stored,
)
from ..cautions import caution, collecting_cautions
from ..errors import InputError, UsageError, argument
from ..io.atomic import check_destination, check_space
from ..io.checksums import digests
from ..io.cutouts import pixel_of
from ..io.fits_files import blaming
from ..io.images.calibration import NANOMAGGY
from ..io.images.coadd import Band, Coadd
from ..io.images.reader import OpenCoadd, name_of, open_coadd, open_with_other_bands
from ..io.output.result import Result
from ..io.output.writer import check_name, file_bytes
from ..io.tables.positions import read_position
from ..psf.seeing import psf_files
from ..runtime.band_threads import using_threads
from ..warning_filters import restoring_filters
from .bands import BandTask, Outputs, sharpen_together
from .cutouts import Cutouts
from .diagnostics import misfits, untrained_conditions
from .field import Field
from .options import Method, Options, Reading, Resources, Seeing
from .plan import Plan, disk_needed, make_plan
from .provenance import provenance_cards
from .selection import Selection, whole_image


def _warn(band: Band, lines: Iterator[str]) -> None:
    for line in lines:
        caution(f"band {band.name}: {line}" if band.name else line)


def sharpen(selection: Selection, options: Options, output: Path | None, overwrite: bool) -> Result:
    """Check the disk, sharpen the bands, and write the result if there is an ``output``.

    Its image is a view, which is put together whenever it is read.
    """
    coadd = selection.coadd
    band_count = len(coadd.planes) + len(selection.others)
    plan = make_plan(coadd.shape, band_count, options.method, options.resources)
    model = plan.model
    recipe = plan.recipe
    scale = plan.model.card.scale
    if recipe.needs_nanomaggies and coadd.unit != NANOMAGGY:
        raise InputError(
            f"this model needs nanomaggies, and it has no zero point; give {argument('zero_point')}."
        )
    files = {**coadd.files, "model": (model.name, model.sha256), **psf_files(options.seeing.psf)}
    provenance = provenance_cards(selection, plan, files, options.cards or {})
    if output is not None:
        check_destination(output, overwrite=overwrite, inputs=digests(files))
        check_space(output.parent, file_bytes(coadd, scale, plan.samples + plan.std))
    shared = output is not None and scratch_folder() == output.parent
    needed = disk_needed(coadd, scale, plan.steps, plan.samples + plan.std, writing=shared)
    check_space(scratch_folder(), needed)
    with collecting_cautions() as cautions:
        fields = selection.fields()
        if model.integers is not None:  # The fields may show that floats are faster.
            plan = make_plan(coadd.shape, band_count, options.method, options.resources, fields)
            provenance = provenance_cards(selection, plan, files, options.cards or {})
        result = _sharpen_bands(selection, fields, plan, provenance, files)
    result = replace(result, coadd=coadd.with_warnings(cautions))
    if output is not None:
        result.write(output, overwrite=overwrite)
    return result


def _sharpen_bands(
    selection: Selection,
    fields: list[Field],
    plan: Plan,
    provenance: fits.Header,
    files: dict[str, tuple[str, str]],
) -> Result:
    coadd = selection.coadd
    model = plan.model
    scale = model.card.scale
    if plan.recipe.caveat:
        caution(plan.recipe.caveat)

    count = len(coadd.planes)
    rows, columns = (side * scale for side in coadd.shape)
    errors = allocate_image((count * rows, columns)) if plan.std else None
    sample_stack = allocate_image((plan.samples * count * rows, columns)) if plan.samples else None
    samples = []
    if sample_stack is not None:
        total = plan.samples * count
        samples = [StackedImage(sample_stack, each, total) for each in range(total)]
    tasks = []
    for index, (band, field) in enumerate(zip(coadd.planes, fields[:count], strict=True)):
        _warn(band, untrained_conditions(field, model.card, coadd.unit))
        outputs = Outputs(
            band=band,
            errors=None if errors is None else StackedImage(errors, index, count),
            samples=samples[index::count],
        )
        tasks.append(BandTask(band.name or str(index), field, outputs))
    others = list(map(BandTask, selection.others, fields[count:]))
    groups = [tasks + others] if plan.together else [[task] for task in tasks]
    sharpened = [band for group in groups for band in sharpen_together(group, coadd.shape, plan)]
    images, band_results = zip(*sharpened, strict=True)
    for band, band_result in zip(coadd.planes, band_results, strict=True):
        _warn(band, misfits(band_result))
    return Result(
        image=stack_view(images),
        errors=errors,
        sample_stack=sample_stack,
        coadd=coadd,
        band_results=band_results,
        target=model.card.target_psf,
        provenance=provenance,
        files=files,
    )


@contextmanager
def opened(source: Any, options: Options) -> Iterator[Coadd | OpenCoadd]:
    """Open an input, unless it is already read."""
    reading = options.reading
    if not isinstance(source, Coadd):
        open_input = open_coadd if options.method.separate else open_with_other_bands
        with open_input(source, **vars(reading)) as file:
            yield file
        return
    for name, value in vars(reading).items():
        if value is not None:
            raise InputError(f"{name} cannot change a Coadd; give it to read_coadd.")
    yield source


def superresolve(
    source: Any,
    *,
    scale: int | None = None,
    band: str | None = None,
    hdu: int | str | None = None,
    wcs: Any = None,
    invvar: Any = None,
    weight_kind: str | None = None,
    zero_point: float | None = None,
    flux_per: str | None = None,
    psf: Any = None,
    fwhm: Any = None,
    center: Any = None,
    size: Any = None,
    model: str | os.PathLike[str] = "default",
    steps: int | None = None,
    separate: bool = False,
    std: bool = False,
    samples: int | None = None,
    correction: str | None = None,
    psf_sigma: float | None = None,
    snr: float | None = None,
    eta: float | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    tile_size: int | None = None,
    cards: Mapping[str, Any] | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    scratch_dir: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Turn a ground-based coadd into an HST-like image with the same fluxes and positions.

    Parameters
    ----------
    source : `Coadd`, or anything that `read_coadd` takes
        The image or cube.
    scale : {2, 4}, optional
        Output pixels to one survey pixel of 0.262 arcsec. The default is 2, or a model file's own.
    band, hdu, wcs, invvar, weight_kind, zero_point, flux_per : optional
        Passed to `read_coadd`. The other bands of a cube still inform ``band``, unless ``separate`` is set.
    psf : path, array, or dict of arrays by band, optional
        An image of the input's PSF. By default the PSF is fitted to the field's stars.
    fwhm : float, `~astropy.units.Quantity`, or dict of them by band, optional
        The seeing in arcsec, for a Moffat PSF.
    center : `~astropy.coordinates.SkyCoord`, or RA and Dec in degrees, optional
        The middle of the only cutout to sharpen. The PSF and the noise still come from around it.
    size : float or `~astropy.units.Quantity`, optional
        The side of that cutout, in arcsec.
    model : str or path
        ``default``, the published ``fluxflow`` or ``firm``, or an ONNX file from ``astro-fluxflow export``.
    steps : int, optional
        Euler steps. One gives the estimate closest to the truth; ten give a sharper random sample.
        The default is 1, or as published: 10 for FluxFlow and 2 for FIRM.
    separate : bool
        Sharpen each band alone, as for images of different epochs. By default the bands inform each other.
    std : bool
        Also estimate each pixel's error, as `Result.std`.
    samples : int, optional
        How many posterior samples to draw, as `Result.samples`. They imply ``std``, and do not change the
        image.
    correction : {"wiener", "adjoint", "none"}, optional
        The back-projection of a FluxFlow model's MC-FS.
    psf_sigma, snr, eta : float, optional
        Its Gaussian's sigma in output pixels, its Wiener regularisation and its first step size.
    seed : int
        Chooses the sample. One step of the default model does not depend on it.
    device : {"auto", "cpu", "cuda"}
        Where the network runs.
    precision : {"auto", "float32", "float16", "int8"}
        The network's arithmetic. ``float16`` is for a GPU, and needs the ``onnx`` package. ``int8`` is for a
        CPU. ``auto`` takes it for an image of over 2000 by 2000 pixels if it can, and otherwise ``float32``.
    threads : int, optional
        The default is the number of CPUs allocated to the process.
    tile_size : int, optional
        The largest tile side, in survey pixels. It changes memory and speed, not the result.
    cards : dict, optional
        Cards to add to the primary header: a value, or a value and a comment, for each key. They may
        replace one that is copied from the input, such as ``OBJECT``, and no other.
    output : path, optional
        A file to write the result to, as `Result.write` does. Its name and its disk are checked before the
        work starts.
    overwrite : bool
        Let ``output`` replace a file.
    scratch_dir : path, optional
        Where large intermediate images go. The default is beside ``output``, or else the system's
        temporary folder.
    progress : bool
        Show a progress bar, if standard error is a terminal.

    Returns
    -------
    `Result`
        The image with its WCS, mask and residual.

    Raises
    ------
    InputError
        If the input or a setting cannot be used.
    OutputError
        If ``output`` cannot or must not be written, or a disk has too little space.
    DeviceError
        If ``device`` is ``cuda`` and ONNX Runtime does not run there.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> coadd = aff.read_coadd(files("astro_fluxflow") / "data" / "demo.fits")
    >>> result = aff.superresolve(coadd, scale=4)
    >>> result.data.size // coadd.data.size
    16
    """
    options = Options(
        reading=Reading(
            band=band,
            hdu=hdu,
            wcs=wcs,
            invvar=invvar,
            weight_kind=weight_kind,
            zero_point=zero_point,
            flux_per=flux_per,
        ),
        seeing=Seeing(psf=psf, fwhm=fwhm),
        method=Method(
            scale=scale,
            model=model,
            steps=steps,
            separate=separate,
            std=std,
            samples=samples,
            correction=correction,
            psf_sigma=psf_sigma,
            snr=snr,
            eta=eta,
            seed=seed,
            precision=precision,
        ),
        resources=Resources(
            device=device, threads=threads, tile_size=tile_size, scratch_dir=scratch_dir, progress=progress
        ),
        center=center,
        size=size,
        cards=cards,
    )
    path = None if output is None else Path(output)
    result = superresolve_with(source, options, path, overwrite)
    with scratch_for(options, path and path.parent):
        return replace(result, image=stored(result.image))


@contextmanager
def scratch_for(options: Options, default: Path | None) -> Iterator[None]:
    """Give the block its threads, its memory, and the scratch folder of the options or else ``default``."""
    resources = options.resources
    folder = default if resources.scratch_dir is None else Path(resources.scratch_dir)
    with scratch_in(folder), memory_budget(), using_threads(resources.threads):
        yield


def read_selection(source: Any, options: Options) -> Selection:
    """Read an input, or the one cutout of it that ``options`` give."""
    if (options.center is None) != (options.size is None):
        raise UsageError(f"give {argument('center')} and {argument('size')} together.")
    seeing = options.seeing
    with blaming(name_of(source)), collecting_cautions() as cautions, opened(source, options) as file:
        if options.center is None:
            selection = whole_image(file, seeing.psf, seeing.fwhm)
        else:
            cutouts = Cutouts(file, options.size, seeing.psf, seeing.fwhm)
            selection = cutouts.at(pixel_of(read_position(options.center), file))
    return selection.with_warnings(cautions)


@restoring_filters()
def superresolve_with(source: Any, options: Options, output: Path | None, overwrite: bool) -> Result:
    """Sharpen an input, or the one cutout of it that ``options`` give."""
    if output is not None:
        check_name(output, may_compress=True)
        check_destination(output, overwrite=overwrite)
    with scratch_for(options, output and output.parent):
        selection = read_selection(source, options)
        with blaming(name_of(source)):
            return sharpen(selection, options, output, overwrite)


#: Sharpens a chosen input or cutout, given the last three arguments of `superresolve_with`.
Sharpener = Callable[[Options, Path, bool], Result]
