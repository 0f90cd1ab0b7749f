"""Name the outputs, so that no two collide."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import UsageError
from ..io.naming import FITS_ENDING

_LONGEST_LABEL = 60


def _folded(name: str) -> str:
    """Spell a name as the file systems of macOS and Windows compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def output_paths(inputs: Sequence[Path], output: Path | None, folder: Path | None, ending: str) -> list[Path]:
    """Return ``output``, or each input's name with a new ``ending`` in ``folder``, which is created."""
    if output and (folder or len(inputs) > 1):
        raise UsageError("-o names one output; use --output-dir alone for several.")
    outputs = [output or (folder or Path()) / (FITS_ENDING.sub("", path.name, 1) + ending) for path in inputs]
    owners: dict[str, Path] = {}
    for source, path in zip(inputs, outputs, strict=True):
        if (other := owners.setdefault(_folded(path.name), source)) is not source:
            raise UsageError(
                f"{other} and {source} would share the output {path}; give each its own --output-dir."
            )
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    return outputs


def target_labels(names: Iterable[str]) -> list[str]:
    """Make a distinct part of a file name for each target. None has the underscore that joins it on."""
    names = (re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)) for name in names)
    labels = [re.sub(r"[^A-Za-z0-9+.-]+", "-", name).strip("-")[:_LONGEST_LABEL] for name in names]
    if all(labels) and len(set(map(_folded, labels))) == len(labels):
        return labels
    digits = len(str(len(labels)))
    return [f"{row:0{digits}}-{label}".rstrip("-") for row, label in enumerate(labels, 1)]
