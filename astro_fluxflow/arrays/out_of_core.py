"""Images too large for memory, which are indexed by windows as arrays are."""

import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..errors import OutputError, setting
from .parallel import each_strip
from .types import Array, Shape
from .windows import Window, corner, cut, shape_of, shifted, strips, whole

# One band of a brick, 3600 pixels a side in float32, stays in memory.
_MOST_BYTES_IN_MEMORY = 64 << 20
# All the images of a run share this much, which holds the maps of one band of a brick.
_BUDGET_BYTES = 320 << 20
# In pixels: a tile spans only a few columns, and reads little beyond its sides.
_COLUMN = 256
# So many maps die together at the end of a band's corrections.
_MOST_SPARES = 3
_scratch: ContextVar[Path | None] = ContextVar("scratch", default=None)


class ImageLike(Protocol):
    """A 2-D image that is read a window at a time: an array, a `View`, or an image on disk."""

    @property
    def shape(self) -> Shape:
        """The numbers of rows and columns."""

    @property
    def dtype(self) -> Any:
        """The type of its pixels."""

    def __getitem__(self, index: slice | Window, /) -> Array: ...


class WritableImage(ImageLike, Protocol):
    """An `ImageLike` whose windows can be assigned to."""

    def __setitem__(self, index: slice | Window, values: Array, /) -> None: ...


class _Budget:
    """Counts the bytes of the arrays that it has admitted, for as long as they live."""

    def __init__(self) -> None:
        self.limit = _BUDGET_BYTES
        self._arrays: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def admits(self, array: Array) -> bool:
        with self._lock:
            has_room = array.nbytes + sum(each.nbytes for each in self._arrays.values()) <= self.limit
            if has_room:
                self._arrays[id(array)] = array
            return has_room


_budget: ContextVar[_Budget | None] = ContextVar("budget", default=None)


def memory_budget() -> AbstractContextManager[None]:
    """Bound the memory of all the images that the block makes, by putting the later ones on disk."""
    return setting(_budget, _Budget())


def lower_budget(limit: int) -> None:
    """Admit no more than so many bytes for the rest of the `memory_budget` block."""
    budget = _budget.get()
    if budget is not None:
        budget.limit = min(budget.limit, limit)


def scratch_in(folder: Path | None) -> AbstractContextManager[None]:
    """Put the large images that the block makes in ``folder``, if one is given."""
    return setting(_scratch, folder or _scratch.get())


def scratch_folder() -> Path:
    """Return the folder of large images."""
    return _scratch.get() or Path(tempfile.gettempdir())


@contextmanager
def writing_scratch(folder: Path) -> Iterator[None]:
    """Explain a failure to write a temporary file in ``folder``."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"cannot write scratch data in {folder} ({error.strerror}); check its space and permissions."
        ) from error


def _window(index: slice | Window, shape: Shape) -> Window:
    spans = index if isinstance(index, tuple) else (index, slice(None))
    rows, columns = (slice(*span.indices(length)[:2]) for span, length in zip(spans, shape, strict=True))
    return rows, columns


class View:
    """An image whose windows come from ``read`` when they are asked for."""

    def __init__(self, shape: Shape, dtype: Any, read: Callable[[Window], Array]) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._read = read

    def __getitem__(self, index: slice | Window) -> Array:
        return np.asarray(self._read(_window(index, self.shape)), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(loaded(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickled(self)


def mapped(image: ImageLike, dtype: Any, function: Callable[[Array], Array]) -> View:
    """Apply a function to each window of an image as it is read."""
    return View(image.shape, dtype, lambda window: function(image[window]))


class DiskImage:
    """An image of zeros in a nameless file, which vanishes with the object or the process.

    Windows go through plain reads and writes, since mapped pages would count against the
    process's memory and a full disk would kill it with a signal.
    """

    gives_copies = True

    def __init__(self, shape: Shape, dtype: Any) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._folder = scratch_folder()
        self._lock = threading.Lock()
        with writing_scratch(self._folder):
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(self.dtype.itemsize * shape[0] * shape[1])

    def _seek_rows(self, window: Window, values: Array) -> Iterator[Array]:
        row = self.dtype.itemsize * self.shape[1]
        first = self.dtype.itemsize * window[1].start
        if values.shape[1] == self.shape[1]:
            values = values.reshape(1, -1)
        for index, row_values in zip(range(window[0].start, window[0].stop), values, strict=False):
            self._file.seek(index * row + first)
            yield row_values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Map the whole image from the file."""
        return np.array(np.memmap(self._file, self.dtype, "r+", shape=self.shape), dtype, copy=copy)

    def __getitem__(self, index: slice | Window) -> Array:
        window = _window(index, self.shape)
        values = np.empty(shape_of(window), self.dtype)
        with self._lock:
            for row in self._seek_rows(window, values):
                self._file.readinto(row)
        return values

    def __setitem__(self, index: slice | Window, values: Array) -> None:
        rows = np.ascontiguousarray(values, self.dtype)
        with writing_scratch(self._folder), self._lock:
            for row in self._seek_rows(_window(index, self.shape), rows):
                if self._file.write(row) != row.nbytes:
                    raise OSError(0, "the disk is full")

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickled(self)


