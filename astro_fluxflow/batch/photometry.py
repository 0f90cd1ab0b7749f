"""Measure many files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError, UsageError, argument, check_keywords, on_command_line
from ..warning_filters import restoring_filters
from .executors import run_jobs
from .jobs import AnyPath, Job, Outcome, check_replacing, given_options, make_jobs
from .paths import as_paths, find_inputs, list_files
from .resume import ROW_COUNT

#: The options that name a further output.
_EXTRAS = ("segmentation", "regions", "plot")
_CATALOG_ONLY = (
    *("positions", "columns", "apertures", "include_unsupported", "segmentation", "regions"),
    *("hdu", "wcs", "invvar", "weight_kind", "flux_per", "psf", "fwhm"),
)
_REFERENCE_ONLY = ("reference_zero_point", "min_flux", "no_offset", "plot")
_OTHERS = ("fit_offset", "reference", "band", "mass_to_light", "zero_point", "progress")


def _catalog(source: Path, overwrite: bool, regions: Path | None = None, **settings: Any) -> tuple[Any, str]:
    from ..io.tables.ds9 import write_regions
    from ..photometry.catalog import measure
    from ..photometry.flags import describe_rows

    table = measure(source, overwrite=overwrite, **settings)
    if regions:
        write_regions(table, regions, overwrite=overwrite)
    return table, describe_rows(table["flags"])


def _residuals(
    source: Path, overwrite: bool, plot: Path | None = None, no_offset: bool = False, **settings: Any
) -> tuple[Any, str]:
    from ..evaluation.residuals import compare_aligned, side_by_side
    from ..photometry.flags import count_rows

    table, pair = compare_aligned(source, fit_offset=not no_offset, **settings)
    if plot:
        from ..plotting.figures import save_figure
        from ..plotting.residuals import residual_figure

        images = side_by_side(pair, source, settings.get("band"), settings.get("zero_point"))
        save_figure(residual_figure(table, images), plot, overwrite=overwrite)
    meta = table.meta
    offset = f'{meta["OFFEAST"]:.3f}" east, {meta["OFFNORTH"]:.3f}" north'
    return table, f"{count_rows(len(table))}; reference offset {offset}"


def _work(job: Job) -> Iterator[Outcome]:
    from ..arrays.out_of_core import scratch_in
    from ..io.tables.writer import check_table_name, write_table
    from ..photometry.columns import summary_of
    from ..photometry.flags import flag_counts

    check_table_name(job.output)
    options = {name: value for name, value in job.options.items() if name not in ("threads", "progress")}

    def write(fingerprint: dict[str, str], overwrite: bool) -> tuple[str, dict[str, Any]]:
        with scratch_in(job.output.parent):
            if "reference" in options:
                table, description = _residuals(job.source, overwrite, **options)
            else:
                threads = job.options.get("threads")
                table, description = _catalog(job.source, overwrite, threads=threads, **options)
        table.meta |= {**fingerprint, ROW_COUNT: len(table)}
        write_table(table, job.output, overwrite=overwrite)
        flags = flag_counts(table["flags"]) if "flags" in table.columns else {}
        return description, {"rows": len(table), "flags": flags, "residuals": summary_of(table)}

    settings = {name: value for name, value in options.items() if name not in _EXTRAS} | {
        "kind": "residuals" if "reference" in options else "catalog"
    }
    yield job.produce([job.output, *(options[name] for name in _EXTRAS if name in options)], settings, write)


def _check(options: dict[str, Any], output: Path, *, resume: bool) -> None:
    comparing = "reference" in options
    for name in set(options) & set(_CATALOG_ONLY if comparing else _REFERENCE_ONLY):
        relation = "does not go with" if comparing else "needs"
        given = (
            argument("fit_offset", False) if name == "no_offset" and not on_command_line() else argument(name)
        )
        raise UsageError(f"{given} {relation} {argument('reference')}.")
    if "plot" in options:
        from ..plotting.figures import check_figure_name

        check_figure_name(options["plot"])
    if "regions" in options and options["regions"].suffix.lower() != ".reg":
        raise UsageError(f"end the name of {argument('regions')} in .reg.")
    names = [output.resolve(), *(options[name].resolve() for name in _EXTRAS if name in options)]
    if len(set(names)) < len(names):
        raise UsageError("two outputs have the same name.")
    if resume and output.suffix.lower() == ".csv":
        raise UsageError(
            f"a CSV file does not say what made it; for {argument('resume')}, choose another format."
        )


def _check_many(options: dict[str, Any], *, merged: bool) -> None:
    """Refuse the options that only one image can have."""
    for name in ("segmentation", "plot"):
        if name in options:
            raise UsageError(f"{argument(name)} names one file; give one image.")
    if "regions" in options and not merged:
        raise UsageError(
            f"{argument('regions')} names one file; give one image, or {argument('output')} for one table."
        )
    if "reference" in options and merged:
        raise UsageError(f"each image has its own table of residuals; use {argument('output_dir')}.")


def _is_table(path: Path) -> bool:
    """Say whether a file is one of this package's FITS tables."""
    from ..io.fits_files import open_fits

    try:
        with open_fits(path) as hdus:
            return any("AFFTABLE" in hdu.header for hdu in hdus)
    except InputError:
        return False


