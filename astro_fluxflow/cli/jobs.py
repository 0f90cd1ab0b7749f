"""Name the outputs of a command's inputs, and run each input on its own."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from ..errors import OutputError
from .common import log, reporting


def output_paths(inputs: Sequence[Path], output: Path | None, folder: Path | None, ending: str) -> list[Path]:
    """Return ``output``, or each input's name with a new ``ending`` in ``folder``, which is created."""
    if output and (folder or len(inputs) > 1):
        raise click.UsageError("-o names one output; use --output-dir alone for several.")
    stems = (
        re.sub(r"(\.(fits?|fts))?(\.(fz|gz|bz2|xz|zip))?$", "", path.name, flags=re.IGNORECASE)
        for path in inputs
    )
    outputs = [output or (folder or Path()) / f"{stem}{ending}" for stem in stems]
    if len(set(outputs)) < len(outputs):
        raise click.UsageError(
            "two inputs have the same name and would share an output; run them separately."
        )
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    return outputs


def protect(destination: Path, read: Iterable[object]) -> None:
    """Refuse a destination that is one of the paths among ``read``, or a map that one of them brings."""
    if not destination.exists():
        return
    from ..io.legacy import companion

    paths = [path for path in read if isinstance(path, Path) and path.exists()]
    if destination.name.lower().startswith("legacysurvey-"):
        maps = (companion(path, kind) for path in paths for kind in ("invvar", "maskbits", "psfsize"))
        paths += list(filter(None, maps))
    if any(map(destination.samefile, paths)):
        raise OutputError(f"{destination} is an input; choose another output name.")


def run_each(
    inputs: Sequence[Path],
    outputs: Sequence[Path],
    options: Iterable[object],
    work: Callable[[Path, Path], object],
) -> None:
    """Call ``work`` on each input and output. A failure is reported, and gives exit status 1 at the end."""
    failures: list[Exception] = []
    read = [*inputs, *options]
    for source, destination in zip(inputs, outputs, strict=True):
        if len(inputs) > 1:
            log.info("%s", source)
        with reporting(failures, source):
            protect(destination, read)
            work(source, destination)
    if failures:
        raise click.exceptions.Exit(1)
