"""``astro-fluxflow download``."""

from typing import Any

import click

from . import batches, common
from .common import PATH


@common.command
@click.option("--center", nargs=2, metavar="RA DEC", help="One cutout here: degrees, or sexagesimal.")
@click.option("--targets", type=PATH, metavar="TABLE", help="A cutout at each of this table's ra and dec.")
@common.columns_option
@click.option(
    "--brick", multiple=True, metavar="NAME", help="A whole brick, such as 1501p022. May be repeated."
)
@click.option("--size", type=float, metavar="ARCSEC", help="The side of a cutout.  [default: 60]")
@click.option(
    "--layer", default="ls-dr10", metavar="NAME", show_default=True, help="ls-dr9, ls-dr10 or ls-dr11."
)
@click.option("--bands", metavar="LETTERS", help="Such as grz.  [default: all that the layer has]")
@click.option(
    "--server", metavar="URL", help="A mirror of the viewer or, for bricks, of the releases' folder."
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    callback=common.file_name,
    help="Output file.  [default: cutout_NAME_LAYER.fits here]",
)
@batches.output_options
def download(brick: tuple[str, ...], **settings: Any) -> None:
    """Download Legacy Surveys images with their weights, mask and PSF.

    A cutout is one FITS file, which superres and photometry take without options.

    \b
    Examples:
      astro-fluxflow download --center 150.116 2.206 --size 30 -o field.fits
      astro-fluxflow download --targets lenses.csv --output-dir cutouts --resume
      astro-fluxflow download --brick 1501p022 --bands grz --output-dir bricks
    """
    from ..batch.download import download as fetch

    def batch(_inputs: object, **options: Any) -> Any:
        return fetch(brick=brick or None, progress=True, **options)

    batches.run(batch, (), **settings)
