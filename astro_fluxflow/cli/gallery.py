"""``astro-fluxflow gallery``."""

from pathlib import Path
from typing import Any

import click

from . import batches, common
from .common import PATH


@common.command
@click.argument("inputs", metavar="SHARPENED...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, metavar="PAGE.html", required=True, help="The page to write.")
@click.option("--size", type=float, metavar="ARCSEC", help="The side of each picture.  [default: up to 30]")
@common.overwrite_option
@common.threads_option
def gallery(inputs: tuple[Path, ...], **settings: Any) -> None:
    """Write one web page of many results, on which to grade them by eye.

    Each row has the input, the output, the output without its central galaxy, and the residual.
    SHARPENED is an output of superres, a folder to search, or a .txt file that lists one path a line.

    \b
    Example:
      astro-fluxflow gallery sharp -o candidates.html --size 15
    """
    from ..batch.gallery import gallery

    batches.run(gallery, inputs, summary=None, **settings)
