"""``astro-fluxflow train``."""

from pathlib import Path
from typing import Any

import click

from . import common, jobs
from .common import COUNT, PATH, log


@common.command
@click.option("--data", type=PATH, required=True, help="Scenes from `simulate`.")
@click.option("-o", "--output", type=PATH, required=True, help="Checkpoint, saved every minute.")
@click.option("--scale", type=click.Choice([2, 4]), default=2, show_default=True)
@click.option("--steps", type=COUNT, metavar="N", help="Stop after this many steps in all.")
@click.option(
    "--minutes",
    type=click.FloatRange(0, min_open=True),
    metavar="M",
    help="Stop after this much training in all.",
)
@click.option("--batch-size", type=COUNT, default=4, metavar="N", help="Scenes a step.  [default: 4]")
@click.option(
    "--psf-count", type=COUNT, default=2000, metavar="N", help="Random PSFs to draw.  [default: 2000]"
)
@common.seed_option
@common.device_option
@common.threads_option
@click.option("--resume", is_flag=True, help="Continue the checkpoint, if it exists.")
@common.overwrite_option
def train(
    data: Path, output: Path, device: str, threads: int | None, resume: bool, overwrite: bool, **settings: Any
) -> None:
    """Train a model within a budget of steps or minutes.

    \b
    Example:
      astro-fluxflow train --data sky.fits -o run.pt --minutes 15
    """
    if settings["steps"] is None and settings["minutes"] is None:
        raise click.UsageError("give a budget with --steps or --minutes.")
    if resume and overwrite:
        raise click.UsageError("give --resume or --overwrite, not both.")
    jobs.protect(output, [data])
    from ..runtime.threads import allocated_cpus
    from ..training import loop
    from ..training.checkpoint import Settings

    loop.train(
        data,
        output,
        Settings(**settings),
        device=device,
        threads=threads or allocated_cpus(),
        resume=resume,
        overwrite=overwrite,
        progress=True,
    )
    log.info("finished %s", output)
