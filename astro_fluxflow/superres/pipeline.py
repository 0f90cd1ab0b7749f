"""From any input to a `Result`."""

import logging
import os
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..io.coadd import Coadd
from ..io.files import blaming, identify
from ..io.planes import new_plane
from ..io.reader import read_coadd
from ..runtime.card import ModelCard
from ..runtime.devices import DEVICES
from ..runtime.model import load_model
from ..runtime.threads import allocated_cpus
from .band import sharpen_band, sweep_count
from .field import Field, prepare_field
from .result import Result
from .seeing import choose_psf, describe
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


def _report(name: str, field: Field, card: ModelCard) -> None:
    label = f"band {name}: " if name else ""
    least, greatest = field.fwhm.min(), field.fwhm.max()
    seeing = f'{least:.2f}"' if greatest - least < 0.005 else f'{least:.2f}" to {greatest:.2f}"'
    ratio = "measured" if field.noise.ratio is None else f"measured, {field.noise.ratio:.2f} of the invvar's"
    noise = np.median(field.noise.sigma.values)
    log.info("%sseeing %s %s; noise %.3g (%s)", label, seeing, describe(field.psf), noise, ratio)
    if least < card.fwhm_range[0] or greatest > card.fwhm_range[1]:
        log.warning('%sthe model was trained only for seeing of %.1f" to %.1f"', label, *card.fwhm_range)


def superresolve(
    source: Any,
    *,
    scale: int | None = None,
    band: str | None = None,
    wcs: Any = None,
    invvar: Any = None,
    zero_point: float | None = None,
    psf: Any = None,
    fwhm: Any = None,
    model: str | os.PathLike[str] = "default",
    steps: int = 1,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    tile_size: int | None = None,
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
    band, wcs, invvar, zero_point : optional
        Passed to `read_coadd`.
    psf : path, array, or dict of arrays by band, optional
        An image of the input's PSF. By default the PSF is fitted to the field's stars.
    fwhm : float, `~astropy.units.Quantity`, or dict of them by band, optional
        The seeing in arcsec, for a Moffat PSF.
    model : str or path
        ``default``, or an ONNX file from ``astro-fluxflow export``.
    steps : int
        Euler steps. One gives the estimate closest to the truth; ten give a sharper random sample.
    seed : int
        Chooses the sample when there is more than one step.
    device : {"auto", "cpu", "cuda"}
        Where the network runs.
    threads : int, optional
        The default is the number of CPUs allocated to the process.
    tile_size : int, optional
        The largest tile side, in survey pixels. It changes memory and speed, not the result.
    scratch_dir : path, optional
        Where large intermediate images go. The default is the system's temporary folder.
    progress : bool
        Show a progress bar, if standard error is a terminal.

    Raises
    ------
    InputError
        If the input or a setting cannot be used.
    DeviceError
        If ``device`` is ``cuda`` and ONNX Runtime does not run there.
    """
    threads = allocated_cpus() if threads is None else threads
    tile_size = DEFAULT_TILE_SIZE if tile_size is None else tile_size
    _check_settings(
        scale, device, steps=(steps, 1), seed=(seed, 0), threads=(threads, 1), tile_size=(tile_size, 16)
    )
    reading: dict[str, Any] = {"band": band, "wcs": wcs, "invvar": invvar, "zero_point": zero_point}
    if isinstance(source, Coadd) and any(value is not None for value in reading.values()):
        raise InputError("band, wcs, invvar and zero_point cannot change a Coadd; give them to read_coadd.")
    coadd = source if isinstance(source, Coadd) else read_coadd(source, **reading)

    rows, columns = coadd.planes[0].data.shape
    workers = min(threads, _MOST_WORKERS, -(-rows // tile_size) * -(-columns // tile_size))
    network = load_model(model, scale, device, threads // workers)
    scale, scratch = network.card.scale, None if scratch_dir is None else Path(scratch_dir)
    image = new_plane((len(coadd.planes) * rows * scale, columns * scale), scratch)
    records = []
    for index, plane in enumerate(coadd.planes):
        with blaming(source if isinstance(source, str | os.PathLike) else coadd.name):
            field = prepare_field(plane, partial(choose_psf, coadd, plane, psf, fwhm))
        _report(plane.name, field, network.card)
        style, hidden = "{l_bar}{bar}| {elapsed}", None if progress else True
        # The small excess keeps rounding from running past the end.
        with tqdm(
            desc=plane.name, total=sweep_count(steps) + 1e-6, bar_format=style, leave=False, disable=hidden
        ) as bar:
            tiler = Tiler(
                field, network, tile_size=tile_size, workers=workers, scratch=scratch, advance=bar.update
            )
            records.append(sharpen_band(plane, tiler, image, index * rows, steps=steps, seed=seed))
        del field, tiler

    files = {**coadd.files, "model": (network.name, network.sha256)}
    if isinstance(psf, str | os.PathLike):
        files["psf"] = identify(Path(psf))
    return Result(
        image=image,
        coadd=coadd,
        band_records=tuple(records),
        card=network.card,
        files=files,
        steps=int(steps),
        seed=int(seed),
        tile_size=int(tile_size),
        device=network.device,
    )
