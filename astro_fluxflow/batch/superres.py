"""Sharpen many files, or many cutouts of them."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, NoDataError, UsageError, argument
from ..warning_filters import restoring_filters
from .executors import run_jobs
from .jobs import AnyPath, Job, Outcome, given_options, make_jobs
from .paths import as_paths, find_inputs, list_files, target_labels

if TYPE_CHECKING:
    from ..io.output.result import Result
    from ..io.tables.positions import Targets
    from ..superres.options import Options
    from ..superres.pipeline import Sharpener

# How the name of a preview with the catalogue's numbers ends.
_NUMBERED = "_catalog.png"


def _details(result: "Result") -> dict[str, Any]:
    bands = []
    for name, band in zip(result.bands, result.band_results, strict=True):
        figures = {
            "fwhm": band.fwhm[1],
            "noise": band.noise,
            "flux_ratio": band.flux_ratio,
            "chi_square": band.chi_square,
        }
        finite = {key: value if math.isfinite(value) else None for key, value in figures.items()}
        bands.append({"band": name, "psf_source": band.psf.source, **finite, "flags": band.flag_counts()})
    return {"device": result.device, "bands": bands}


def _produce(
    job: Job,
    output: Path,
    sharpen: "Sharpener",
    options: "Options",
    *,
    preview: Sequence[str],
    expected: tuple[type[Exception], ...] = (),
) -> Outcome:
    from ..runtime.model import model_path

    settings = options.keywords()
    settings["model"] = model_path(settings["model"], settings.pop("scale"))
    stem = Path(output.name.removesuffix(".fz")).stem
    previews = {output.with_name(stem + ending): ending for ending in preview}
    if output in previews:
        raise UsageError("the preview would have the output's name; end that in .fits.")

    def write(fingerprint: dict[str, str], overwrite: bool) -> tuple[str, dict[str, Any]]:
        result = sharpen(_with_cards(options, fingerprint), output, overwrite)
        for path, ending in previews.items():
            from ..photometry.catalog import measure
            from ..plotting.figures import save_figure

            catalog = measure(result, threads=options.resources.threads) if ending == _NUMBERED else None
            save_figure(result.plot(catalog=catalog), path, overwrite=overwrite)
        return result.summary(), _details(result)

    return job.produce([output, *previews], settings, write, expected)


def _with_cards(options: "Options", cards: dict[str, str]) -> "Options":
    return replace(options, cards={**(options.cards or {}), **cards})


def _degrees(sky: Any) -> list[float]:
    return [sky.ra.deg.item(), sky.dec.deg.item()]


def _whole(job: Job, *, preview: Sequence[str] = ()) -> Iterator[Outcome]:
    from ..superres.options import Options
    from ..superres.pipeline import superresolve_with

    options = Options.from_keywords(job.options)
    yield _produce(job, job.output, partial(superresolve_with, job.image), options, preview=preview)


def _cutouts(job: Job, *, targets: "Targets", preview: Sequence[str]) -> Iterator[Outcome]:
    from ..io.output.headers import ascii_text
    from ..superres.options import Options
    from ..superres.targets import superresolve_cutouts

    names = [""] * len(targets.sky) if targets.names is None else targets.names.tolist()
    labels = target_labels(names)
    stem, _, ending = job.output.name.rpartition("_")
    options = Options.from_keywords(job.options)
    centers = list(zip(targets.sky.ra.deg.tolist(), targets.sky.dec.deg.tolist(), strict=True))

    def produce(index: int, sharpen: "Sharpener") -> Outcome | None:
        start = time.monotonic()
        output = job.output.with_name(f"{stem}_{labels[index]}_{ending}")
        own = replace(options, center=list(centers[index]))
        if names[index]:
            own = _with_cards(own, {"OBJECT": ascii_text(names[index])})
        try:
            outcome = _produce(job, output, sharpen, own, preview=preview, expected=(NoDataError,))
        except NoDataError:
            return None  # Another input may cover it.
        return replace(outcome, target=index + 1, seconds=time.monotonic() - start)

    # Matplotlib draws in only one thread.
    outcomes = superresolve_cutouts(
        job.image, targets, options, job.output.parent, produce, thread_safe=not preview
    )
    return filter(None, outcomes)


def _missed(targets: "Targets", outcomes: list[Outcome]) -> Iterator[Outcome]:
    blank = targets.blank
    for row in sorted(set(range(1, len(targets.sky) + 1)) - {each.target for each in outcomes}):
        name = "" if targets.names is None else f" ({targets.names[row - 1]})"
        message = f"target {row}{name} " + (
            "has no position; give it one, or remove its row."
            if blank[row - 1]
            else "is not covered by any input that could be read; give one that holds it."
        )
        outcome = Outcome(input=None, output=None, status="failed", message=message, target=row)
        outcome.report()
        yield outcome


def _cubes(sources: Sequence[Path], options: "Options", *, listed: bool) -> dict[Path, tuple[Path, ...]]:
    """Return the files of each sky, by the name that their cube would have."""
    from .joining import group_by_sky

    cubes: dict[Path, tuple[Path, ...]] = {}
    for group in group_by_sky(sources, {**vars(options.reading), "band": None}, listed=listed):
        first = cubes.setdefault(group.name, group.files)[0]
        if first != group.files[0]:
            raise UsageError(f"{first} and {group.files[0]} would share an output; rename one's files.")
    return cubes


def _check(options: dict[str, Any], *, targets: bool, named: bool) -> None:
    """Refuse options that contradict each other, and put a cutout's centre and size in one form."""
    if ("center" in options) + targets != ("size" in options):
        raise UsageError(
            f"give {argument('size')} with one of {argument('center')} and {argument('targets')}."
        )
    if targets and named:
        raise UsageError(
            f"{argument('output')} names one file; use {argument('output_dir')} with {argument('targets')}."
        )
    if "size" in options:
        from ..io.cutouts import size_arcsec
        from ..io.tables.positions import read_position

        options["size"] = size_arcsec(options["size"])
        if "center" in options:
            options["center"] = _degrees(read_position(options["center"]).sky)


