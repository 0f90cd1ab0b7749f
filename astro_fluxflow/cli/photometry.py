"""``astro-fluxflow photometry``."""

from pathlib import Path
from typing import Any

import click

from . import common, jobs
from .common import PATH, log

_CATALOG_ONLY = (
    "positions",
    "apertures",
    "include_unsupported",
    "segmentation",
    "hdu",
    "wcs",
    "invvar",
    "weight_kind",
    "flux_per",
    "psf",
    "fwhm",
)
_REFERENCE_ONLY = ("reference_zero_point", "min_flux", "no_offset", "plot")


def _parse_radii(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give radii in arcsec, as 0.5,1,2") from None


def write_catalog(source: Any, output: Path, overwrite: bool, **settings: Any) -> None:
    """Measure one image, write its catalogue and report."""
    from ..io.tables import write_table
    from ..photometry.catalog import measure

    table = measure(source, overwrite=overwrite, **settings)
    write_table(table, output, overwrite=overwrite)
    log.info("wrote %s (rows: %d, flagged: %d)", output, len(table), (table["flags"] != 0).sum())


def _write_residuals(
    source: Path,
    output: Path,
    overwrite: bool,
    plot: Path | None = None,
    no_offset: bool = False,
    **settings: Any,
) -> None:
    from ..io.atomic import atomic_path
    from ..io.tables import write_table
    from ..photometry.residuals import SUMMARIES, compare

    table = compare(source, fit_offset=not no_offset, **settings)
    write_table(table, output, overwrite=overwrite)
    meta = table.meta
    log.info(
        'wrote %s (rows: %d; reference offset %.3f" east, %.3f" north)',
        output,
        len(table),
        meta["OFFEAST"],
        meta["OFFNORTH"],
    )
    for column, stem in SUMMARIES.items():
        if f"{stem}MEAN" in meta:
            click.echo(f"|{column}|: mean {meta[f'{stem}MEAN']:.4g}, median {meta[f'{stem}MED']:.4g}")
    if plot:
        from ..plotting.residuals import residual_figure

        with atomic_path(plot, overwrite=overwrite) as partial:
            residual_figure(table).savefig(partial, format=plot.suffix[1:].lower())


@common.command
@click.argument("inputs", metavar="IMAGE...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o", "--output", type=PATH, help=".fits, .ecsv, .csv or .vot.  [default: NAME_catalog.fits here]"
)
@common.output_dir_option
@click.option("--band", help="Measure one band of a cube.")
@click.option("--positions", type=PATH, metavar="TABLE", help="Measure at this table's ra and dec.")
@click.option("--apertures", metavar="ARCSEC,...", callback=_parse_radii, help="Radii.  [default: 0.5,1,2]")
@click.option("--mass-to-light", type=float, metavar="RATIO", help="For mass_proxy.  [default: 3]")
@click.option(
    "--include-unsupported", is_flag=True, help="Also list, flagged, peaks that the data do not support."
)
@click.option("--segmentation", type=PATH, metavar="FILE.fits", help="Also write the segmentation map.")
@click.option(
    "--reference", type=PATH, metavar="HST.fits", help="Write residuals against this image instead."
)
@click.option("--reference-zero-point", type=float, metavar="MAG", help="If its header gives none.")
@click.option(
    "--min-flux", type=float, metavar="NMGY", help="Its faintest source to compare.  [default: 0.5]"
)
@click.option("--no-offset", is_flag=True, help="Do not fit its astrometric offset.")
@click.option("--plot", type=PATH, metavar="FILE.png", help="Also draw the residuals (.png, .pdf or .svg).")
@common.coadd_options
@common.overwrite_option
def photometry(
    inputs: tuple[Path, ...], output: Path | None, output_dir: Path | None, overwrite: bool, **options: Any
) -> None:
    """Catalogue sharpened images or ordinary coadds.

    The options from --hdu to --flux-per describe an ordinary coadd. Of them, a sharpened image takes
    only --zero-point.

    \b
    Examples:
      astro-fluxflow photometry field_x2.fits -o field.ecsv
      astro-fluxflow photometry field_x2.fits --reference hst.fits --plot residuals.png
    """
    settings = {name: value for name, value in options.items() if value is not None and value is not False}
    comparing = "reference" in settings
    for name in set(settings) & set(_CATALOG_ONLY if comparing else _REFERENCE_ONLY):
        raise click.UsageError(
            f"--{name.replace('_', '-')} {'does not go with' if comparing else 'needs'} --reference."
        )
    if options["plot"] and options["plot"].suffix.lower() not in (".png", ".pdf", ".svg"):
        raise click.UsageError("end the name of --plot in .png, .pdf or .svg.")
    extras = [settings[name] for name in ("segmentation", "plot") if name in settings]
    if extras and len(inputs) > 1:
        raise click.UsageError("--segmentation and --plot name one file; give one image.")
    outputs = jobs.output_paths(
        inputs, output, output_dir, "_residuals.fits" if comparing else "_catalog.fits"
    )
    if any(extra.resolve() == outputs[0].resolve() for extra in extras):
        raise click.UsageError("two outputs have the same name.")
    read = [value for name, value in settings.items() if name not in ("segmentation", "plot")]

    def work(source: Path, destination: Path) -> None:
        from ..io.atomic import check_destination
        from ..io.planes import scratch_in
        from ..io.tables import check_table_name

        check_table_name(destination)
        for path in (destination, *extras):
            jobs.protect(path, [source, *read])
            check_destination(path, overwrite=overwrite)
        with scratch_in(destination.parent):
            (_write_residuals if comparing else write_catalog)(source, destination, overwrite, **settings)

    jobs.run_each(inputs, outputs, read, work)
