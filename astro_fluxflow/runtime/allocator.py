"""Let a process of our own reuse the memory that it frees."""

import ctypes
import platform

# The parameters of glibc's ``mallopt``.
_TRIM_THRESHOLD = -1
_MMAP_MAX = -4
_ARENA_MAX = -8


def keep_freed_memory() -> None:
    """Keep all arrays in one heap that never shrinks. Call it before any thread starts.

    By default glibc hands each large array back to the system, which must clear new pages for the next.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)
