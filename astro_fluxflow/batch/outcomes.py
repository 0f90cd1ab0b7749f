"""What became of each input."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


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
        What was logged as a warning meanwhile.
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
