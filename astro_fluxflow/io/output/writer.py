"""Write a `Result` as FITS, a strip at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from astropy.io import fits

from ...arrays.out_of_core import ImageLike, resized
from ...arrays.parallel import in_threads
from ...arrays.types import Array, Image, Shape
from ...arrays.windows import strips
from ...errors import OutputError, on_command_line
from ...optics import psf
from ...warning_filters import restoring_filters
from ..atomic import atomic_path, check_space, write_behind
from ..checksums import digests
from ..fits_files import BLOCK
from ..images.coadd import Coadd
from ..wcs import wcs_cards
from .bands import Flag
from .compression import Step, append_compressed, relative_step
from .headers import primary_cards, unit_cards
from .precision import Steps, rounded_weights

if TYPE_CHECKING:
    from .result import Result


_BITPIX = {"float32": -32, "int32": 32, "uint8": 8}
# Compressed errors change by under 1%. Weights change too little to be rounded to another value when read.
_ERROR_STEP = partial(relative_step, 1 / 64)
_WEIGHT_STEP = partial(relative_step, 1 / 512)


def is_compressed(path: Path) -> bool:
    """Say whether a name asks for tile compression."""
    return path.suffix.lower() == ".fz"


def check_name(path: Path, *, may_compress: bool = False) -> None:
    """Refuse a name that promises a format or a compression that the file will not have."""
    if path.suffix.lower() in (".png", ".jpg", ".jpeg", ".pdf", ".tif", ".tiff"):
        plotter = "--preview" if on_command_line() else "Result.plot"
        raise OutputError(f"{path}: the output is FITS; end its name in .fits. {plotter} draws a picture.")
    if path.suffix.lower() in (".gz", ".fz", ".bz2", ".xz", ".zip") and not (
        may_compress and is_compressed(path)
    ):
        remedy = ", or in .fits.fz to compress it" if may_compress else " and compress it afterwards"
        raise OutputError(f"{path}: the output is not compressed in that way; end its name in .fits{remedy}.")


def target_psf(result: "Result") -> Image:
    """Return the output's target PSF on the output grid."""
    size = 16 * result.scale + 1
    return psf.target_stamp(result.target, size, psf.SURVEY_PIXEL / result.scale).astype(np.float32)


def file_bytes(coadd: Coadd, scale: int, extras: int = 0) -> int:
    """Estimate the size of an output file. ``extras`` counts the samples and the error map."""
    fine = (4 + 1 + 4 * extras) * scale**2  # The image, its mask and the extras.
    coarse = 3 * 4  # The residual, the input and its weights.
    each = len(coadd.planes) * (fine + coarse) + 4 * (coadd.maskbits is not None)
    return each * coadd.shape[0] * coadd.shape[1] + 100_000 * len(coadd.planes)


def in_strips(*images: ImageLike) -> Iterator[Array]:
    """Yield the rows of each image in turn, in the byte order of FITS. Threads read ahead."""

    def read(job: tuple[ImageLike, slice]) -> Array:
        image, rows = job
        return np.ascontiguousarray(image[rows], image.dtype.newbyteorder(">"))

    return in_threads(read, [(image, rows) for image in images for rows in strips(image.shape)])


def append_image(
    path: Path, name: str, shape: Shape, dtype: str, cards: fits.Header, pieces: Iterable[Array]
) -> None:
    """Add an HDU, the primary one if it has no name, from consecutive pieces of its data."""
    header = fits.Header([("XTENSION", "IMAGE") if name else ("SIMPLE", True), ("BITPIX", _BITPIX[dtype])])
    header["NAXIS"] = len(shape)
    header.extend((f"NAXIS{axis}", length) for axis, length in enumerate(shape[::-1], 1))
    header.extend(
        [("PCOUNT", 0), ("GCOUNT", 1), ("EXTNAME", name)] if name else [("EXTEND", True)], strip=False
    )
    header.extend(cards)
    stored = np.dtype(dtype).newbyteorder(">")
    with path.open("ab") as file:
        file.write(header.tostring().encode())
        start = file.tell()
        for piece in pieces:
            file.write(np.ascontiguousarray(piece, stored).data)
            write_behind(file)
        if file.tell() - start != math.prod(shape) * stored.itemsize:
            raise OSError(f"the {name or 'image'} data are incomplete")
        file.write(bytes(-file.tell() % BLOCK))


class _HDU(NamedTuple):
    """An HDU's ``images``, one after the other, and their ``steps`` if it is worth compressing."""

    name: str
    shape: Shape
    cards: fits.Header
    images: Sequence[ImageLike]
    steps: Sequence[Step | None] = ()
    has_nan: bool = False

    def append_to(self, path: Path, *, compress: bool) -> None:
        if compress and self.steps:
            append_compressed(path, *self)
        else:
            dtype = self.images[0].dtype.name
            append_image(path, self.name, self.shape, dtype, self.cards, in_strips(*self.images))


def _note(text: str) -> fits.Header:
    return fits.Header([("COMMENT", text)])


def _small(name: str, cards: fits.Header, values: Image) -> _HDU:
    return _HDU(name, values.shape, cards, [values.astype(np.float32).reshape(-1, values.shape[-1])])


