"""Large images that are read and written a window at a time."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..errors import OutputError
from ..optics.arrays import Array, Image, Shape

Window = tuple[slice, slice]

_MOST_BYTES_IN_MEMORY = 64 << 20
_STRIP_PIXELS = 1 << 20


def strips(shape: Shape) -> Iterator[slice]:
    """Divide an image's rows into strips that are cheap to hold."""
    step = max(_STRIP_PIXELS // shape[1], 1)
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def overlap(window: Window, shape: Shape) -> tuple[Window, Window]:
    """Index the part of ``window`` inside ``shape``: first in the image, then in the window."""
    inner, outer = [], []
    for span, length in zip(window, shape, strict=True):
        start, stop = (min(max(end, 0), length) for end in (span.start, span.stop))
        inner.append(slice(start, stop))
        outer.append(slice(start - span.start, stop - span.start) if stop > start else slice(0, 0))
    return (inner[0], inner[1]), (outer[0], outer[1])


def _blank(window: Window, dtype: Array) -> Array:
    return np.zeros([span.stop - span.start for span in window], dtype)


def cut(array: Array, window: Window) -> Array:
    """Copy a window out of an array, with zeros where it reaches outside."""
    values, (inner, outer) = _blank(window, array.dtype), overlap(window, array.shape)
    values[outer] = array[inner]
    return values


def paste(array: Array, window: Window, values: Array) -> None:
    """Store the part of ``values`` that falls inside an array."""
    inner, outer = overlap(window, array.shape)
    array[inner] = values[outer]


class MemoryPlane:
    """A float32 image of zeros. Windows may reach outside it."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.array: Image = np.zeros(shape, np.float32)

    def read(self, window: Window) -> Image:
        """Return a copy of a window."""
        return cut(self.array, window)

    def write(self, window: Window, values: Image) -> None:
        """Fill a window."""
        paste(self.array, window, values)


class DiskPlane:
    """A `MemoryPlane` in a nameless file, which vanishes with the object or the process.

    Windows go through plain reads and writes, since mapped pages would count against the
    process's memory and a full disk would kill it with a signal.
    """

    def __init__(self, shape: Shape, folder: Path | None) -> None:
        self.shape, self._folder = shape, folder or tempfile.gettempdir()
        self._lock = threading.Lock()
        try:
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(4 * shape[0] * shape[1])
        except OSError as error:
            raise self._failure(error.strerror) from error

    def _failure(self, cause: str | None) -> OutputError:
        return OutputError(
            f"cannot write scratch data in {self._folder} ({cause}); check its space and permissions."
        )

    def _offsets(self, inner: Window) -> range:
        row, first = 4 * self.shape[1], 4 * inner[1].start
        return range(inner[0].start * row + first, inner[0].stop * row + first, row)

    @property
    def array(self) -> Image:
        """The whole image, mapped from the file."""
        return np.asarray(np.memmap(self._file, np.float32, "r+", shape=self.shape))

    def read(self, window: Window) -> Image:
        """Return a copy of a window."""
        values, (inner, outer) = _blank(window, np.float32), overlap(window, self.shape)
        with self._lock:
            for offset, row in zip(self._offsets(inner), values[outer], strict=True):
                self._file.seek(offset)
                self._file.readinto(row)
        return values

    def write(self, window: Window, values: Image) -> None:
        """Fill a window."""
        inner, outer = overlap(window, self.shape)
        rows = np.ascontiguousarray(values[outer], np.float32)
        try:
            with self._lock:
                for offset, row in zip(self._offsets(inner), rows, strict=True):
                    self._file.seek(offset)
                    if self._file.write(row) != row.nbytes:
                        raise OSError(0, "the disk is full")
        except OSError as error:
            raise self._failure(error.strerror) from error


Plane = MemoryPlane | DiskPlane


def new_plane(shape: Shape, folder: Path | None) -> Plane:
    """Return a plane in memory, or if it is large, in ``folder``."""
    return (
        MemoryPlane(shape) if 4 * shape[0] * shape[1] <= _MOST_BYTES_IN_MEMORY else DiskPlane(shape, folder)
    )
