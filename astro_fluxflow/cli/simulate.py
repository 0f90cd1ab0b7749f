"""``astro-fluxflow simulate``."""

from pathlib import Path

import click

from . import common
from .common import COUNT, PATH, log


@common.command
@click.option("-o", "--output", type=PATH, required=True, help="FITS file to write.")
@click.option(
    "--scenes", type=COUNT, default=6000, metavar="N", help="Training scenes, 0.4 MB each.  [default: 6000]"
)
@click.option(
    "--field",
    type=click.IntRange(min=64),
    metavar="PIXELS",
    help="Write one mock coadd, with its truth, instead.",
)
@click.option(
    "--fwhm",
    type=click.FloatRange(0.5, 3),
    default=1.1,
    metavar="ARCSEC",
    help="Seeing of --field.  [default: 1.1]",
)
@common.seed_option
@common.threads_option
@common.overwrite_option
def simulate(
    output: Path, scenes: int, field: int | None, fwhm: float, seed: int, threads: int | None, overwrite: bool
) -> None:
    """Simulate sky to train on, or a mock coadd to test on.

    \b
    Example:
      astro-fluxflow simulate -o sky.fits --scenes 6000
    """
    if field is None:
        from ..runtime.threads import allocated_cpus
        from ..training.scene_file import write_scenes

        workers = threads or allocated_cpus()
        write_scenes(output, count=scenes, seed=seed, workers=workers, overwrite=overwrite, progress=True)
    else:
        from ..io.atomic import atomic_path
        from ..training.mock import mock_coadd

        with atomic_path(output, overwrite=overwrite) as partial:
            mock_coadd(field, seed=seed, fwhm=fwhm).writeto(partial)
    log.info("wrote %s", output)
