"""Tell files apart by their contents."""

import hashlib
import time
from functools import lru_cache
from pathlib import Path

# A file this young could change again within the resolution of its time stamp.
_SETTLED_SECONDS = 3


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
    return path.name, _sha256(path, state)


def digests(files: dict[str, tuple[str, str]]) -> set[str]:
    """Return the SHA-256s among the results of `identify`."""
    return {digest for _, digest in files.values()}
