"""``astro-fluxflow photometry``."""

from pathlib import Path
from typing import Any

import click

from . import batches, common
from .common import PATH


def _parse_radii(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give radii in arcsec, as 0.5,1,2") from None


@common.command
@click.argument("inputs", metavar="IMAGE...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    callback=common.file_name,
    help="One table for all images: .fits, .ecsv, .csv or .vot.  [default: NAME_catalog.fits here]",
)
@batches.options
@click.option("--band", help="Measure one band of a cube.")
@click.option("--positions", type=PATH, metavar="TABLE", help="Measure at this table's ra and dec.")
@common.columns_option
@click.option("--apertures", metavar="ARCSEC,...", callback=_parse_radii, help="Radii.  [default: 0.5,1,2]")
@click.option("--mass-to-light", type=float, metavar="RATIO", help="For mass_proxy.  [default: 3]")
@click.option(
    "--include-unsupported", is_flag=True, help="Also list, flagged, peaks that the data do not support."
)
@click.option("--segmentation", type=PATH, metavar="FILE.fits", help="Also write the segmentation map.")
@click.option("--regions", type=PATH, metavar="FILE.reg", help="Also write the sources as DS9 regions.")
@click.option(
    "--reference", type=PATH, metavar="HST.fits", help="Write residuals against this image instead."
)
@click.option("--reference-zero-point", type=float, metavar="MAG", help="If its header gives none.")
@click.option(
    "--min-flux", type=float, metavar="NMGY", help="Its faintest source to compare.  [default: 0.5]"
)
@click.option("--no-offset", is_flag=True, help="Do not fit its astrometric offset.")
@click.option(
    "--plot", type=PATH, metavar="FILE.png", help="Draw the images and residuals: .png, .pdf or .svg."
)
@common.coadd_options
def photometry(inputs: tuple[Path, ...], **settings: Any) -> None:
    """Catalogue sharpened images or ordinary coadds.

    An IMAGE is a file, a folder to search, or a .txt file that lists one path a line.
    With -o, a source or position that several images share has one row, from the best of them.
    The options from --hdu to --flux-per describe an ordinary coadd. Of them, a sharpened image takes
    only --zero-point.

    \b
    Examples:
      astro-fluxflow photometry field_x2.fits -o field.ecsv --regions field.reg
      astro-fluxflow photometry sharp --positions targets.csv -o targets.fits
      astro-fluxflow photometry field_x2.fits --reference hst.fits --plot residuals.png
    """
    from ..batch.photometry import measure_many

    outcome, *others = batches.run(measure_many, inputs, **settings)
    if settings["summary"] == batches.STANDARD_OUTPUT:
        return
    for column, sizes in ({} if others else outcome.details.get("residuals", {})).items():
        click.echo(f"|{column}|: mean {sizes['mean']:.4g}, median {sizes['median']:.4g}")
