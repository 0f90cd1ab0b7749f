"""``astro-fluxflow simulate``."""

from pathlib import Path

import click

from . import common
from .common import COUNT, PATH, log


@common.command
@click.option("-o", "--output", type=PATH, required=True, help="Archive of scenes, or FITS file of a field.")
@click.option(
    "--scenes", type=COUNT, default=6000, metavar="N", help="Training scenes, 0.8 MB each.  [default: 6000]"
)
@click.option(
    "--psfs", type=COUNT, default=2000, metavar="N", help="PSFs to see them through.  [default: 2000]"
)
@common.range_option("seeing", (0.5, 3), "arcsec")
@click.option(
    "--dropouts",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="F",
    help="Take this fraction of the faint, compact sources out of the bluest bands.",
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
    help="Seeing of --field, in i.  [default: 1.1]",
)
@click.option("--bands", default="griz", help="Bands of --field; one gives a 2-D image.  [default: griz]")
@common.seed_option
@common.threads_option
@common.overwrite_option
def simulate(
    output: Path,
    scenes: int,
    psfs: int,
    seeing: tuple[float, float] | None,
    dropouts: float,
    field: int | None,
    fwhm: float,
    bands: str,
    seed: int,
    threads: int | None,
    overwrite: bool,
) -> None:
    """Simulate sky to train on, or a mock coadd to test on.

    \b
    Example:
      astro-fluxflow simulate -o sky.npz --scenes 6000
    """
    if field is None:
        from ..runtime.threads import allocated_cpus
        from ..simulation.scenes import simulate_scenes

        workers = threads or allocated_cpus()
        simulate_scenes(
            output,
            count=scenes,
            psf_count=psfs,
            fwhm_range=seeing,
            dropouts=dropouts,
            seed=seed,
            workers=workers,
            overwrite=overwrite,
            progress=True,
        )
    else:
        from ..io.atomic import atomic_path
        from ..simulation.mock import mock_coadd

        with atomic_path(output, overwrite=overwrite) as partial:
            mock_coadd(field, seed=seed, bands=bands, fwhm=fwhm).writeto(partial)
    log.info("wrote %s", output)
