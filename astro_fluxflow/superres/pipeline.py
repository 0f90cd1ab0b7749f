"""From any input to a `Result`."""

import logging
import math
import os
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import InputError
from ..flow.fluxflow import FluxFlow
from ..flow.recipes import build_recipe
from ..flow.sampler import Recipe
from ..io.atomic import check_destination, check_space
from ..io.calibration import NANOMAGGY
from ..io.coadd import Coadd
from ..io.files import blaming, digests
from ..io.planes import Plane, new_plane, scratch_folder, scratch_in
from ..io.reader import read_coadd
from ..io.record import BandRecord
from ..io.writer import check_name, file_bytes
from ..runtime.devices import DEVICES
from ..runtime.model import Model, load_model
from ..runtime.threads import allocated_cpus
from .band import sharpen_band, sweep_count
from .result import Result
from .seeing import choose_psf, psf_files
from .space import disk_needed
from .stitching import prepare_field
from .summary import report
from .tiles import DEFAULT_TILE_SIZE, Tiler

log = logging.getLogger(__name__)

# Each tile in flight takes a few hundred megabytes; further threads go inside the network.
_MOST_WORKERS = 8


def _check_settings(scale: int | None, device: str, **counts: tuple[int, int]) -> None:
    if scale not in (None, 2, 4):
        raise InputError(f"scale must be 2 or 4, not {scale!r}.")
    if device not in DEVICES:
        raise InputError(f"device must be one of {', '.join(DEVICES)}, not {device!r}.")
    for name, (value, least) in counts.items():
        if not isinstance(value, Integral) or not least <= value < 2**63:
            raise InputError(f"{name} must be an integer of at least {least}, not {value!r}.")


