"""``astro-fluxflow info``."""

import click

from . import common


@common.command
def info() -> None:
    """Show the device, the threads and the packaged models.

    \b
    Example:
      astro-fluxflow info
    """
    from ..runtime.model import load_model
    from ..runtime.threads import allocated_cpus

    models = [load_model("default", scale, "auto", 1) for scale in (2, 4)]
    click.echo(f"device: {models[0].device}\nthreads: {allocated_cpus()}")
    for model in models:
        card = model.card
        click.echo(f"model {model.name}: SHA-256 {model.sha256}")
        click.echo(
            f'  trained on {card.training_data}, seeing {card.fwhm_range[0]}" to {card.fwhm_range[1]}", by'
        )
        click.echo("\n".join(f"    {line}" for line in card.commands))
