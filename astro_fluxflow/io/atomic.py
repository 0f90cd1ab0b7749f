"""Write a file completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ..errors import FluxFlowError, OutputError, OutputExistsError, argument
from .checksums import is_among
from .legacy_surveys.filenames import BRICK_PREFIX, companions

_DESCRIPTORS = Path("/proc/self/fd")
# A smaller file stays in the cache, for the next command to read.
_CACHED_BYTES = 64 << 20


def check_destination(path: Path, *, overwrite: bool, inputs: Collection[str] = ()) -> None:
    """Refuse a destination that cannot, or must not, be written. ``inputs`` are SHA-256s of files to keep."""
    if path.exists() and not path.is_file():
        raise OutputError(f"{path} is {'a folder' if path.is_dir() else 'not a file'}; give a file name.")
    if os.path.lexists(path) and not overwrite:
        raise OutputExistsError(
            f"{path} already exists; choose another name or pass {argument('overwrite', True)}."
        )
    if path.exists() and is_among(path, inputs):
        raise OutputError(f"{path} is an input; choose another output name.")
    if not path.parent.is_dir():
        raise OutputError(f"the folder {path.parent} does not exist; create it first.")
    if not os.access(path.parent, os.W_OK):
        raise OutputError(f"the folder {path.parent.absolute()} is read-only; write to another.")


def protect(destination: Path, read: Iterable[object]) -> None:
    """Refuse a destination that is one of the paths among ``read``, or a map that one of them brings."""
    if not destination.exists():
        return
    paths = [path for path in read if isinstance(path, Path) and path.exists()]
    if destination.name.lower().startswith(BRICK_PREFIX):
        paths += [each for path in paths for each in companions(path)]
    if any(map(destination.samefile, paths)):
        raise OutputError(f"{destination} is an input; choose another output name.")


def check_space(folder: Path, size: int) -> None:
    """Refuse to start what needs ``size`` bytes in a folder that lacks them."""
    if not size:
        return
    free = shutil.disk_usage(folder).free
    if free < size:
        raise OutputError(
            f"{size / 1e9:.3g} GB of disk space are needed in {folder.absolute()}, which has "
            f"{free / 1e9:.3g} GB; free some, or use another folder."
        )


def write_behind(file: IO[bytes]) -> None:
    """Start to send a large file to disk, and let what has arrived there leave the system's cache.

    The last sync then has little to wait for, and the same memory serves the whole file.
    """
    if hasattr(os, "posix_fadvise") and file.tell() > _CACHED_BYTES:
        os.posix_fadvise(file.fileno(), _CACHED_BYTES, 0, os.POSIX_FADV_DONTNEED)


def _open_nameless(folder: Path, stack: ExitStack) -> int | None:
    """Open a file that not even a killed process leaves behind, where the file system has them."""
    if not hasattr(os, "O_TMPFILE") or not _DESCRIPTORS.is_dir():
        return None
    try:
        descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    except OSError:
        return None
    stack.callback(os.close, descriptor)
    return descriptor


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except FluxFlowError:
        raise
    except OSError as error:
        cause = error.strerror or "the disk is full, or the file too large"
        raise OutputError(
            f"cannot write {path} ({cause}); check the folder's space and permissions."
        ) from error


@dataclass
class _Pending:
    """How to put each finished file in place, and how to remove what is left."""

    cleanup: ExitStack
    renames: list[Callable[[], None]] = field(default_factory=list)


_pending: ContextVar[_Pending | None] = ContextVar("pending", default=None)


@contextmanager
def all_or_none() -> Iterator[_Pending]:
    """Hold back the files that the block writes with `atomic_path`, until the outermost block succeeds."""
    outer = _pending.get()
    if outer is not None:
        yield outer
        return
    with ExitStack() as cleanup:
        pending = _Pending(cleanup)
        cleanup.callback(_pending.reset, _pending.set(pending))
        yield pending
        for rename in pending.renames:
            rename()


@contextmanager
def atomic_path(path: Path, *, overwrite: bool, inputs: Collection[str] = ()) -> Iterator[Path]:
    """Yield a path that is unused or empty, and make it ``path`` if the block succeeds."""
    check_destination(path, overwrite=overwrite, inputs=inputs)
    hidden = path.with_name(f".{secrets.token_hex(6)}.partial")

    def rename() -> None:
        # Another job may have taken the name meanwhile.
        check_destination(path, overwrite=overwrite)
        with _writing(path):
            if descriptor is not None:
                # Only with a descriptor does Python follow the link, which the absolute path then ignores.
                os.link(partial, hidden, src_dir_fd=descriptor)
            hidden.replace(path)

    with _writing(path), all_or_none() as pending:
        pending.cleanup.callback(hidden.unlink, missing_ok=True)
        descriptor = _open_nameless(path.parent, pending.cleanup)
        partial = hidden if descriptor is None else _DESCRIPTORS / str(descriptor)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        pending.renames.append(rename)
