"""Write a file completely or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import FluxFlowError, OutputError, OutputExistsError


def check_destination(path: Path, *, overwrite: bool) -> None:
    """Refuse a destination that cannot, or must not, be written."""
    if path.is_dir():
        raise OutputError(f"{path} is a folder; give a file name.")
    if os.path.lexists(path) and not overwrite:
        raise OutputExistsError(f"{path} already exists; choose another name or pass --overwrite.")
    if not path.parent.is_dir():
        raise OutputError(f"the folder {path.parent} does not exist; create it first.")


@contextmanager
def atomic_path(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an unused path beside ``path``, and move it into place if the block succeeds."""
    check_destination(path, overwrite=overwrite)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        # Another job may have taken the name meanwhile.
        check_destination(path, overwrite=overwrite)
        partial.replace(path)
    except FluxFlowError:
        raise
    except OSError as error:
        cause = error.strerror or error
        raise OutputError(
            f"cannot write {path} ({cause}); check the folder's space and permissions."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
