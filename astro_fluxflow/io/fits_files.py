"""Open FITS files and read their pixels, turning their faults into messages."""

import math
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any
from weakref import WeakKeyDictionary

import numpy as np
from astropy.io import fits
from astropy.utils.data import get_readable_fileobj
from astropy.utils.exceptions import AstropyWarning

from ..arrays.masks import opened
from ..arrays.out_of_core import ImageLike, View, scratch_folder, writing_scratch
from ..arrays.types import Array, Shape
from ..arrays.windows import Window, whole
from ..errors import FluxFlowError, InputError, NoDataError, UsageError
from ..warning_filters import ignoring, raising

_SUBTRACTIVE_DITHER_1 = 1

#: The longest side of an input, in its own pixels, and the most bands.
LONGEST_SIDE = 100_000
MOST_BANDS = 64
DAMAGED = "the file is truncated or damaged; download it again."
#: The bytes of a FITS block.
BLOCK = 2880
# The bytes that are decompressed at once.
_CHUNK = 1 << 22
_END = re.compile(rb"(.{80})*END[ \0]{77}", re.DOTALL)
# The HDUs of a file share its position, so each file has a lock.
_reading: WeakKeyDictionary[object, threading.Lock] = WeakKeyDictionary()
# The HCOMPRESS decoder keeps its state in global variables, and releases the GIL.
_HCOMPRESS = threading.Lock()


def zero_areas(zero: Array) -> Array:
    """Keep the pixels of a mask that form blocks or long lines, as noise does not."""
    return opened(zero, 1) | opened(zero, 5, [0]) | opened(zero, 5, [1])


