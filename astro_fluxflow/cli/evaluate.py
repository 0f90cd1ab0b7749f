"""``astro-fluxflow evaluate``."""

import json
import math
from pathlib import Path
from typing import Any

import click

from . import common
from .common import PATH

_METHOD = (
    "both images are thresholded at twice the truth's RMS, since a sharpened image has no noise of its own"
)


@common.command
@click.argument("image", type=PATH)
@click.argument("truth", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON; an undefined value is null.")
@click.option("--band", help="Take one band of a cube.")
@common.zero_point_option
@click.option("--truth-zero-point", type=float, metavar="MAG", help="The same for the truth.")
@click.option("--fit-offset", is_flag=True, help="Take out an astrometric offset between the two.")
def evaluate(image: Path, truth: Path, as_json: bool, **settings: Any) -> None:
    """Score an image against its truth: PSNR, SSIM, Flux-L1 and detection.

    \b
    Example:
      astro-fluxflow evaluate field_x2.fits hst.fits --fit-offset --json
    """
    from ..evaluation import metrics

    figures = metrics.evaluate(image, truth, **settings)
    if as_json:
        finite = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        click.echo(json.dumps({**finite, "note": _METHOD}, indent=2))
    else:
        click.echo("\n".join(f"{name:18}{value:.6g}" for name, value in figures.items()))
        click.echo(f"Note: {_METHOD}.")
