"""Write a tile-compressed image a strip at a time, which Astropy cannot, with steps of our own choice.

A sharpened image is so smooth that the usual measure of its noise would ask for needlessly fine steps.
Values are rounded to multiples of a step without dithering, so a zero stays zero.
"""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from astropy.io import fits

from ...arrays.out_of_core import ImageLike
from ...arrays.types import Array, Image, Shape
from ...arrays.windows import Window
from ..fits_files import BLOCK
from .precision import levels

#: The step between a tile's stored values, or a function of the tile that gives it.
Step = float | Callable[[Image], float]

# Small enough that a source's window takes few pixels beyond its own.
_TILE = (64, 512)
# Each call of the compressor takes some milliseconds, whatever its size.
_STRIP_PIXELS = 1 << 21
# The integer that stands for NaN, as in CFITSIO, and the largest of the others.
_BLANK = -2147483647
_LARGEST = 1 << 30


def relative_step(fraction: float, tile: Image) -> float:
    """Return a step that is no more than a ``fraction`` of any positive value of a tile."""
    return fraction * float(tile.min(where=tile > 0, initial=np.finfo(np.float32).max))


def _tiles(shape: Shape, tile: Shape) -> Iterator[Window]:
    for top in range(0, shape[0], tile[0]):
        for left in range(0, shape[1], tile[1]):
            yield slice(top, top + tile[0]), slice(left, left + tile[1])


def _quantised(strip: Image, tile: Shape, step: Step) -> tuple[Array, list[float]]:
    """Return a strip as integers, and the step of each of its tiles."""
    integers = np.empty(strip.shape, np.int32)
    steps = []
    for window in _tiles(strip.shape, tile):
        values = strip[window]
        peak = float(np.fmax.reduce(abs(values), axis=None, initial=0))
        steps.append(max(step(values) if callable(step) else step, peak / _LARGEST))
        counts = levels(values, steps[-1]).astype(float)
        counts[np.isnan(values)] = _BLANK
        integers[window] = counts
    return integers, steps


def _rice_coded(integers: Array, tile: Shape) -> list[bytes]:
    """Compress each tile of a strip."""
    buffer = io.BytesIO()
    fits.CompImageHDU(integers, compression_type="RICE_1", tile_shape=tile).writeto(buffer)
    buffer.seek(0)
    with fits.open(buffer, disable_image_compression=True) as hdus:
        return [each.tobytes() for each in hdus[1].data["COMPRESSED_DATA"]]


def _coded_tiles(image: ImageLike, tile: Shape, step: Step | None) -> Iterator[tuple[bytes, float]]:
    height = tile[0] * max(_STRIP_PIXELS // (tile[0] * image.shape[1]), 1)
    for top in range(0, image.shape[0], height):
        strip = image[top : min(top + height, image.shape[0])]
        if step is None:
            yield from ((coded, 1.0) for coded in _rice_coded(strip, tile))
        else:
            integers, steps = _quantised(strip, tile, step)
            yield from zip(_rice_coded(integers, tile), steps, strict=True)


def _table_header(name: str, shape: Shape, tile: Shape, dtype: np.dtype) -> fits.Header:
    """Describe a table with a row for each tile, whose heap is still empty."""
    is_float = dtype.kind == "f"
    columns = [fits.Column("COMPRESSED_DATA", "1QB")]
    if is_float:
        columns += [fits.Column("ZSCALE", "1D"), fits.Column("ZZERO", "1D")]
    header = fits.BinTableHDU.from_columns(columns).header
    header["NAXIS2"] = math.prod(shape[:-2]) * len(list(_tiles(shape[-2:], tile)))
    header["ZIMAGE"] = True
    header.update({"ZTENSION": "IMAGE"} if name else {"ZSIMPLE": True})
    header["ZBITPIX"] = -32 if is_float else 8 * dtype.itemsize
    header["ZNAXIS"] = len(shape)
    header.extend((f"ZNAXIS{axis}", length) for axis, length in enumerate(shape[::-1], 1))
    header.update({"ZPCOUNT": 0, "ZGCOUNT": 1} if name else {"ZEXTEND": True})
    header.extend((f"ZTILE{axis}", length) for axis, length in enumerate((*tile[::-1], 1)[: len(shape)], 1))
    header.update(ZCMPTYPE="RICE_1", ZNAME1="BLOCKSIZE", ZVAL1=32, ZNAME2="BYTEPIX", ZVAL2=dtype.itemsize)
    if is_float:
        header.update(ZQUANTIZ="NO_DITHER", ZBLANK=_BLANK)
    # CFITSIO unpacks the cards in their order, so this must follow those that start a header.
    header["EXTNAME"] = name or "COMPRESSED_IMAGE"
    return header


def append_compressed(
    path: Path,
    name: str,
    shape: Shape,
    cards: fits.Header,
    images: Sequence[ImageLike],
    steps: Sequence[Step | None],
    has_nan: bool = False,
) -> None:
    """Add an HDU whose bands are ``images``. Without a name, it unpacks as the primary one.

    Each band of float32 has one of ``steps``. Integers have `None`, and are kept exactly.
    """
    rows, columns = shape[-2:]
    # funpack misplaces a tile that has NaN, unless it is of whole rows.
    tile = min(rows, _TILE[0]), columns if has_nan else min(columns, _TILE[1])
    header = _table_header(name, shape, tile, np.dtype(images[0].dtype))
    count = header["NAXIS2"]
    header.extend(cards)
    table = np.zeros(count, [("size", ">i8"), ("offset", ">i8"), ("step", ">f8"), ("zero", ">f8")])
    tiles = (
        each for image, step in zip(images, steps, strict=True) for each in _coded_tiles(image, tile, step)
    )
    with path.open("rb+") as file:
        start = file.seek(0, io.SEEK_END)
        heap = file.seek(start + len(header.tostring()) + count * header["NAXIS1"])
        for index, (coded, step) in zip(range(count), tiles, strict=True):
            table[index] = len(coded), file.tell() - heap, step, 0
            file.write(coded)
        header["PCOUNT"] = file.tell() - heap
        header["TFORM1"] = f"1QB({table['size'].max()})"
        file.write(bytes(-file.tell() % BLOCK))
        file.seek(start)
        file.write(header.tostring().encode())
        # A table of integers has only the first column.
        file.write(table.view(np.uint8).reshape(count, -1)[:, : header["NAXIS1"]].tobytes())
