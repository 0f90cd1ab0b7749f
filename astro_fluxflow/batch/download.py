"""Download cutouts or bricks, each of which may fail alone."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from astropy.coordinates import SkyCoord
from tqdm import tqdm

from ..errors import InputError, OutputError, OutputExistsError, UsageError, argument, explain
from ..io.atomic import atomic_path, check_destination
from ..io.tables.positions import Targets, read_position, read_positions
from ..survey import client as connection
from ..survey import cutouts
from ..survey.bricks import Brick, brick_position
from ..survey.client import Client, UnavailableError
from ..survey.existing import is_resumed, of_another
from ..survey.releases import checked_bands, checked_layer, region_at
from ..warning_filters import restoring_filters
from .jobs import AnyPath, Outcome
from .paths import target_labels
from .resume import is_whole

log = logging.getLogger(__name__)

# In arcsec: room for a galaxy or a lens, and for the sky around it.
_DEFAULT_SIZE = 60
# After so many failures in a row of the server or the disk, the rest would only fail too.
_MOST_OUTAGES = 3


@dataclass(frozen=True, kw_only=True)
class _Settings:
    """What all the downloads of one call share."""

    client: Client
    layer: str
    bands: str | None
    overwrite: bool
    resume: bool


@dataclass(frozen=True)
class _Task:
    """A cutout or a brick. ``label`` names it in messages, and ``row`` is its place in a list, from 1."""

    label: str
    work: Callable[[], Iterator[Outcome]]
    output: Path | None = None
    row: int | None = None

    def failure(self, cause: str) -> Outcome:
        message = f"{self.label}: {cause}"
        return Outcome(input=None, output=self.output, status="failed", message=message, target=self.row)


def _kept(path: Path) -> Outcome:
    return Outcome(input=None, output=path, status="skipped", message=f"kept {path}")


def _cutout(settings: _Settings, position: SkyCoord, side: int, name: str, path: Path) -> Iterator[Outcome]:
    region = region_at(position, settings.layer)
    request = cutouts.Request(position, side, region, region.available(settings.bands), name)
    overwrite = settings.overwrite
    if is_resumed(path, overwrite=overwrite, resume=settings.resume):
        if not cutouts.answers(path, request):
            raise of_another(path, "position, size, layer or set of bands")
        if is_whole(path):
            yield _kept(path)
            return
        overwrite = True
    check_destination(path, overwrite=overwrite)
    hdus = cutouts.fetch_cutout(settings.client, request)
    with atomic_path(path, overwrite=overwrite) as partial_path, partial_path.open("wb") as file:
        hdus.writeto(file, checksum=True)
    message = f"wrote {path}: {cutouts.describe(hdus, settings.bands or request.bands, region)}"
    details = {"layer": region.layer, "bands": hdus[0].header["BANDS"]}
    yield Outcome(input=None, output=path, status="done", message=message, details=details)


def _no_position() -> Iterator[Outcome]:
    raise InputError("it has no position; give it one, or remove its row.")


def _cutout_tasks(
    settings: _Settings, targets: Targets, side: int, folder: Path, output: Path | None, *, numbered: bool
) -> Iterator[_Task]:
    names = [""] * len(targets.sky) if targets.names is None else targets.names.tolist()
    positions = [
        f"{ra:.4f}{dec:+.4f}" for ra, dec in zip(targets.sky.ra.deg, targets.sky.dec.deg, strict=True)
    ]
    labels = target_labels(name or text for name, text in zip(names, positions, strict=True))
    for index, blank in enumerate(targets.blank):
        row = index + 1 if numbered else None
        known_as = names[index] or ("" if blank else positions[index])
        subject = f"target {row} ({known_as})".removesuffix(" ()") if numbered else f"position {known_as}"
        if blank:
            yield _Task(subject, _no_position, row=row)
            continue
        # Folders are searched by name, and one with "-psf.f" or "-rms.f" in it would be taken for a map's.
        label = re.sub(r"\.(?=[fF])", "-", labels[index])
        path = output or folder / f"cutout_{label}_{settings.layer}.fits"
        yield _Task(
            subject, partial(_cutout, settings, targets.sky[index], side, names[index], path), path, row
        )


def _brick(settings: _Settings, name: str, position: SkyCoord, folder: Path) -> Iterator[Outcome]:
    region = region_at(position, settings.layer)
    brick = Brick(settings.client, name, region, folder, overwrite=settings.overwrite, resume=settings.resume)
    for path, written in brick.download(settings.bands or region.bands):
        message = f"wrote {path} and its maps, from {region.folder}"
        yield Outcome(input=None, output=path, status="done", message=message) if written else _kept(path)


def _brick_tasks(settings: _Settings, names: Iterable[str], folder: Path) -> Iterator[_Task]:
    distinct = dict.fromkeys(str(name).strip().lower() for name in names)
    for row, name in enumerate(distinct, 1):
        yield _Task(f"brick {name}", partial(_brick, settings, name, brick_position(name), folder), row=row)


def _is_outage(error: Exception) -> bool:
    return isinstance(error, UnavailableError | OutputError) and not isinstance(error, OutputExistsError)


def _attempt(task: _Task, report: Callable[[Outcome], None], *, debug: bool) -> bool:
    """Report a task's outcomes, and say whether it met an outage."""
    try:
        for outcome in task.work():
            report(replace(outcome, target=task.row))
    except Exception as error:
        if debug:
            raise
        report(task.failure(explain(error)))
        return _is_outage(error)
    return False


