"""``astro-fluxflow superres``."""

import re
from pathlib import Path
from typing import Any

import click

from ..errors import OutputError
from . import common
from .common import COUNT, PATH, log


def _parse_fwhm(_: click.Context, __: click.Parameter, text: str | None) -> float | dict[str, float] | None:
    try:
        if text is None or "=" not in text:
            return None if text is None else float(text)
        return {band.strip(): float(value) for band, value in (part.split("=") for part in text.split(","))}
    except ValueError:
        raise click.BadParameter("give arcsec as 1.1, or by band as g=1.3,r=1.2,z=1.1") from None


def _default_name(source: Path, scale: int) -> str:
    stem = re.sub(r"(\.(fits?|fts))?(\.(fz|gz|bz2))?$", "", source.name, flags=re.IGNORECASE)
    return f"{stem}_x{scale}.fits"


def run_one(source: Path, output: Path, overwrite: bool, **settings: Any) -> Any:
    """Super-resolve one file, write it and report."""
    from ..io.atomic import check_destination
    from ..io.writer import check_name
    from ..superres.pipeline import superresolve

    check_name(output)
    check_destination(output, overwrite=overwrite)
    result = superresolve(source, scratch_dir=output.parent, progress=True, **settings)
    result.write(output, overwrite=overwrite)
    fits = (f"{band.flux_ratio:.3f}" for band in result.band_records)
    log.info(
        "wrote %s (x%d on %s; output/input flux %s)", output, result.scale, result.device, ", ".join(fits)
    )
    return result


@common.command
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, help="Output file.  [default: NAME_x2.fits here]")
@click.option("--output-dir", type=PATH, help="Folder for outputs with default names.")
@click.option("--scale", type=click.Choice([2, 4]), help='Output pixels to a 0.262" pixel.  [default: 2]')
@click.option("--band", help="Take one band of a cube, and write a 2-D image.")
@click.option("--wcs", type=PATH, help="FITS file or text header that gives the WCS.")
@click.option("--invvar", type=PATH, help="Inverse-variance map.")
@click.option("--psf", type=PATH, help="Image of the PSF.  [default: fit the stars]")
@click.option("--fwhm", metavar="ARCSEC", callback=_parse_fwhm, help="Seeing: 1.1, or g=1.3,r=1.2,z=1.1.")
@click.option("--zero-point", type=float, metavar="MAG", help="AB magnitude of a pixel value of 1.")
@click.option("--model", default="default", metavar="NAME|FILE.onnx", show_default=True)
@click.option(
    "--steps", type=COUNT, default=1, metavar="N", help="1 (default) is closest to the truth; 10 is a sample."
)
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
    if output and (output_dir or len(inputs) > 1):
        raise click.UsageError("-o names one output; use --output-dir alone for several.")
    if settings["psf"] and settings["fwhm"] is not None:
        raise click.UsageError("give --psf or --fwhm, not both.")
    scale = settings["scale"] or 2
    if settings["model"] != "default":
        from ..runtime.model import load_model

        scale = load_model(settings["model"], settings["scale"], "cpu", 1).card.scale
    outputs = [output or (output_dir or Path()) / _default_name(source, scale) for source in inputs]
    if len(set(outputs)) < len(outputs):
        raise click.UsageError(
            "two inputs have the same name and would share an output; run them separately."
        )
    if output_dir:
        output_dir.mkdir(parents=True, exist_ok=True)

    read = {
        path.resolve() for path in (*inputs, *(settings[key] for key in ("wcs", "invvar", "psf"))) if path
    }
    failures: list[Exception] = []
    for source, destination in zip(inputs, outputs, strict=True):
        if len(inputs) > 1:
            log.info("%s", source)
        with common.reporting(failures, source):
            if destination.resolve() in read:
                raise OutputError(f"{destination} is an input; choose another output name.")
            run_one(source, destination, overwrite, **settings)
    if failures:
        raise click.exceptions.Exit(1)
