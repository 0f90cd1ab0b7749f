"""From any input to a `Result`."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, UsageError
from ..io.atomic import check_destination
from ..io.coadd import Coadd
from ..io.files import blaming
from ..io.planes import scratch_in
from ..io.positions import Targets, read_position
from ..io.reader import CoaddFile, name_of, open_coadd
from ..io.windows import whole
from ..io.writer import check_name
from ..optics.arrays import Shape
from .plan import Plan, make_plan
from .regions import Regions
from .result import Result
from .sharpening import sharpen
from .stitching import fields_in_turn

#: The options of `superresolve` that are `read_coadd`'s.
READING = ("band", "hdu", "wcs", "invvar", "weight_kind", "zero_point", "flux_per")


@contextmanager
def opened(source: Any, reading: dict[str, Any]) -> Iterator[Coadd | CoaddFile]:
    """Open an input with the options of `read_coadd`, unless it is already read."""
    if not isinstance(source, Coadd):
        with open_coadd(source, **reading) as file:
            yield file
    elif given := [name for name, value in reading.items() if value is not None]:
        raise InputError(f"{given[0]} cannot change a Coadd; give it to read_coadd.")
    else:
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
    samples: int | None = None,
    correction: str | None = None,
    psf_sigma: float | None = None,
    snr: float | None = None,
    eta: float | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "float32",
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
        Passed to `read_coadd`.
    psf : path, array, or dict of arrays by band, optional
        An image of the input's PSF. By default the PSF is fitted to the field's stars.
    fwhm : float, `~astropy.units.Quantity`, or dict of them by band, optional
        The seeing in arcsec, for a Moffat PSF.
    center : `~astropy.coordinates.SkyCoord`, or RA and Dec in degrees, optional
        The middle of the only part to sharpen. The PSF and the noise still come from around it.
    size : float or `~astropy.units.Quantity`, optional
        The side of that part, in arcsec.
    model : str or path
        ``default``, the published ``fluxflow`` or ``firm``, or an ONNX file from ``astro-fluxflow export``.
    steps : int, optional
        Euler steps. One gives the estimate closest to the truth; ten give a sharper random sample.
        The default is 1, or as published: 10 for FluxFlow and 2 for FIRM.
    samples : int, optional
        How many posterior samples to draw for `Result.std`. Each takes eight times as long as the
        image, which they do not change.
    correction : {"wiener", "adjoint", "none"}, optional
        The back-projection of a FluxFlow model's MC-FS.
    psf_sigma, snr, eta : float, optional
        Its Gaussian's sigma in output pixels, its Wiener regularisation and its first step size.
    seed : int
        Chooses the sample. One step of the default model does not depend on it.
    device : {"auto", "cpu", "cuda"}
        Where the network runs.
    precision : {"float32", "float16"}
        The network's arithmetic. ``float16`` is for a GPU, and needs the ``onnx`` package.
    threads : int, optional
        The default is the number of CPUs allocated to the process.
    tile_size : int, optional
        The largest tile side, in survey pixels. It changes memory and speed, not the result.
    cards : dict, optional
        Cards to add to the primary header.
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
    if (center is None) != (size is None):
        raise UsageError("give --center and --size together.")
    scratch = None if scratch_dir is None else Path(scratch_dir)
    if (destination := None if output is None else Path(output)) is not None:
        check_name(destination)
        check_destination(destination, overwrite=overwrite)
        scratch = scratch or destination.parent
    reading = dict(zip(READING, (band, hdu, wcs, invvar, weight_kind, zero_point, flux_per), strict=True))

    with scratch_in(scratch):
        with blaming(name_of(source)), opened(source, reading) as file:
            if center is None:
                coadd = file if isinstance(file, Coadd) else file.part(whole(file.shape))
                fields = fields_in_turn(coadd, psf, fwhm)
            else:
                coadd, fields = Regions(file, size, psf, fwhm).around(read_position(center))
        del file
        plan = make_plan(
            coadd.shape,
            scale=scale,
            model=model,
            steps=steps,
            samples=samples,
            correction=correction,
            psf_sigma=psf_sigma,
            snr=snr,
            eta=eta,
            seed=seed,
            device=device,
            precision=precision,
            threads=threads,
            tile_size=tile_size,
            progress=progress,
        )
        with blaming(name_of(source)):
            return sharpen(coadd, fields, plan, psf=psf, cards=cards, output=destination, overwrite=overwrite)


#: The default of each option of `superresolve`.
DEFAULTS: dict[str, Any] = dict(superresolve.__kwdefaults__ or {})


def plan_for(shape: Shape, options: Mapping[str, Any]) -> Plan:
    """Make the plan that `superresolve` would with these options."""
    names = inspect.signature(make_plan).parameters
    return make_plan(
        shape, **{name: options.get(name, usual) for name, usual in DEFAULTS.items() if name in names}
    )


def superresolve_parts(
    source: Any,
    targets: Targets,
    *,
    size: Any,
    psf: Any = None,
    fwhm: Any = None,
    scratch_dir: Any,
    **options: Any,
) -> Iterator[tuple[int, Callable[..., Result]]]:
    """Open an input once, with the options of `superresolve`.

    Yields the index of each target on it, and a function of ``output``, ``overwrite`` and ``cards``
    that sharpens that part.
    """
    reading = {name: options.pop(name, None) for name in READING}

    def make(index: int, **writing: Any) -> Result:
        with blaming(f"{name_of(source)}, target {index + 1}"):
            coadd, fields = regions.around(targets[index])
            return sharpen(coadd, fields, plan_for(coadd.shape, options), psf=psf, **writing)

    with scratch_in(Path(scratch_dir)), blaming(name_of(source)), opened(source, reading) as file:
        regions = Regions(file, size, psf, fwhm)
        for index in regions.held(targets):
            yield index, partial(make, index)
