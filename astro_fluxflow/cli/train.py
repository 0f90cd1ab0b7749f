"""``astro-fluxflow train``."""

from pathlib import Path
from typing import Any

import click

from ..io.atomic import protect
from . import common
from .common import COUNT, PATH, log

_POSITIVE = click.FloatRange(0, min_open=True)


def _parse_widths(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    return None if text is None else tuple(COUNT(part) for part in text.split(","))


@common.command
@click.option("--data", type=PATH, required=True, help="Scenes from `simulate`, or a set from `pairs`.")
@click.option("-o", "--output", type=PATH, required=True, help="Checkpoint, saved every minute.")
@click.option("--recipe", type=click.Choice(["default", "fluxflow", "firm"]), help="[default: default]")
@common.scale_option
@click.option("--from", "start", metavar="NAME|FILE.onnx", help="Fine-tune this model, with its recipe.")
@click.option("--steps", type=COUNT, metavar="N", help="Stop after this many steps in all.")
@click.option("--minutes", type=_POSITIVE, metavar="M", help="Stop after this much training in all.")
@click.option("--epochs", type=_POSITIVE, metavar="N", help="Stop after drawing each example about N times.")
@click.option("--batch-size", type=COUNT, metavar="N", help="Examples a step.  [default: 4, or 64 on a GPU]")
@click.option("--widths", metavar="N,...", callback=_parse_widths, help="Channels of the network.")
@click.option("--optimiser", type=click.Choice(["adamw", "muon"]))
@click.option("--learning-rate", type=_POSITIVE, metavar="RATE")
@common.range_option("noise", (1e-5, 1), "nanomaggies a pixel")
@click.option(
    "--latest-time",
    type=click.FloatRange(0.1, 1),
    metavar="T",
    help="FluxFlow: train times up to T.  [default: 1]",
)
@click.option(
    "--crop", type=common.PATCH_SIDE, metavar="PIXELS", help="FluxFlow: train on crops around sources."
)
@click.option(
    "--clip-percent",
    type=click.FloatRange(0, 10),
    nargs=2,
    metavar="GROUND HST",
    help="FluxFlow: tails to clip.  [default: 0.01 0.01]",
)
@click.option("--no-weight-map", is_flag=True, help="FluxFlow: leave sqrt(WHT) out of the loss.")
@click.option("--no-source-weight", is_flag=True, help="FluxFlow: leave the source mask out of the loss.")
@click.option("--bridge", is_flag=True, help="FluxFlow: start from the noisy, interpolated input.")
@click.option("--fit-sigma", is_flag=True, help="FluxFlow: fit the Gaussian of MC-FS to the data.")
@common.seed_option
@common.device_option
@common.threads_option
@click.option("--resume", is_flag=True, help="Continue the checkpoint, if it exists.")
@common.overwrite_option
def train(
    data: Path,
    output: Path,
    start: str | None,
    device: str,
    threads: int | None,
    resume: bool,
    overwrite: bool,
    **given: Any,
) -> None:
    """Train or fine-tune a model within a budget. Each recipe has its own defaults.

    \b
    Examples:
      astro-fluxflow train --data sky.npz -o run.pt --minutes 15
      astro-fluxflow train --data pairs.fits -o run.pt --from default --steps 500
    """
    if resume and overwrite:
        raise click.UsageError("give --resume or --overwrite, not both.")
    protect(output, [data, start and Path(start)])
    from ..runtime.threads import allocated_cpus
    from ..training import loop
    from ..training.settings import Settings

    model = None
    if start is not None:
        from ..runtime.model import load_model

        model = load_model(start, given["scale"], "cpu", 1)
        card = model.card
        own = {
            "recipe": card.recipe,
            "widths": tuple(card.widths),
            "bridge": card.parameters.get("bridge", False),
        }
        for name, value in {**own, "fit_sigma": False, "clip_percent": None}.items():
            if given[name] and given[name] != value:
                raise click.UsageError(
                    f"--from keeps the model's own settings; leave out --{name.replace('_', '-')}."
                )
        given |= {**own, "scale": card.scale, "start": (model.name, model.sha256)}
    given |= {"recipe": given["recipe"] or "default", "scale": given["scale"] or 2}
    settings = Settings.for_recipe(gpu=loop.choose_device(device).type == "cuda", **given)
    loop.train(
        data,
        output,
        settings,
        start=model,
        device=device,
        threads=threads or allocated_cpus(),
        resume=resume,
        overwrite=overwrite,
        progress=True,
    )
    log.info("finished %s", output)
