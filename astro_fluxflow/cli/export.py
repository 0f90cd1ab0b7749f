"""``astro-fluxflow export``."""

from pathlib import Path

import click

from ..io.atomic import protect
from . import common
from .common import PATH, log


@common.command
@click.argument("checkpoint", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="ONNX file to write.")
@click.option("--normalize", type=PATH, help="The normalize.json of a checkpoint from FluxFlow's authors.")
@click.option(
    "--scale", type=click.Choice([2, 4]), help="Its scale, if such a checkpoint does not record it."
)
@click.option(
    "--int8", type=PATH, metavar="DATA", help="Add a faster, integer network, scaled to these training data."
)
@common.overwrite_option
def export(
    checkpoint: Path,
    output: Path,
    normalize: Path | None,
    scale: int | None,
    int8: Path | None,
    overwrite: bool,
) -> None:
    """Convert a checkpoint to one ONNX file for `superres --model`.

    \b
    Example:
      astro-fluxflow export run.pt -o model.onnx
    """
    if scale and not normalize:
        raise click.UsageError("--scale needs --normalize.")
    from ..training.export import export as convert
    from ..training.foreign import read_foreign
    from ..training.weights import read_weights

    protect(output, [checkpoint, normalize, int8])
    weights = read_foreign(checkpoint, normalize, scale) if normalize else read_weights(checkpoint)
    difference = convert(weights, output, int8=int8, overwrite=overwrite)
    log.info("wrote %s, which matches torch to %.0e", output, difference)
