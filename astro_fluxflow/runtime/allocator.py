"""Let a process of our own reuse the memory that it frees."""

import ctypes
import platform
import sys

# The parameters of glibc's ``mallopt``.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8
# The maps of a whole brick are larger. They differ slightly in size, and would leave holes in the heap.
_LARGEST_BYTES = 32 << 20


def _has_glibc() -> bool:
    # Elsewhere, `libc_ver` would search the whole of the interpreter's file, or fail to open it.
    return sys.platform == "linux" and platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> None:
    """Keep the arrays of tiles and strips in one heap that never shrinks. Call it before any thread starts.

    By default glibc hands each large array back to the system, which must clear new pages for the next.
    """
    if _has_glibc():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)
        mallopt(_MMAP_THRESHOLD, _LARGEST_BYTES)
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Hand the heap's free pages back to the system, before arrays are made that are too large for it."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)
