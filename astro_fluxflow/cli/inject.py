"""``astro-fluxflow inject``."""

from pathlib import Path
from typing import Any

import click

from . import common
from .common import COUNT, PATH, log


def _parse_range(_: click.Context, __: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter("give two numbers with a comma between them") from None
    return low, high


def _parse_colors(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, float] | None:
    try:
        return None if text is None else common.by_band(text)
    except ValueError:
        raise click.BadParameter("give magnitudes by band, as g=1.2,z=-0.6") from None


@common.command
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=PATH)
@click.option(
    "--kind", type=click.Choice(["star", "galaxy", "pair", "arc"]), required=True, help="What to add."
)
@click.option("--mags", metavar="BRIGHT,FAINT", callback=_parse_range, required=True, help="AB magnitudes.")
@click.option("--count", type=COUNT, metavar="N", default=500, help="How many to add.  [default: 500]")
@click.option("-o", "--output", type=PATH, metavar="TABLE", required=True, help=".fits, .ecsv, .csv or .vot.")
@click.option("--plot", type=PATH, metavar="FILE.png", help="Also draw the summary (.png, .pdf or .svg).")
@common.overwrite_option
@click.option(
    "--separations",
    metavar="LOW,HIGH",
    callback=_parse_range,
    help="Arcsec between a pair's stars, or from lens to arc.  [default: 0.3,1.5 or 0.8,2.2]",
)
@click.option(
    "--colors", metavar="g=MAG,...", callback=_parse_colors, help="Added to these bands.  [default: 0]"
)
@common.scale_option
@click.option("--join", is_flag=True, help="Make one cube of single-band images.")
@click.option("--band", help="Take one band of a cube.")
@click.option("--center", nargs=2, metavar="RA DEC", help="Use only a cutout around here.")
@click.option("--size", type=float, metavar="ARCSEC", help="The side of that cutout.")
@click.option("--separate", is_flag=True, help="Sharpen each band alone.")
@common.coadd_options
@click.option("--model", metavar="NAME|FILE.onnx", help="As for superres.")
@click.option("--steps", type=COUNT, metavar="N", help="As for superres.")
@common.seed_option
@common.device_option
@common.threads_option
def inject(
    images: tuple[Path, ...], join: bool, output: Path, plot: Path | None, overwrite: bool, **settings: Any
) -> None:
    """Add artificial sources to a coadd, and report what is recovered.

    The image is sharpened and measured with the PSF and the noise that it had before. Give the options
    that you give to superres.

    \b
    Examples:
      astro-fluxflow inject field.fits --kind star --mags 21,26 -o stars.ecsv --plot stars.png
      astro-fluxflow inject field.fits --kind arc --mags 21,24 --count 200 -o arcs.ecsv
    """
    from ..evaluation import injection
    from ..evaluation.completeness import injection_summary, plot_injection
    from ..io.atomic import all_or_none, check_destination, protect
    from ..io.tables.writer import check_table_name, write_table
    from ..plotting.figures import check_figure_name, save_figure

    if len(images) > 1 and not join:
        raise click.UsageError("give one image, or --join with the bands of one sky.")
    outputs = [output]
    check_table_name(output)
    if plot:
        check_figure_name(plot)
        outputs.append(plot)
    for path in outputs:
        protect(path, [*images, *settings.values()])
        check_destination(path, overwrite=overwrite)
    table = injection.inject(list(images) if join else images[0], progress=True, **settings)
    with all_or_none():
        write_table(table, output, overwrite=overwrite)
        if plot:
            save_figure(plot_injection(table), plot, overwrite=overwrite)
    log.info("wrote %s", " and ".join(map(str, outputs)))
    click.echo(injection_summary(table))