_spares: ContextVar[deque[DiskImage] | None] = ContextVar("spares", default=None)


def recycling_scratch() -> AbstractContextManager[None]:
    """Let each tiled image of the block take over the file of a dead one, which is far cheaper to write."""
    return setting(_spares, deque(maxlen=_MOST_SPARES))


def _give_back(image: DiskImage, to: Callable[[], deque[DiskImage] | None]) -> None:
    spares = to()
    if spares is not None:
        spares.append(image)


def _recycled(owner: object, shape: Shape, dtype: Any) -> DiskImage:
    """Return an image of any values, for as long as its ``owner`` lives."""
    spares = _spares.get()
    if spares is None:
        return DiskImage(shape, dtype)
    suitable = [each for each in spares.copy() if (each.shape, each.dtype) == (shape, dtype)]
    image = suitable[-1] if suitable else DiskImage(shape, dtype)
    if suitable:
        spares.remove(image)
    # An image that outlives the block must not keep the files of the dead.
    weakref.finalize(owner, _give_back, image, weakref.ref(spares))
    return image


class TiledDiskImage:
    """A `DiskImage` stored in columns, so that a tile takes a few reads and not one for each row.

    Rows of a column that hold only zeros take no space and no reading.
    """

    gives_copies = True

    def __init__(self, shape: Shape, dtype: Any, column: int = _COLUMN) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._width = column
        self._lock = threading.Lock()
        self._columns = _recycled(self, (-(-shape[1] // column) * shape[0], column), self.dtype)
        self._written = np.zeros(self._columns.shape[0], bool)

    def _overlaps(self, window: Window) -> Iterator[tuple[slice, slice, slice]]:
        """Yield each column's stored rows, and the span that it shares with a window, in each of them."""
        rows, columns = window
        for column in range(columns.start // self._width, -(-columns.stop // self._width)):
            top = column * self.shape[0]
            left = column * self._width
            first = max(columns.start, left)
            last = min(columns.stop, left + self._width)
            yield (
                slice(top + rows.start, top + rows.stop),
                slice(first - left, last - left),
                slice(first - columns.start, last - columns.start),
            )

    def _read(self, rows: slice) -> Array:
        written = self._written[rows]
        if written.all():
            return self._columns[rows]
        values = np.zeros((len(written), self._width), self.dtype)
        for first, last in (
            np.flatnonzero(np.diff(written, prepend=False, append=False)).reshape(-1, 2).tolist()
        ):
            values[first:last] = self._columns[rows.start + first : rows.start + last]
        return values

    def __getitem__(self, index: slice | Window) -> Array:
        window = _window(index, self.shape)
        overlaps = list(self._overlaps(window))
        if len(overlaps) == 1:
            rows, inner, _ = overlaps[0]
            return np.ascontiguousarray(self._read(rows)[:, inner])
        values = np.empty(shape_of(window), self.dtype)
        for rows, inner, outer in overlaps:
            values[:, outer] = self._read(rows)[:, inner]
        return values

    def __setitem__(self, index: slice | Window, values: Array) -> None:
        with self._lock:
            for rows, inner, outer in self._overlaps(_window(index, self.shape)):
                column = values[:, outer]
                if not (self._written[rows].any() or column[:1].any() or column.any()):
                    continue
                if column.shape[1] < self._width:
                    column = self._read(rows)
                    column[:, inner] = values[:, outer]
                self._columns[rows] = column
                self._written[rows] = True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(loaded(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickled(self)


def disk_bytes(sizes: Sequence[int]) -> int:
    """Estimate the scratch space that images of so many bytes each take, within one `memory_budget`."""
    small = sum(size for size in sizes if size <= _MOST_BYTES_IN_MEMORY)
    return sum(sizes) - min(small, _BUDGET_BYTES)


def _stays_in_memory(array: Array) -> bool:
    budget = _budget.get()
    return array.nbytes <= _MOST_BYTES_IN_MEMORY and (budget is None or budget.admits(array))


def allocate_image(
    shape: Shape, dtype: Any = np.float32, *, tiled: bool = False, column: int = _COLUMN
) -> WritableImage:
    """Return an array of zeros, or without room, one on disk that suits strips or is read ``tiled``."""
    if np.dtype(dtype).itemsize * shape[0] * shape[1] <= _MOST_BYTES_IN_MEMORY:
        array = np.zeros(shape, dtype)
        if _stays_in_memory(array):
            return array
    return TiledDiskImage(shape, dtype, column) if tiled else DiskImage(shape, dtype)


def kept(array: Array) -> WritableImage:
    """Return an array itself, or if there is no room, a copy on disk that is read tiled."""
    if _stays_in_memory(array):
        return array
    image = TiledDiskImage(array.shape, array.dtype)
    copy_into(image, array)
    return image


def _filled_strips(image: ImageLike) -> Iterator[tuple[slice, Array]]:
    """Yield the rows and values of each strip that is not all zero, since the others need take no space."""
    for rows in strips(image.shape):
        values = image[rows]
        if values.any():
            yield rows, values


def _pickled(image: ImageLike) -> tuple[Any, ...]:
    """Tell `pickle` and `copy` to make a new image, and to assign these strips to it."""
    return allocate_image, (image.shape, image.dtype), None, None, _filled_strips(image)


def copy_into(image: WritableImage, view: ImageLike) -> None:
    """Compute a view into an image of zeros."""

    def copy(rows: slice) -> None:
        values = view[rows]
        if values[:1].any() or values.any():
            image[rows] = values

    each_strip(copy, view.shape)


def stored(view: ImageLike) -> WritableImage:
    """Compute a view once, into a new image."""
    image = allocate_image(view.shape, view.dtype.newbyteorder("="))
    copy_into(image, view)
    return image


def loaded(image: ImageLike, window: Window | None = None) -> Array:
    """Return a window inside an image, or all of it, as an array, with no temporary as large."""
    window = window or whole(image.shape)
    if isinstance(image, np.ndarray):
        return image[window]
    values = np.empty(shape_of(window), image.dtype)
    for rows in strips(values.shape):
        values[rows] = image[shifted((rows, slice(0, values.shape[1])), corner(window))]
    return values


def cutout_view(image: ImageLike, window: Window) -> View:
    """View a window, which is zero where it reaches outside, of an image."""
    return View(shape_of(window), image.dtype, lambda inner: cut(image, shifted(inner, corner(window))))


class StackedImage:
    """One of ``count`` equal images that lie one above the other in a ``stack``, to read and to write."""

    def __init__(self, stack: ImageLike, index: int, count: int) -> None:
        self.shape = stack.shape[0] // count, stack.shape[1]
        self.dtype = stack.dtype
        self._stack: Any = stack  # It need be writable only if this is written to.
        self._corner = index * self.shape[0], 0

    def __getitem__(self, index: slice | Window) -> Array:
        return self._stack[shifted(_window(index, self.shape), self._corner)]

    def __setitem__(self, index: slice | Window, values: Array) -> None:
        self._stack[shifted(_window(index, self.shape), self._corner)] = values


def stack_view(images: Sequence[ImageLike]) -> View:
    """View equal images one above the other, in float32."""
    height, width = images[0].shape

    def read(window: Window) -> Array:
        rows, columns = window
        pieces = [
            image[max(rows.start - top, 0) : min(rows.stop - top, height), columns]
            for top, image in zip(range(0, len(images) * height, height), images, strict=True)
            if top < rows.stop and rows.start < top + height
        ]
        if not pieces:
            return np.empty(shape_of(window))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    return View((len(images) * height, width), np.float32, read)


def resized(labels: ImageLike, shape: Shape, dtype: Any) -> View:
    """Resample labels or flags onto ``shape`` pixels over the same area."""
    if labels.shape == shape:
        return View(shape, dtype, labels.__getitem__)

    def read(window: Window) -> Array:
        rows, columns = (
            ((np.arange(span.start, span.stop) + 0.5) * old / new).astype(int)
            for span, old, new in zip(window, labels.shape, shape, strict=True)
        )
        cutout = labels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return cutout.take(columns - columns[0], 1).take(rows - rows[0], 0)

    return View(shape, dtype, read)
