"""Refuse to download over a file that is already there."""

from pathlib import Path

from ..errors import OutputExistsError, argument


def is_resumed(path: Path, *, overwrite: bool, resume: bool) -> bool:
    """Say whether a file is there and may be kept, if it proves to be the one that is wanted."""
    if overwrite or not path.is_file():
        return False
    if not resume:
        raise OutputExistsError(
            f"{path} already exists; pass {argument('resume', True)} to keep it, "
            f"or {argument('overwrite', True)}."
        )
    return True


def of_another(path: Path, what: str) -> OutputExistsError:
    """Say that a file is not the one that is wanted."""
    return OutputExistsError(
        f"{path} is of another {what}, or is damaged; write elsewhere, or pass {argument('overwrite', True)}."
    )