@restoring_filters()
def measure_many(
    inputs: Any,
    *,
    output_dir: AnyPath | None = None,
    output: AnyPath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    client: Any = None,
    threads: int | None = None,
    debug: bool = False,
    **options: Any,
) -> list[Outcome]:
    """Measure files, and write each one's ``NAME_catalog.fits`` or one table. A bad file fails alone.

    Parameters
    ----------
    inputs, output_dir, overwrite, resume, client, threads, debug
        As for `superresolve_many`.
    output : path, optional
        One table for all the images. If they are several, each source, or each of ``positions``, has one
        row, from the image that holds it best. The column ``image`` names that file.
    **options
        Passed to `measure`. With a ``reference``, they go to `compare`, and the output is
        ``NAME_residuals.fits``.

    Returns
    -------
    list of `Outcome`
        In the order of the inputs.

    Raises
    ------
    InputError
        If the options contradict each other, two inputs would share an output, or the images
        of one table are single bands of the same sky.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> (outcome,) = aff.measure_many([demo], output_dir="tables")
    >>> outcome.status, outcome.output.name
    ('done', 'demo_catalog.fits')
    """
    check_keywords(options, (*_CATALOG_ONLY, *_REFERENCE_ONLY, *_OTHERS))
    inputs = as_paths(inputs)
    options = given_options({"no_offset": not options.pop("fit_offset", True), **options})
    # The table of an earlier run may lie among the images.
    earlier = [Path(output)] if output and _is_table(Path(output)) else []
    sources = find_inputs(inputs, [*options.values(), *earlier], outputs=True)
    if not sources:
        return []
    if output and output_dir:
        raise UsageError(f"give {argument('output')} for one table or {argument('output_dir')}, not both.")
    if len(sources) > 1:
        _check_many(options, merged=bool(output))
    ending = "_residuals.fits" if "reference" in options else "_catalog.fits"
    flags: dict[str, Any] = {"overwrite": overwrite, "resume": resume, "debug": debug}
    if output and len(sources) > 1:
        from .merged_table import MergedTable

        check_replacing(overwrite=overwrite, resume=resume)
        _check(options, Path(output), resume=resume)
        table = MergedTable(sources, Path(output), options, list_files(inputs))
        return table.make(client=client, threads=threads, **flags)
    jobs = make_jobs(
        _work,
        sources,
        ending,
        options,
        output=output,
        output_dir=output_dir,
        lists=list_files(inputs),
        **flags,
    )
    _check(options, jobs[0].output, resume=resume)
    return run_jobs(jobs, client=client, threads=threads, sharpened=True)