def _on_survey_grid(
    result: "Result", name: str, cards: fits.Header, images: Sequence[ImageLike], steps: Sequence[Step]
) -> _HDU:
    shape = (len(images), *images[0].shape) if result.coadd.is_cube else images[0].shape
    return _HDU(name, shape, cards, images, steps)


def _sharpened(result: "Result", name: str, cards: fits.Header, sample: int | None = None) -> _HDU:
    images = [result.band_image(index, sample) for index in range(len(result.band_results))]
    steps = [Steps.of(band.noise, result.scale).image for band in result.band_results]
    return _HDU(name, result.shape, cards, images, steps)


def _mask(result: "Result") -> _HDU:
    cards = wcs_cards(result.coadd.wcs, (result.scale, result.scale))
    cards.extend((f"BIT{bit}", flag.name) for bit, flag in enumerate(Flag))
    flags = [resized(band.flags, result.shape[-2:], np.uint8) for band in result.band_results]
    return _HDU("MASK", result.shape, cards, flags, [None] * len(flags))


def _target_psf(result: "Result") -> _HDU:
    stamp = target_psf(result)
    cards = _note("Target PSF. Faint sources come out wider than this.")
    cards["PIXSCALE"] = psf.SURVEY_PIXEL / result.scale, "[arcsec]"
    for index, (fraction, sigma) in enumerate(result.target):
        cards[f"FRAC{index}"] = fraction, "flux fraction of a round Gaussian"
        cards[f"SIGMA{index}"] = sigma, "[arcsec] its sigma"
    return _small("PSF", cards, stamp)


def _seeing(result: "Result") -> Iterator[_HDU]:
    for index, band in enumerate(result.band_results):
        yield _small(f"SEEING{index}", _note("PSFs of the input."), band.psf.stamps)
        cards = _note("Share of each PSF at the centres of equal cells over this pixel range.")
        for axis, span in zip("YX", band.psf_window, strict=True):
            cards[f"{axis}START"] = int(span.start)
            cards[f"{axis}STOP"] = int(span.stop)
        yield _small(f"SHARES{index}", cards, band.psf.fractions)


def _uncertainty(result: "Result") -> Iterator[_HDU]:
    cards = unit_cards(result.coadd.unit) + wcs_cards(result.coadd.wcs, (result.scale, result.scale))
    errors = [result.band_std(index) for index in range(len(result.band_results))]
    note = _note("Error of each pixel: the truth is within it 68% of the time.")
    yield _HDU("STD", result.shape, cards + note, errors, [_ERROR_STEP] * len(errors), has_nan=True)
    note = _note("A model-generated posterior sample.")
    for number in range(result.sample_count):
        yield _sharpened(result, f"SAMPLE{number}", cards + note, number)


def _extensions(result: "Result", *, compress: bool) -> Iterator[_HDU]:
    bands = result.band_results
    steps = [Steps.of(band.noise, result.scale) for band in bands]
    coadd = result.coadd
    sky = wcs_cards(coadd.wcs)
    note = sky + _note("Input minus the re-observed output, in sigma.")
    yield _on_survey_grid(
        result, "RESID", note, [band.residual for band in bands], [each.residual for each in steps]
    )
    yield _mask(result)
    yield _target_psf(result)
    cards = sky + unit_cards(coadd.unit) + _note("The input on the survey grid.")
    yield _on_survey_grid(
        result, "OBSERVED", cards, [band.data for band in coadd.planes], [each.observed for each in steps]
    )
    note = sky + _note("Measured inverse variance of OBSERVED, at the seeing scale.")
    weights = [rounded_weights(band.invvar, band.noise) if compress else band.invvar for band in bands]
    yield _on_survey_grid(result, "INVVAR", note, weights, [_WEIGHT_STEP] * len(bands))
    if coadd.maskbits is not None:
        cards = sky + _note("The survey's own mask.")
        bits = resized(coadd.maskbits, coadd.maskbits.shape, np.int32)
        yield _HDU("MASKBITS", bits.shape, cards, [bits], [None])
    yield from _seeing(result)
    if result.errors is not None:
        yield from _uncertainty(result)


@restoring_filters()
def write_result(result: "Result", path: Path, *, overwrite: bool) -> None:
    """Write the image and its extensions to ``path``, completely or not at all."""
    check_name(path, may_compress=True)
    extensions = list(_extensions(result, compress=is_compressed(path)))
    cards = primary_cards(result)
    # A copy that ends between two HDUs is valid FITS, so only this count shows the loss.
    cards.insert(0, ("NEXTEND", len(extensions), "number of extensions"))
    hdus = [_sharpened(result, "", cards), *extensions]
    with atomic_path(path, overwrite=overwrite, inputs=digests(result.files)) as unfinished:
        extras = result.sample_count + (result.errors is not None)
        check_space(path.parent, file_bytes(result.coadd, result.scale, extras))
        if is_compressed(path):
            unfinished.write_text(fits.PrimaryHDU().header.tostring())
        for hdu in hdus:
            hdu.append_to(unfinished, compress=is_compressed(path))
