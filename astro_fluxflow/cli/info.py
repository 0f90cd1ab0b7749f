"""``astro-fluxflow info``."""

from pathlib import Path
from typing import Any

import click

from ..errors import DeviceError
from . import common


def _show_installation() -> None:
    from ..runtime.backends import HOST, backend_for
    from ..runtime.devices import package_clash
    from ..runtime.model import PACKAGED, load_model
    from ..runtime.threads import allocated_cpus

    clash = package_clash()
    if clash:
        common.log.warning("%s", clash)
    paths = sorted(PACKAGED.glob("*.onnx"))
    try:
        device = load_model(paths[0], None, "cuda", 1).device
    except DeviceError as error:
        device = "cpu"
        click.echo(f"no CUDA: {error.__cause__}")
    models = [load_model(path, None, "cpu", 1) for path in paths]
    corrections = "SciPy" if backend_for(device) is HOST else "CuPy"
    click.echo(f"device: {device}\ncorrections: {corrections}\nthreads: {allocated_cpus()}")
    for model in models:
        card = model.card
        click.echo(f"model {model.name}: SHA-256 {model.sha256}")
        click.echo(
            f'  trained on {card.training_data}, seeing {card.fwhm_range[0]}" to {card.fwhm_range[1]}", by'
        )
        click.echo("\n".join(f"    {line}" for line in card.commands))


@common.command
@click.argument("file", required=False, type=common.PATH)
@common.scale_option
@click.option("--band", help="Take one band of a cube.")
@common.coadd_options
def info(file: Path | None, scale: int | None, **reading: Any) -> None:
    """Show how FILE would be read, or else the device and the packaged models.

    \b
    Example:
      astro-fluxflow info field.fits
    """
    if file is None:
        _show_installation()
        return
    from ..runtime.model import load_model
    from ..superres.diagnostics import describe_file

    for line in describe_file(file, load_model("default", scale, "cpu", 1).card, **reading):
        click.echo(line)
