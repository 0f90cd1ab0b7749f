"""The options and the last report of the commands that take many inputs."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..io.atomic import atomic_path, check_destination, protect
from . import common
from .common import PATH, log

_MOST_REPEATED = 10
#: The name of ``--summary`` that prints it.
STANDARD_OUTPUT = Path("-")

output_options = common.stacked(
    click.option("--output-dir", type=PATH, help="Folder for outputs with default names."),
    common.overwrite_option,
    click.option("--resume", is_flag=True, help="Skip outputs that are whole and up to date."),
    click.option(
        "--summary", type=PATH, metavar="FILE.json", help="Write each input's outcome; - prints it."
    ),
)
options = common.stacked(
    output_options,
    click.option("--scheduler", "client", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
    common.threads_option,
)


def _is_summary(path: Path) -> bool:
    try:
        return "outcomes" in json.loads(path.read_bytes())
    except (OSError, TypeError, ValueError):
        return False


def _check_summary(path: Path, inputs: tuple[Path, ...], settings: dict[str, Any]) -> None:
    from ..batch.paths import list_files

    if path.suffix.lower() != ".json":
        raise click.UsageError("end the name of --summary in .json.")
    if settings["output"] and path.resolve() == settings["output"].resolve():
        raise click.UsageError("two outputs have the same name.")
    protect(path, [*inputs, *list_files(inputs), *settings.values()])
    if settings["output_dir"] and path.parent.resolve() == settings["output_dir"].resolve():
        path.parent.mkdir(parents=True, exist_ok=True)
    check_destination(path, overwrite=settings["overwrite"] or (settings["resume"] and _is_summary(path)))


def run(batch: Callable[..., Any], inputs: tuple[Path, ...], summary: Path | None, **settings: Any) -> Any:
    """Run a batch, say what became of it, and exit with 1 if any of it failed."""
    from ..batch.jobs import counts, to_json

    if summary and summary != STANDARD_OUTPUT:
        _check_summary(summary, inputs, settings)
    outcomes = batch(inputs, debug=click.get_current_context().params["debug"], **settings)
    failures = [each for each in outcomes if each.status == "failed"]
    if len(outcomes) > 1:
        log.info("%s", ", ".join(f"{count} {status}" for status, count in counts(outcomes).items()))
        for each in failures[:_MOST_REPEATED]:
            log.info("  failed: %s", each.input or f"target {each.target}")
    if summary == STANDARD_OUTPUT:
        click.echo(to_json(outcomes))
    elif summary:
        with atomic_path(summary, overwrite=True) as partial:
            partial.write_text(to_json(outcomes) + "\n")
    if failures:
        raise click.exceptions.Exit(1)
    return outcomes