def _sharpen(
    coadd: Coadd,
    network: Model,
    psf: Any,
    fwhm: Any,
    tiling: dict[str, int],
    *,
    recipe: Recipe,
    steps: int,
    seed: int,
    progress: bool,
) -> tuple[Plane, tuple[BandRecord, ...]]:
    if isinstance(recipe, FluxFlow) and coadd.unit != NANOMAGGY:
        raise InputError("a FluxFlow model needs nanomaggies, and it has no zero point; give --zero-point.")
    if recipe.caveat:
        log.warning("%s", recipe.caveat)
    (rows, columns), scale, records = coadd.shape, network.card.scale, []
    image = new_plane((len(coadd.planes) * rows * scale, columns * scale))
    for index, plane in enumerate(coadd.planes):
        field = prepare_field(plane, partial(choose_psf, coadd, plane, psf, fwhm))
        report(plane.name, field, network.card, coadd.unit)
        style, hidden = "{l_bar}{bar}| {elapsed}", None if progress else True
        # The small excess keeps rounding from running past the end.
        with tqdm(
            desc=plane.name,
            total=sweep_count(recipe, steps) + 1e-6,
            bar_format=style,
            leave=False,
            disable=hidden,
        ) as bar:
            tiler = Tiler(field, network, advance=bar.update, **tiling)
            records.append(
                sharpen_band(plane, tiler, image, index * rows, recipe=recipe, steps=steps, seed=seed)
            )
        del field, tiler
    return image, tuple(records)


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
    model: str | os.PathLike[str] = "default",
    steps: int | None = None,
    correction: str | None = None,
    psf_sigma: float | None = None,
    snr: float | None = None,
    eta: float | None = None,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    tile_size: int | None = None,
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
        Passed to `read_coadd`.
    psf : path, array, or dict of arrays by band, optional
        An image of the input's PSF. By default the PSF is fitted to the field's stars.
    fwhm : float, `~astropy.units.Quantity`, or dict of them by band, optional
        The seeing in arcsec, for a Moffat PSF.
    model : str or path
        ``default``, the published ``fluxflow`` or ``firm``, or an ONNX file from ``astro-fluxflow export``.
    steps : int, optional
        Euler steps. One gives the estimate closest to the truth; ten give a sharper random sample.
        The default is 1, or as published: 10 for FluxFlow and 2 for FIRM.
    correction : {"wiener", "adjoint", "none"}, optional
        The back-projection of a FluxFlow model's MC-FS.
    psf_sigma, snr, eta : float, optional
        Its Gaussian's sigma in output pixels, its Wiener regularisation and its first step size.
    seed : int
        Chooses the sample. One step of the default model does not depend on it.
    device : {"auto", "cpu", "cuda"}
        Where the network runs.
    threads : int, optional
        The default is the number of CPUs allocated to the process.
    tile_size : int, optional
        The largest tile side, in survey pixels. It changes memory and speed, not the result.
    output : path, optional
        A file to write the result to. Its name and its disk are checked before the work starts.
    overwrite : bool
        Let ``output`` replace a file.
    scratch_dir : path, optional
        Where large intermediate images go. The default is beside ``output``, or else the system's
        temporary folder.
    progress : bool
        Show a progress bar, if standard error is a terminal.

    Raises
    ------
    InputError
        If the input or a setting cannot be used.
    OutputError
        If ``output`` cannot or must not be written, or a disk has too little space.
    DeviceError
        If ``device`` is ``cuda`` and ONNX Runtime does not run there.
    """
    threads = allocated_cpus() if threads is None else threads
    tile_size = DEFAULT_TILE_SIZE if tile_size is None else tile_size
    _check_settings(
        scale,
        device,
        steps=(1 if steps is None else steps, 1),
        seed=(seed, 0),
        threads=(threads, 1),
        tile_size=(tile_size, 16),
    )
    reading: dict[str, Any] = {"band": band, "hdu": hdu, "wcs": wcs, "invvar": invvar}
    reading |= {"weight_kind": weight_kind, "zero_point": zero_point, "flux_per": flux_per}
    if isinstance(source, Coadd) and (
        given := [name for name, value in reading.items() if value is not None]
    ):
        raise InputError(f"{given[0]} cannot change a Coadd; give it to read_coadd.")
    scratch = None if scratch_dir is None else Path(scratch_dir)
    if (destination := None if output is None else Path(output)) is not None:
        check_name(destination)
        check_destination(destination, overwrite=overwrite)
        scratch = scratch or destination.parent

    with scratch_in(scratch):
        coadd = source if isinstance(source, Coadd) else read_coadd(source, **reading)
        workers = min(threads, _MOST_WORKERS, math.prod(-(-side // tile_size) for side in coadd.shape))
        network = load_model(model, scale and int(scale), device, threads // workers)
        tuning = {"correction": correction, "psf_sigma": psf_sigma, "snr": snr, "eta": eta}
        recipe = build_recipe(network.card.recipe, network.card.parameters, **tuning)
        steps = steps or recipe.steps
        files = {**coadd.files, "model": (network.name, network.sha256), **psf_files(psf)}
        if destination is not None:
            check_destination(destination, overwrite=overwrite, inputs=digests(files))
            check_space(destination.parent, file_bytes(coadd, network.card.scale))
        shared = destination is not None and scratch == destination.parent
        check_space(scratch_folder(), disk_needed(coadd, network.card.scale, steps, writing=shared))
        tiling = {"tile_size": tile_size, "workers": workers}
        with blaming(source if isinstance(source, str | os.PathLike) else coadd.name):
            image, records = _sharpen(
                coadd, network, psf, fwhm, tiling, recipe=recipe, steps=steps, seed=seed, progress=progress
            )
    result = Result(
        image=image,
        coadd=coadd,
        band_records=records,
        card=network.card,
        recipe=recipe,
        files=files,
        steps=int(steps),
        seed=int(seed),
        tile_size=int(tile_size),
        device=network.device,
    )
    if destination is not None:
        result.write(destination, overwrite=overwrite)
    return result