def with_zeros(hdu: Any, index: Shape, window: Window, values: Array) -> Array:
    """Zero the areas of a window of plane ``index`` that lie within half a quantisation step of zero."""
    if not isinstance(hdu, fits.CompImageHDU) or hdu.quantize_method != _SUBTRACTIVE_DITHER_1:
        return values
    table = hdu.compressed_data
    if table is None or "ZSCALE" not in table.names:
        return values
    tile = np.array(hdu.tile_shape)
    steps = np.asarray(table["ZSCALE"], np.float32).reshape(-(-np.array(hdu.shape) // tile))
    rows, columns = (
        np.arange(span.start, span.stop) // side for span, side in zip(window, tile[-2:], strict=True)
    )
    limit = 0.501 * steps[tuple(np.array(index, int) // tile[:-2])][rows][:, columns]
    return np.where(zero_areas(abs(values) <= limit), 0, values)


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Start the message of any input error in the block with ``name``."""
    try:
        yield
    except UsageError:
        raise
    except InputError as error:
        raise (NoDataError if isinstance(error, NoDataError) else InputError)(f"{name}: {error}") from error


@contextmanager
def _decoding(message: str) -> Iterator[None]:
    try:
        yield
    except (FluxFlowError, MemoryError):
        raise
    except (AstropyWarning, EOFError) as error:
        raise InputError(DAMAGED) from error
    except Exception as error:  # Astropy and its decompressors raise many kinds.
        raise InputError(message) from error


def _hdu_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the bytes of a stream's HDUs, and none of the padding that may follow them."""
    while True:
        blocks = [stream.read(BLOCK)]
        if not blocks[0].strip(b"\0"):
            return
        while not _END.match(blocks[-1]):
            blocks.append(stream.read(BLOCK))
            if not blocks[-1].strip(b"\0"):
                raise ValueError("a header has no END card")
        yield b"".join(blocks)
        header = fits.Header.fromstring(b"".join(blocks))
        if header.get("XTENSION", "IMAGE") == "IMAGE":
            check_size((header.get("NAXIS2", 0), header.get("NAXIS1", 0)))
        for left in range(header.data_size_padded, 0, -_CHUNK):
            data = stream.read(min(left, _CHUNK))
            if not data:
                return
            yield data


def _unpacked(file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """Decompress a file once, since each window read from it would start again at its first byte."""
    stream = stack.enter_context(get_readable_fileobj(file, encoding="binary"))
    if stream is file:
        return file
    folder = scratch_folder()
    with writing_scratch(folder):
        copy = stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
    for block in _hdu_blocks(stream):
        with writing_scratch(folder):
            copy.write(block)
            copy.flush()
    copy.seek(0)
    return stack.enter_context(open(copy.fileno(), "rb", closefd=False))


@contextmanager
def open_fits(path: Path) -> Iterator[fits.HDUList]:
    """Open a FITS file whose headers all parse and whose data are all there."""
    with ExitStack() as stack:
        stack.enter_context(ignoring(AstropyWarning))
        stack.enter_context(raising("File may have been truncated|Error validating header"))
        try:
            file = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"{error.strerror}; check the path.") from error
        with _decoding("it is not a FITS file, or is damaged; download it again."):
            hdus = stack.enter_context(fits.open(_unpacked(file, stack), lazy_load_hdus=False, memmap=False))
            image_hdus(hdus)  # A compressed image's header is parsed on first use.
        yield hdus


def image_hdus(hdus: fits.HDUList) -> list[Any]:
    """List the HDUs that hold an image or a cube."""
    return [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) >= 2 and min(hdu.shape) > 0]


def _check_shape(shape: Shape) -> None:
    if len(shape) < 2 or not all(shape) or sum(length > 1 for length in shape[:-2]) > 1:
        raise InputError(f"an array of shape {shape} is not an image; give (y, x) or (band, y, x).")
    if math.prod(shape[:-2]) > MOST_BANDS:
        raise InputError(f"its shape {shape} has over {MOST_BANDS} bands; give (y, x) or (band, y, x).")


def check_size(shape: Shape) -> None:
    """Refuse an input beyond the limit."""
    if max(shape) > LONGEST_SIDE:
        raise InputError(
            f"it claims {shape[1]} by {shape[0]} pixels, and the limit is {LONGEST_SIDE} a side; "
            "download it again, or cut it into parts."
        )


def array_planes(array: Array) -> list[Array]:
    """List the bands of an image or a cube in memory."""
    if array.dtype.kind not in "fiub":
        raise InputError("it is not an image; give a FITS file, or an array of real numbers.")
    _check_shape(array.shape)
    return [array[index] for index in np.ndindex(array.shape[:-2])]


def _section(hdu: Any, index: Shape, window: Window) -> Array:
    """Read a window. Astropy reads parts of rows one at a time, which is slower than a few times as much."""
    rows, columns = window
    if isinstance(hdu, fits.CompImageHDU) or 4 * (columns.stop - columns.start) < hdu.shape[-1]:
        return hdu.section[*index, rows, columns]
    return hdu.section[*index, rows][:, columns]


def hdu_planes(hdu: Any, *, lazy: bool, name: str | None = None) -> list[ImageLike]:
    """List an HDU's bands. ``lazy`` ones are read on demand from its open file, ``name`` in errors."""
    _check_shape(hdu.shape)
    decoder = _HCOMPRESS if getattr(hdu, "compression_type", None) == "HCOMPRESS_1" else nullcontext()
    if not lazy:
        with _decoding(DAMAGED), decoder:
            planes = zip(np.ndindex(hdu.shape[:-2]), array_planes(hdu.data), strict=True)
            return [with_zeros(hdu, index, whole(plane.shape), plane) for index, plane in planes]

    lock = _reading.setdefault(hdu.fileinfo()["file"], threading.Lock())

    def read(index: Shape, window: Window) -> Array:
        with blaming(name) if name else nullcontext(), _decoding(DAMAGED), lock, decoder:
            return with_zeros(hdu, index, window, _section(hdu, index, window))

    indices = list(np.ndindex(hdu.shape[:-2]))
    rows, columns = hdu.shape[-2:]
    # The last pixel shows that a compressed image has all the tiles it claims.
    with _decoding(DAMAGED), decoder:
        dtype = hdu.section[*indices[-1], rows - 1 : rows, columns - 1 : columns].dtype.newbyteorder("=")
    return [View((rows, columns), dtype, partial(read, index)) for index in indices]
