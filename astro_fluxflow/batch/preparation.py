"""From the arguments of a batch to its jobs."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import UsageError
from .job import Job
from .names import output_paths
from .outcomes import Outcome

AnyPath = str | os.PathLike[str]

_FILE_OPTIONS = ("invvar", "plot", "positions", "psf", "reference", "regions", "segmentation", "wcs")


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that are not set, and make a `~pathlib.Path` of each file's name."""
    return {
        name: Path(value) if name in _FILE_OPTIONS and isinstance(value, str | os.PathLike) else value
        for name, value in options.items()
        if value is not None and value is not False
    }


def make_jobs(
    work: Callable[[Job], Iterator[Outcome]],
    sources: Sequence[Path],
    ending: str,
    options: dict[str, Any],
    *,
    output: AnyPath | None,
    output_dir: AnyPath | None,
    overwrite: bool,
    resume: bool,
    debug: bool,
    lists: Sequence[Path] = (),
) -> list[Job]:
    """Give each source a job, whose output has its name with a new ``ending``, and is none of ``lists``."""
    if overwrite and resume:
        raise UsageError("give --resume or --overwrite, not both.")
    name, folder = (None if each is None else Path(each) for each in (output, output_dir))
    outputs = output_paths(sources, name, folder, ending)
    keep = (*lists, *(path for path in sources if path.resolve().name.endswith(ending)))
    started = time.time()
    flags = {"overwrite": overwrite, "resume": resume, "debug": debug}
    return [
        Job(work=work, source=source, output=path, options=options, keep=keep, started=started, **flags)
        for source, path in zip(sources, outputs, strict=True)
    ]
