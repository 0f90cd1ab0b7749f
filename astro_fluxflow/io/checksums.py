"""Tell files apart by their contents."""

import hashlib
import time
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

# A file this young could change again within the resolution of its time stamp.
_SETTLED_SECONDS = 3
# The size of each file that has been identified, by its SHA-256.
_sizes: dict[str, int] = {}


@lru_cache(maxsize=16)
def _sha256(path: Path, _state: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def identify(path: Path) -> tuple[str, str]:
    """Return a file's name and SHA-256, which is read only once while the file stays as it is."""
    stat = path.stat()
    now = time.time()
    changed = max(stat.st_mtime, stat.st_ctime)
    state = stat.st_dev, stat.st_ino, stat.st_size, changed if now - changed > _SETTLED_SECONDS else now
    digest = _sha256(path, state)
    _sizes[digest] = stat.st_size
    return path.name, digest


def is_among(path: Path, sha256s: Collection[str]) -> bool:
    """Say whether a file has one of some SHA-256s. It is not read if its size rules them all out."""
    size = path.stat().st_size
    return any(_sizes.get(digest, size) == size for digest in sha256s) and identify(path)[1] in sha256s


def digests(files: dict[str, tuple[str, str]]) -> set[str]:
    """Return the SHA-256s among the results of `identify`."""
    return {digest for _, digest in files.values()}
