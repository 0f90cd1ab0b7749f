"""The options and the last report of the commands that take many inputs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..errors import OutputExistsError
from . import common
from .common import PATH, log

_MOST_REPEATED = 10

options = common.stacked(
    click.option("--output-dir", type=PATH, help="Folder for outputs with default names."),
    common.overwrite_option,
    click.option("--resume", is_flag=True, help="Skip outputs whose input, model and settings match."),
    click.option("--summary", type=PATH, metavar="FILE.json", help="Write each input's outcome."),
    click.option("--scheduler", "client", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
    common.threads_option,
)


def _check_summary(path: Path, *, replacing: bool) -> None:
    from ..io.atomic import check_destination

    if path.suffix.lower() != ".json":
        raise click.UsageError("end the name of --summary in .json.")
    try:
        check_destination(path, overwrite=replacing)
    except OutputExistsError as error:
        raise OutputExistsError(
            f"{path} already exists; choose another name, or pass --resume or --overwrite."
        ) from error


def run(batch: Callable[..., Any], inputs: tuple[Path, ...], summary: Path | None, **settings: Any) -> Any:
    """Run a batch, say what became of it, and exit with 1 if any of it failed."""
    from ..batch.outcomes import counts, to_json
    from ..io.atomic import atomic_path

    if summary:
        if summary.parent == settings["output_dir"]:
            summary.parent.mkdir(parents=True, exist_ok=True)
        _check_summary(summary, replacing=settings["overwrite"] or settings["resume"])
    outcomes = batch(inputs, debug=click.get_current_context().params["debug"], **settings)
    failures = [each for each in outcomes if each.status == "failed"]
    if len(outcomes) > 1:
        log.info("%s", ", ".join(f"{count} {status}" for status, count in counts(outcomes).items()))
        for each in failures[:_MOST_REPEATED]:
            log.info("  failed: %s", each.input or f"target {each.target}")
    if summary:
        with atomic_path(summary, overwrite=True) as partial:
            partial.write_text(to_json(outcomes) + "\n")
    elif len(outcomes) > 1 and not sys.stdout.isatty():
        click.echo(to_json(outcomes))
    if failures:
        raise click.exceptions.Exit(1)
    return outcomes
