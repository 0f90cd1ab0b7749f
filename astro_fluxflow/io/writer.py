"""Write a `Record` as FITS, a strip at a time."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.io import fits

from ..errors import OutputError
from ..optics import psf, pyramid
from ..optics.arrays import Array, Image, Shape
from ..warning_filters import restoring_filters
from .atomic import atomic_path, check_space
from .coadd import Coadd
from .coordinates import wcs_cards
from .headers import primary_cards, unit_cards
from .identity import digests
from .planes import Plane
from .record import Flag, Record
from .windows import strips

_BITPIX = {"float32": -32, "int32": 32, "uint8": 8}


def check_name(path: Path) -> None:
    """Refuse a name that promises a format or a compression that the file will not have."""
    if path.suffix.lower() in (".png", ".jpg", ".jpeg", ".pdf", ".tif", ".tiff"):
        raise OutputError(f"{path}: the output is FITS; end its name in .fits. --preview draws a picture.")
    if path.suffix.lower() in (".gz", ".fz", ".bz2", ".xz", ".zip"):
        raise OutputError(
            f"{path}: the output is not compressed; end its name in .fits and compress it afterwards."
        )


def target_psf(record: Record) -> Image:
    """Return the output's target PSF on the output grid."""
    size = 16 * record.scale + 1
    return psf.target_stamp(record.target, size, psf.SURVEY_PIXEL / record.scale).astype(np.float32)


def file_bytes(coadd: Coadd, scale: int, samples: int = 0) -> int:
    """Estimate the size of an output file."""
    each = len(coadd.planes) * ((5 + 4 * (samples + bool(samples))) * scale**2 + 12) + 4 * (
        coadd.maskbits is not None
    )
    return each * coadd.shape[0] * coadd.shape[1] + 100_000 * len(coadd.planes)


def in_strips(*planes: Plane) -> Iterator[Array]:
    """Yield the rows of each plane in turn."""
    return (plane[rows] for plane in planes for rows in strips(plane.shape))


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


def _on_survey_grid(record: Record, name: str, planes: Sequence[Plane], cards: fits.Header) -> _Extension:
    shape = (len(planes), *planes[0].shape) if record.coadd.is_cube else planes[0].shape
    cards = wcs_cards(record.coadd.wcs) + cards
    return _Extension(name, shape, planes[0].dtype.name, cards, in_strips(*planes))


def _mask(record: Record) -> _Extension:
    cards = wcs_cards(record.coadd.wcs, (record.scale, record.scale))
    cards.extend((f"BIT{bit}", flag.name) for bit, flag in enumerate(Flag))
    flags = in_strips(*(band.flags for band in record.band_records))
    return _Extension(
        "MASK", record.shape, "uint8", cards, (pyramid.repeat(part, record.scale) for part in flags)
    )


def _target_psf(record: Record) -> _Extension:
    stamp = target_psf(record)
    cards = _note("Target PSF. Faint sources come out wider than this.")
    cards["PIXSCALE"] = psf.SURVEY_PIXEL / record.scale, "[arcsec]"
    for index, (fraction, sigma) in enumerate(record.target):
        cards[f"FRAC{index}"] = fraction, "flux fraction of a round Gaussian"
        cards[f"SIGMA{index}"] = sigma, "[arcsec] its sigma"
    return _Extension("PSF", stamp.shape, "float32", cards, [stamp])


def _seeing(record: Record) -> Iterator[_Extension]:
    for index, band in enumerate(record.band_records):
        stamps = band.psf.stamps
        yield _Extension(f"SEEING{index}", stamps.shape, "float32", _note("PSFs of the input."), [stamps])
        cards = _note("Share of each PSF at the centres of equal cells over this pixel range.")
        for axis, span in zip("YX", band.psf_window, strict=True):
            cards[f"{axis}START"] = int(span.start)
            cards[f"{axis}STOP"] = int(span.stop)
        yield _Extension(f"SHARES{index}", band.psf.shares.shape, "float32", cards, [band.psf.shares])


def _samples(record: Record) -> Iterator[_Extension]:
    cards = unit_cards(record.coadd.unit) + wcs_cards(record.coadd.wcs, (record.scale, record.scale))
    bands = range(len(record.band_records))
    note = _note("RMS error of each pixel of the image, from the samples.")
    yield _Extension("STD", record.shape, "float32", cards + note, in_strips(*map(record.std_plane, bands)))
    note = _note("A model-generated posterior sample.")
    for number in range(record.sample_count):
        planes = [record.plane(index, number) for index in bands]
        yield _Extension(f"SAMPLE{number}", record.shape, "float32", cards + note, in_strips(*planes))


def _extensions(record: Record) -> Iterator[_Extension]:
    bands = record.band_records
    coadd = record.coadd
    note = _note("Input minus the re-observed output, in sigma.")
    yield _on_survey_grid(record, "RESID", [band.residual for band in bands], note)
    yield _mask(record)
    yield _target_psf(record)
    cards = unit_cards(coadd.unit) + _note("The input on the survey grid.")
    yield _on_survey_grid(record, "OBSERVED", [plane.data for plane in coadd.planes], cards)
    note = _note("Measured inverse variance of OBSERVED, at the seeing scale.")
    yield _on_survey_grid(record, "INVVAR", [band.invvar for band in bands], note)
    if coadd.maskbits is not None:
        cards = wcs_cards(coadd.wcs) + _note("The survey's own mask.")
        yield _Extension("MASKBITS", coadd.maskbits.shape, "int32", cards, in_strips(coadd.maskbits))
    yield from _seeing(record)
    if record.sample_count:
        yield from _samples(record)


@restoring_filters()
def write_record(record: Record, path: Path, *, overwrite: bool) -> None:
    """Write the image and its extensions to ``path``, completely or not at all."""
    check_name(path)
    extensions = list(_extensions(record))
    cards = primary_cards(record)
    # A copy that ends between two HDUs is valid FITS, so only this count shows the loss.
    cards.insert(0, ("NEXTEND", len(extensions), "number of extensions"))
    with atomic_path(path, overwrite=overwrite, inputs=digests(record.files)) as partial:
        check_space(path.parent, file_bytes(record.coadd, record.scale, record.sample_count))
        append_image(partial, "", record.shape, "float32", cards, in_strips(record.image))
        for extension in extensions:
            append_image(partial, *extension)
