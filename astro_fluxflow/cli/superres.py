"""``astro-fluxflow superres``."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from . import common, jobs
from .common import COUNT, PATH, log


def run_one(source: Path, output: Path, overwrite: bool, **settings: Any) -> Any:
    """Super-resolve one file, write it and report."""
    from ..superres.pipeline import superresolve

    result = superresolve(source, output=output, overwrite=overwrite, progress=True, **settings)
    fits = (f"{band.flux_ratio:.3f}" for band in result.band_records)
    log.info(
        "wrote %s (x%d on %s; output/input flux %s)", output, result.scale, result.device, ", ".join(fits)
    )
    return result


@common.command
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, help="Output file.  [default: NAME_x2.fits here]")
@common.output_dir_option
@common.scale_option
@click.option("--band", help="Take one band of a cube, and write a 2-D image.")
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
@common.threads_option
@click.option(
    "--tile-size", type=click.IntRange(min=16), metavar="PIXELS", help="Changes memory use, not the result."
)
@common.overwrite_option
def superres(
    inputs: tuple[Path, ...], output: Path | None, output_dir: Path | None, overwrite: bool, **settings: Any
) -> None:
    """Sharpen bricks, viewer cutouts or plain FITS images.

    \b
    Example:
      astro-fluxflow superres field.fits --scale 4 --band i
    """
    if settings["psf"] and settings["fwhm"] is not None:
        raise click.UsageError("give --psf or --fwhm, not both.")
    scale = settings["scale"] or 2
    if settings["model"] != "default":
        from ..runtime.model import load_model

        scale = load_model(settings["model"], settings["scale"], "cpu", 1).card.scale
    outputs = jobs.output_paths(inputs, output, output_dir, f"_x{scale}.fits")
    jobs.run_each(inputs, outputs, settings.values(), partial(run_one, overwrite=overwrite, **settings))
