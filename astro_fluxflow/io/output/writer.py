"""Write a `Result` as FITS, a strip at a time."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from astropy.io import fits

from ...arrays import pyramid
from ...arrays.out_of_core import ImageLike
from ...arrays.types import Array, Image, Shape
from ...arrays.windows import strips
from ...errors import OutputError, on_command_line
from ...optics import psf
from ...warning_filters import restoring_filters
from ..atomic import atomic_path, check_space
from ..checksums import digests
from ..images.coadd import Coadd
from ..wcs import wcs_cards
from .bands import Flag
from .headers import primary_cards, unit_cards

if TYPE_CHECKING:
    from .result import Result


_BITPIX = {"float32": -32, "int32": 32, "uint8": 8}


def check_name(path: Path) -> None:
    """Refuse a name that promises a format or a compression that the file will not have."""
    if path.suffix.lower() in (".png", ".jpg", ".jpeg", ".pdf", ".tif", ".tiff"):
        plotter = "--preview" if on_command_line() else "Result.plot"
        raise OutputError(f"{path}: the output is FITS; end its name in .fits. {plotter} draws a picture.")
    if path.suffix.lower() in (".gz", ".fz", ".bz2", ".xz", ".zip"):
        raise OutputError(
            f"{path}: the output is not compressed; end its name in .fits and compress it afterwards."
        )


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
    """Yield the rows of each image in turn."""
    return (image[rows] for image in images for rows in strips(image.shape))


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
    with fits.StreamingHDU(str(path), header) as stream:
        for piece in pieces:
            stream.write(np.ascontiguousarray(piece, dtype))
        if not stream.writecomplete:
            raise OSError(f"the {name or 'image'} data are incomplete")


class _Extension(NamedTuple):
    """The arguments of `append_image` that follow the path."""

    name: str
    shape: Shape
    dtype: str
    cards: fits.Header
    pieces: Iterable[Array]


def _note(text: str) -> fits.Header:
    return fits.Header([("COMMENT", text)])


def _on_survey_grid(
    result: "Result", name: str, planes: Sequence[ImageLike], cards: fits.Header
) -> _Extension:
    shape = (len(planes), *planes[0].shape) if result.coadd.is_cube else planes[0].shape
    cards = wcs_cards(result.coadd.wcs) + cards
    return _Extension(name, shape, planes[0].dtype.name, cards, in_strips(*planes))


def _mask(result: "Result") -> _Extension:
    cards = wcs_cards(result.coadd.wcs, (result.scale, result.scale))
    cards.extend((f"BIT{bit}", flag.name) for bit, flag in enumerate(Flag))
    flags = in_strips(*(band.flags for band in result.band_results))
    return _Extension(
        "MASK", result.shape, "uint8", cards, (pyramid.repeat(strip, result.scale) for strip in flags)
    )


def _target_psf(result: "Result") -> _Extension:
    stamp = target_psf(result)
    cards = _note("Target PSF. Faint sources come out wider than this.")
    cards["PIXSCALE"] = psf.SURVEY_PIXEL / result.scale, "[arcsec]"
    for index, (fraction, sigma) in enumerate(result.target):
        cards[f"FRAC{index}"] = fraction, "flux fraction of a round Gaussian"
        cards[f"SIGMA{index}"] = sigma, "[arcsec] its sigma"
    return _Extension("PSF", stamp.shape, "float32", cards, [stamp])


def _seeing(result: "Result") -> Iterator[_Extension]:
    for index, band in enumerate(result.band_results):
        stamps = band.psf.stamps
        yield _Extension(f"SEEING{index}", stamps.shape, "float32", _note("PSFs of the input."), [stamps])
        cards = _note("Share of each PSF at the centres of equal cells over this pixel range.")
        for axis, span in zip("YX", band.psf_window, strict=True):
            cards[f"{axis}START"] = int(span.start)
            cards[f"{axis}STOP"] = int(span.stop)
        yield _Extension(f"SHARES{index}", band.psf.fractions.shape, "float32", cards, [band.psf.fractions])


def _uncertainty(result: "Result") -> Iterator[_Extension]:
    cards = unit_cards(result.coadd.unit) + wcs_cards(result.coadd.wcs, (result.scale, result.scale))
    bands = range(len(result.band_results))
    note = _note("Error of each pixel: the truth is within it 68% of the time.")
    yield _Extension("STD", result.shape, "float32", cards + note, in_strips(*map(result.band_std, bands)))
    note = _note("A model-generated posterior sample.")
    for number in range(result.sample_count):
        planes = [result.band_image(index, number) for index in bands]
        yield _Extension(f"SAMPLE{number}", result.shape, "float32", cards + note, in_strips(*planes))


def _extensions(result: "Result") -> Iterator[_Extension]:
    bands = result.band_results
    coadd = result.coadd
    note = _note("Input minus the re-observed output, in sigma.")
    yield _on_survey_grid(result, "RESID", [band.residual for band in bands], note)
    yield _mask(result)
    yield _target_psf(result)
    cards = unit_cards(coadd.unit) + _note("The input on the survey grid.")
    yield _on_survey_grid(result, "OBSERVED", [plane.data for plane in coadd.planes], cards)
    note = _note("Measured inverse variance of OBSERVED, at the seeing scale.")
    yield _on_survey_grid(result, "INVVAR", [band.invvar for band in bands], note)
    if coadd.maskbits is not None:
        cards = wcs_cards(coadd.wcs) + _note("The survey's own mask.")
        yield _Extension("MASKBITS", coadd.maskbits.shape, "int32", cards, in_strips(coadd.maskbits))
    yield from _seeing(result)
    if result.errors is not None:
        yield from _uncertainty(result)


@restoring_filters()
def write_result(result: "Result", path: Path, *, overwrite: bool) -> None:
    """Write the image and its extensions to ``path``, completely or not at all."""
    check_name(path)
    extensions = list(_extensions(result))
    cards = primary_cards(result)
    # A copy that ends between two HDUs is valid FITS, so only this count shows the loss.
    cards.insert(0, ("NEXTEND", len(extensions), "number of extensions"))
    with atomic_path(path, overwrite=overwrite, inputs=digests(result.files)) as partial:
        extras = result.sample_count + (result.errors is not None)
        check_space(path.parent, file_bytes(result.coadd, result.scale, extras))
        append_image(partial, "", result.shape, "float32", cards, in_strips(result.image))
        for extension in extensions:
            append_image(partial, *extension)
