"""``astro-fluxflow superres``."""

from pathlib import Path
from typing import Any

import click

from . import batches, common
from .common import COUNT, PATH


@common.command
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    callback=common.file_name,
    help="Output file; one that ends in .fits.fz is compressed.  [default: NAME_x2.fits here]",
)
@batches.options
@click.option("--preview", is_flag=True, help="Also draw the input, output and residual, as NAME_x2.png.")
@click.option(
    "--preview-catalog", is_flag=True, help="Draw them with the catalogue's numbers, as NAME_x2_catalog.png."
)
@common.scale_option
@click.option("--join", is_flag=True, help="Make one cube of the files that show one sky in different bands.")
@click.option("--band", help="Write only this band of a cube, as a 2-D image. The others still inform it.")
@click.option(
    "--center", nargs=2, metavar="RA DEC", help="Sharpen only around here: degrees, or sexagesimal."
)
@click.option("--targets", type=PATH, metavar="TABLE", help="Sharpen only around this table's ra and dec.")
@common.columns_option
@click.option("--size", type=float, metavar="ARCSEC", help="The side of each such cutout.")
@click.option("--separate", is_flag=True, help="Sharpen each band alone, as for different epochs.")
@click.option("--std", is_flag=True, help="Add STD, the error of each pixel.")
@click.option(
    "--samples",
    type=click.IntRange(2, 100),
    metavar="K",
    help="Add STD and K posterior samples; 8 will do.",
)
@common.coadd_options
@click.option(
    "--model", default="default", metavar="NAME|FILE.onnx", help="default, fluxflow, firm or your own."
)
@click.option(
    "--steps",
    type=COUNT,
    metavar="N",
    help="1 is closest to the truth; 10 is a sample.  [default: the model's]",
)
@click.option(
    "--correction",
    type=click.Choice(["wiener", "adjoint", "none"]),
    help="FluxFlow's MC-FS.  [default: wiener]",
)
@click.option(
    "--psf-sigma", type=float, metavar="PIXELS", help="Its Gaussian, in output pixels.  [default: 2]"
)
@click.option("--snr", type=float, help="Its Wiener regularisation.  [default: 50]")
@click.option("--eta", type=float, help="Its first step size.  [default: 0.5]")
@common.seed_option
@common.device_option
@click.option(
    "--precision",
    type=click.Choice(["auto", "float32", "float16", "int8"]),
    default="auto",
    help="Of the network. auto is float32, or int8 for a large image on a CPU. float16 is for a GPU.",
)
@click.option(
    "--tile-size", type=click.IntRange(min=16), metavar="PIXELS", help="Changes memory use, not the result."
)
def superres(inputs: tuple[Path, ...], model: str, **settings: Any) -> None:
    """Sharpen bricks, viewer cutouts or plain FITS images.

    An INPUT is a file, a folder to search, or a .txt file that lists one path a line.

    \b
    Examples:
      astro-fluxflow superres field.fits --scale 4 --band i --preview
      astro-fluxflow superres g.fits r.fits z.fits --join
      astro-fluxflow superres brick.fits.fz --center 150.12 2.21 --size 30
      astro-fluxflow superres cutouts --output-dir sharp --resume
    """
    from ..batch.superres import superresolve_many

    batches.run(
        superresolve_many, inputs, model=None if model == "default" else model, progress=True, **settings
    )
