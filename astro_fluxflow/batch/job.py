"""One input's work, which may run in another process or on another machine."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import OutputExistsError, UsageError, explain
from ..io.atomic import all_or_none, check_destination, protect
from .outcomes import Outcome
from .stamps import Stamp, is_whole

#: Writes an output with a stamp's cards, replacing a file or not, and returns a description and details.
Make = Callable[[dict[str, str], bool], tuple[str, dict[str, Any]]]


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread and record.levelno == logging.WARNING:
            self.lines.append(record.getMessage())


@dataclass(frozen=True, kw_only=True)
class Job:
    """Calls ``work`` on ``source``, with ``options``.

    ``keep`` is the batch's lists, and its inputs that an output could be named like. ``started`` is when the
    batch began.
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
            protect(path, [self.source, *self.keep, *settings.values()])
        ours = Stamp.of(self.source, settings, extras)
        theirs = None
        done = Outcome(input=self.source, output=main, status="done", message=f"wrote {main}")
        # A worker may die between writing an output and saying so, and its job is then run again.
        if not overwrite and main.is_file() and (self.resume or main.stat().st_mtime > self.started):
            theirs = Stamp.stored_in(main)
            same = theirs.made == ours.made
            if same and is_whole(main) and all(theirs.wrote(path) and path.exists() for path in extras):
                return replace(done, status="skipped", message=f"kept {main}") if self.resume else done
            overwrite = same or (self.resume and theirs.subject == ours.subject)
            if self.resume and not overwrite:
                raise OutputExistsError(
                    f"{main} is of another input, band, part or list of positions, or is damaged; "
                    "choose another name or folder, or pass --overwrite."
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

    def run(self, threads: int | None) -> Iterator[Outcome]:
        """Do the work. An error becomes an outcome."""
        logger, caught, clock = logging.getLogger("astro_fluxflow"), _Warnings(), time.monotonic()
        logger.addHandler(caught)
        try:
            for outcome in replace(self, options={**self.options, "threads": threads})._outcomes():
                yield replace(
                    outcome, seconds=round(time.monotonic() - clock, 3), warnings=tuple(caught.lines)
                )
                caught.lines, clock = [], time.monotonic()
        finally:
            logger.removeHandler(caught)