@restoring_filters()
def superresolve_many(
    inputs: Any,
    *,
    output_dir: AnyPath | None = None,
    output: AnyPath | None = None,
    targets: Any = None,
    columns: str | Sequence[str | int] | None = None,
    join: bool = False,
    preview: bool = False,
    preview_catalog: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    client: Any = None,
    threads: int | None = None,
    debug: bool = False,
    **options: Any,
) -> list[Outcome]:
    """Sharpen files and write the results. One that cannot be used fails alone.

    Parameters
    ----------
    inputs : path, or list of them
        FITS files, folders to search, or text files that list one path a line.
    output_dir : path, optional
        Where to write ``NAME_x2.fits``. The default is the current folder.
    output : path, optional
        The name of the output, if there is only one.
    targets : `~astropy.coordinates.SkyCoord`, `~astropy.table.Table` or path, optional
        Sharpen only a square of ``size`` around each of these, on each input that holds it, and
        write ``NAME_TARGET_x2.fits``.
    columns : (str, str) or str, optional
        The columns of ``targets`` that hold RA and Dec, as for `measure`.
    join : bool
        Make one cube of the files that show one sky in different bands. Its name is what their names
        share, with the bands in place of the rest.
    preview : bool
        Also write each `Result.plot` as a PNG file.
    preview_catalog : bool
        Also write one with the ``id`` of each source that `measure` finds, as ``NAME_x2_catalog.png``.
    overwrite : bool
        Replace existing outputs.
    resume : bool
        Skip an output that is whole and whose input, model, settings and program match. Replace one
        that is of the same input but outdated.
    client : `distributed.Client` or str, optional
        A Dask client, or its scheduler's address. The workers must see the same files.
    threads : int, optional
        The CPUs to use here, or on each Dask worker. The default is those allocated.
    debug : bool
        Raise the first error.
    **options
        Passed to `superresolve`.

    Returns
    -------
    list of `Outcome`
        In the order of the inputs.

    Raises
    ------
    InputError
        If an option cannot be used, or two inputs would share an output.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> (outcome,) = aff.superresolve_many([demo], output_dir="sharp")
    >>> outcome.status, outcome.output.name
    ('done', 'demo_x2.fits')
    """
    from ..superres.options import Options

    checked = Options.from_keywords({**options, "threads": threads})
    options = given_options(options)
    _check(options, targets=targets is not None, named=output is not None)
    if columns is not None and targets is None:
        raise UsageError(
            f"{argument('columns')} chooses from a table of targets; give {argument('targets')} too."
        )
    tables = [Path(targets)] if isinstance(targets, str | Path) else []
    inputs = as_paths(inputs)
    sources = find_inputs(inputs, [*options.values(), *tables], outputs=False)
    if not sources:
        return []
    cubes = _cubes(sources, checked, listed=set(sources) <= set(inputs)) if join else {}
    sources = list(cubes) or sources
    scale = options.get("scale", 2)
    gpu = False
    if len(sources) > 1 or targets is not None or "model" in options:
        from ..superres.plan import make_plan

        # The workers of a cluster may have a GPU that this machine lacks.
        resources = checked.resources if client is None else replace(checked.resources, device="cpu")
        model = make_plan((1, 1), 1, checked.method, resources).model
        scale = model.card.scale
        gpu = model.device == "cuda"
        if Path(options.get("model", "")).is_file():
            options["model"] = Path(options["model"])
    endings = [ending for ending, wanted in ((".png", preview), (_NUMBERED, preview_catalog)) if wanted]
    work: Callable[[Job], Iterator[Outcome]] = partial(_whole, preview=endings)
    if targets is not None:
        from ..io.tables.positions import read_positions

        targets = read_positions(targets, columns)
        work = partial(_cutouts, targets=targets, preview=endings)
        if not len(targets.sky):
            raise InputError("the table of targets has no rows; give at least one position.")
    flags = {"overwrite": overwrite, "resume": resume, "debug": debug}
    jobs = make_jobs(
        work,
        sources,
        f"_x{scale}.fits",
        options,
        output=output,
        output_dir=output_dir,
        lists=[*list_files(inputs), *tables],
        cubes=cubes,
        **flags,
    )
    outcomes = run_jobs(jobs, client=client, threads=threads, gpu=gpu)
    return outcomes if targets is None else [*outcomes, *_missed(targets, outcomes)]
