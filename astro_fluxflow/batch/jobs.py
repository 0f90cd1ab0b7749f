"""One input's work, which may run in another process or on another machine, and its outcome."""

import json
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ..errors import OutputExistsError, UsageError, argument, command_line, explain, on_command_line
from ..io.atomic import all_or_none, check_destination, protect
from .paths import output_paths
from .resume import Fingerprint, is_whole

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

#: Writes an output with a fingerprint, replacing a file or not, and returns a description and details.
Make = Callable[[dict[str, str], bool], tuple[str, dict[str, Any]]]

AnyPath = str | os.PathLike[str]

_FILE_OPTIONS = ("invvar", "plot", "positions", "psf", "reference", "regions", "segmentation", "wcs")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The fate of one output of a batch.

    Attributes
    ----------
    input, output
        The two files. A target that lies on no input has neither.
    status
        ``done``, ``skipped`` if a matching output was already there, or ``failed``.
    message
        What was written, or the cause of the failure and its remedy.
    target
        The row of the target, from 1, if there is a table of them.
    seconds
        The time that it took.
    warnings
        The text of each `FluxFlowWarning` that came up meanwhile.
    details
        For an image the ``device`` and figures of the ``bands``, and for a table its ``rows``, the
        count of each of its ``flags``, and the sizes of any ``residuals``.
    """

    input: Path | None
    output: Path | None
    status: Literal["done", "skipped", "failed"]
    message: str
    target: int | None = None
    seconds: float = 0.0
    warnings: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)

    def report(self) -> None:
        """Log the message."""
        for line in [self.message] if self.status == "failed" else self.message.splitlines():
            log.log(logging.ERROR if self.status == "failed" else logging.INFO, "%s", line)


def counts(outcomes: Sequence[Outcome]) -> dict[str, int]:
    """Count the outcomes of each status."""
    return {"done": 0, "skipped": 0, "failed": 0, **Counter(each.status for each in outcomes)}


def to_json(outcomes: Sequence[Outcome]) -> str:
    """Return the summary of a batch."""
    summary = {"format_version": FORMAT_VERSION, **counts(outcomes), "outcomes": list(map(asdict, outcomes))}
    return json.dumps(summary, indent=1, default=str, allow_nan=False)


@dataclass(frozen=True, kw_only=True)
class Job:
    """Calls ``work`` on ``source``, with ``options``. ``joined`` are the files of its other bands.

    ``keep`` is the batch's lists, and its inputs that an output could be named like. ``started`` is when the
    batch began. ``is_command`` tells another process how to word its messages.
    """

    work: Callable[["Job"], Iterator[Outcome]]
    source: Path
    output: Path
    options: dict[str, Any]
    keep: tuple[Path, ...]
    overwrite: bool
    resume: bool
    debug: bool
    started: float
    joined: tuple[Path, ...] = ()
    is_command: bool = field(default_factory=on_command_line)

    @property
    def image(self) -> Path | list[Path]:
        """What `read_coadd` is to read."""
        return [self.source, *self.joined] if self.joined else self.source

    def failure(self, message: str) -> Outcome:
        """Say that the whole job failed."""
        return Outcome(input=self.source, output=self.output, status="failed", message=message)

    def _explained(self, error: Exception) -> Outcome:
        if self.debug or isinstance(error, UsageError):
            raise error
        return self.failure(explain(error, self.source))

    def _produce(self, outputs: Sequence[Path], settings: Mapping[str, Any], make: Make) -> Outcome:
        main, *extras = outputs
        overwrite = self.overwrite
        for path in outputs:
            protect(path, [self.source, *self.joined, *self.keep, *settings.values()])
        ours = Fingerprint.of([self.source, *self.joined], settings, extras)
        theirs = None
        done = Outcome(input=self.source, output=main, status="done", message=f"wrote {main}")
        # A worker may die between writing an output and saying so, and its job is then run again.
        if not overwrite and main.is_file() and (self.resume or main.stat().st_mtime > self.started):
            theirs = Fingerprint.stored_in(main)
            same = theirs.made == ours.made
            if same and is_whole(main) and all(theirs.wrote(path) and path.exists() for path in extras):
                return replace(done, status="skipped", message=f"kept {main}") if self.resume else done
            overwrite = same or (self.resume and theirs.subject == ours.subject)
            if self.resume and not overwrite:
                raise OutputExistsError(
                    f"{main} is of another input, band, cutout or list of positions, or is damaged; "
                    f"choose another name or folder, or pass {argument('overwrite', True)}."
                )
        check_destination(main, overwrite=overwrite)
        for path in extras:
            check_destination(path, overwrite=overwrite and (theirs is None or theirs.wrote(path)))
        with all_or_none():
            description, details = make(ours.cards(), overwrite)
        names = " and ".join(map(str, outputs))
        return replace(
            done,
            message=f"{'wrote' if theirs is None else 'replaced'} {names}: {description}",
            details=details,
        )

    def produce(
        self,
        outputs: Sequence[Path],
        settings: Mapping[str, Any],
        make: Make,
        expected: tuple[type[Exception], ...] = (),
    ) -> Outcome:
        """Make ``outputs``, unless they are already there from this input and these ``settings``.

        Any error but an ``expected`` one becomes the outcome.
        """
        try:
            return self._produce(outputs, settings, make)
        except Exception as error:
            if isinstance(error, expected):
                raise
            return replace(self._explained(error), output=outputs[0])

    def _outcomes(self) -> Iterator[Outcome]:
        try:
            yield from self.work(self)
        except Exception as error:
            yield self._explained(error)

    def run(self, threads: int | None, *, silent: bool = False) -> Iterator[Outcome]:
        """Do the work. An error becomes an outcome, which also holds the cautions, ``silent`` or not."""
        from ..cautions import collecting_cautions, silencing_cautions

        outcomes = replace(self, options={**self.options, "threads": threads})._outcomes()
        while True:
            start = time.monotonic()
            with command_line(self.is_command), silencing_cautions(silent), collecting_cautions() as cautions:
                outcome = next(outcomes, None)
            if outcome is None:
                return
            seconds = outcome.seconds or time.monotonic() - start
            yield replace(outcome, seconds=round(seconds, 3), warnings=tuple(cautions))


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that are not set, and make a `~pathlib.Path` of each file's name."""
    return {
        name: Path(value) if name in _FILE_OPTIONS and isinstance(value, str | os.PathLike) else value
        for name, value in options.items()
        if value is not None and value is not False
    }


def check_replacing(*, overwrite: bool, resume: bool) -> None:
    """Refuse two rules for existing outputs."""
    if overwrite and resume:
        raise UsageError(f"give {argument('resume')} or {argument('overwrite')}, not both.")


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
    cubes: Mapping[Path, Sequence[Path]] | None = None,
) -> list[Job]:
    """Give each source a job, whose output has its name with a new ``ending``, and is none of ``lists``.

    A source may be only the name of one of ``cubes``, which gives its files.
    """
    check_replacing(overwrite=overwrite, resume=resume)
    name, folder = (None if each is None else Path(each) for each in (output, output_dir))
    outputs = output_paths(sources, name, folder, ending)
    files = [(cubes or {}).get(source, [source]) for source in sources]
    keep = (*lists, *(path for paths in files for path in paths if path.resolve().name.endswith(ending)))
    job = partial(Job, work=work, options=options, keep=keep, overwrite=overwrite, resume=resume, debug=debug)
    started = time.time()
    return [
        job(source=first, joined=tuple(others), output=path, started=started)
        for (first, *others), path in zip(files, outputs, strict=True)
    ]