def _run(tasks: Sequence[_Task], *, progress: bool, debug: bool) -> list[Outcome]:
    outcomes: list[Outcome] = []
    clock = time.monotonic()

    def report(outcome: Outcome) -> None:
        nonlocal clock
        with tqdm.external_write_mode():
            outcome.report()
        outcomes.append(replace(outcome, seconds=round(time.monotonic() - clock, 3)))
        clock = time.monotonic()

    outages = 0
    # A bar is drawn only on a terminal.
    with tqdm(
        tasks, unit="download", leave=False, disable=None if progress and len(tasks) > 1 else True
    ) as bar:
        for index, task in enumerate(bar):
            if outages == _MOST_OUTAGES:
                left = tasks[index:]
                bar.close()
                remedy = f"repeat with {argument('resume', True)}."
                log.error("stopped with %d left after %d failures in a row; %s", len(left), outages, remedy)
                return outcomes + [each.failure(f"it was not tried; {remedy}") for each in left]
            outages = outages + 1 if _attempt(task, report, debug=debug) else 0
    return outcomes


@restoring_filters()
def download(
    center: Any = None,
    *,
    targets: Any = None,
    brick: str | Sequence[str] | None = None,
    size: Any = None,
    layer: str = "ls-dr10",
    bands: str | Sequence[str] | None = None,
    columns: str | Sequence[str | int] | None = None,
    server: str | None = None,
    output: AnyPath | None = None,
    output_dir: AnyPath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = False,
    debug: bool = False,
) -> list[Outcome]:
    """Download cutouts or bricks of the Legacy Surveys. One that is not covered fails alone.

    A cutout is one FITS file with every band's image, inverse variance and PSF, and the mask.
    Give one of ``center``, ``targets`` and ``brick``.

    Parameters
    ----------
    center : `~astropy.coordinates.SkyCoord`, or (ra, dec), optional
        The position of one cutout, in degrees or as sexagesimal text.
    targets : `~astropy.coordinates.SkyCoord`, `~astropy.table.Table` or path, optional
        The positions of many. Each is written as ``cutout_NAME_LAYER.fits``.
    brick : str, or list of them, optional
        The name of a whole brick, such as ``"1501p022"``. Its files keep the survey's names.
    size : float or `~astropy.units.Quantity`, optional
        The side of a cutout, from 5 to 600 arcsec. The default is 60.
    layer : str
        ``ls-dr9``, ``ls-dr10`` or ``ls-dr11``. An ending of ``-north`` or ``-south`` insists on that side.
    bands : str, optional
        Such as ``"grz"``. The default is all that the layer has.
    columns : (str, str) or str, optional
        The columns of ``targets`` that hold RA and Dec, as for `measure`.
    server : str, optional
        The address of a mirror of the viewer or, for bricks, of the folder that holds the releases.
    output : path, optional
        The name of the cutout at ``center``.
    output_dir : path, optional
        Where to write files with default names. The default is the current folder.
    overwrite : bool
        Replace existing files.
    resume : bool
        Keep the files that are whole and answer the same request, and download the rest.
    progress : bool
        Show a progress bar on a terminal.
    debug : bool
        Raise the first error.

    Returns
    -------
    list of `Outcome`
        One for each target in order, or for each band of a brick. Its ``output`` is the image.

    Raises
    ------
    InputError
        If an argument cannot be used. Nothing has then been asked of the server.

    Examples
    --------
    >>> import astro_fluxflow as aff
    >>> (cutout,) = aff.download((150.116, 2.206), size=30)  # doctest: +SKIP
    >>> result = aff.superresolve(cutout.output)  # doctest: +SKIP
    """
    if sum(each is not None for each in (center, targets, brick)) != 1:
        raise UsageError(f"give one of {argument('center')}, {argument('targets')} and {argument('brick')}.")
    if output is not None and (center is None or output_dir is not None):
        raise UsageError(
            f"{argument('output')} names the one cutout at {argument('center')}; "
            f"otherwise use {argument('output_dir')} alone."
        )
    if columns is not None and targets is None:
        raise UsageError(f"{argument('columns')} chooses from a table; give {argument('targets')} too.")
    if size is not None and brick is not None:
        raise UsageError(f"a brick comes whole; leave out {argument('size')}.")
    layer = checked_layer(layer)
    bands = checked_bands(bands, layer)
    folder = Path(output_dir or "")
    if server is None:
        server = connection.VIEWER if brick is None else connection.ARCHIVE
    with Client(server) as client:
        settings = _Settings(client=client, layer=layer, bands=bands, overwrite=overwrite, resume=resume)
        if brick is not None:
            tasks = list(_brick_tasks(settings, [brick] if isinstance(brick, str) else brick, folder))
        else:
            side = cutouts.cutout_side(_DEFAULT_SIZE if size is None else size)
            listed = read_position(center) if targets is None else read_positions(targets, columns)
            named = None if output is None else Path(output)
            tasks = list(_cutout_tasks(settings, listed, side, folder, named, numbered=targets is not None))
        if not tasks:
            raise InputError("the list is empty; give at least one position or brick.")
        folder.mkdir(parents=True, exist_ok=True)
        return _run(tasks, progress=progress, debug=debug)
