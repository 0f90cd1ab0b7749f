"""``astro-fluxflow export``."""

from pathlib import Path

import click

from . import common, jobs
from .common import PATH, log


@common.command
@click.argument("checkpoint", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="ONNX file to write.")
@common.overwrite_option
def export(checkpoint: Path, output: Path, overwrite: bool) -> None:
    """Convert a checkpoint to one ONNX file for `superres --model`.

    \b
    Example:
      astro-fluxflow export run.pt -o model.onnx
    """
    from ..training.export import export as convert

    jobs.protect(output, [checkpoint])
    log.info(
        "wrote %s, which matches torch to %.0e", output, convert(checkpoint, output, overwrite=overwrite)
    )
