"""Write a `Record` as FITS, a strip at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from astropy.io import fits

from ..errors import OutputError
from ..optics import psf, pyramid
from ..optics.arrays import Array, Image, Shape
from .atomic import atomic_path
from .coordinates import wcs_cards
from .headers import primary_cards, unit_cards
from .planes import strips
from .record import Flag, Record

_BITPIX = {"float32": -32, "int32": 32, "uint8": 8}


def check_name(path: Path) -> None:
    """Refuse a name that promises a compression that the file will not have."""
    if path.suffix.lower() in (".gz", ".fz", ".bz2", ".xz", ".zip"):
        raise OutputError(
            f"{path}: the output is not compressed; end its name in .fits and compress it afterwards."
        )


def target_psf(record: Record) -> Image:
    """Return the output's target PSF on the output grid."""
    size = 16 * record.scale + 1
    return psf.target_stamp(record.card.target_psf, size, psf.SURVEY_PIXEL / record.scale).astype(np.float32)


def _append(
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


def _append_survey_grid(
    path: Path, record: Record, name: str, planes: Sequence[Array], cards: fits.Header
) -> None:
    shape = (len(planes), *planes[0].shape) if record.coadd.is_cube else planes[0].shape
    _append(path, name, shape, planes[0].dtype.name, wcs_cards(record.coadd.wcs) + cards, planes)


def _note(text: str) -> fits.Header:
    return fits.Header([("COMMENT", text)])


def _append_seeing(path: Path, record: Record) -> None:
    for index, band in enumerate(record.band_records):
        stamps, shares = band.psf.stamps, band.psf.shares
        _append(path, f"SEEING{index}", stamps.shape, "float32", _note("PSFs of the input."), [stamps])
        cards = _note("Share of each PSF at the centres of equal cells over this pixel range.")
        for axis, span in zip("YX", band.psf_window, strict=True):
            cards[f"{axis}START"], cards[f"{axis}STOP"] = int(span.start), int(span.stop)
        _append(path, f"SHARES{index}", shares.shape, "float32", cards, [shares])


def write_record(record: Record, path: Path, *, overwrite: bool) -> None:
    """Write the image and its extensions to ``path``, completely or not at all."""
    check_name(path)
    scale, bands, coadd = record.scale, record.band_records, record.coadd
    with atomic_path(path, overwrite=overwrite) as partial:
        columns = slice(0, record.image.shape[1])
        pieces = (record.image.read((rows, columns)) for rows in strips(record.image.shape))
        _append(partial, "", record.shape, "float32", primary_cards(record), pieces)

        note = _note("Input minus the re-observed output, in sigma.")
        _append_survey_grid(partial, record, "RESID", [band.residual for band in bands], note)

        cards = wcs_cards(coadd.wcs, (scale, scale))
        cards.extend((f"BIT{bit}", flag.name) for bit, flag in enumerate(Flag))
        fine = (
            pyramid.repeat(band.flags[rows], scale) for band in bands for rows in strips(band.flags.shape)
        )
        _append(partial, "MASK", record.shape, "uint8", cards, fine)

        stamp, cards = target_psf(record), _note("Target PSF. Faint sources come out wider than this.")
        cards["PIXSCALE"] = psf.SURVEY_PIXEL / scale, "[arcsec]"
        for index, (fraction, sigma) in enumerate(record.card.target_psf):
            cards[f"FRAC{index}"] = fraction, "flux fraction of a round Gaussian"
            cards[f"SIGMA{index}"] = sigma, "[arcsec] its sigma"
        _append(partial, "PSF", stamp.shape, "float32", cards, [stamp])

        cards = unit_cards(record) + _note("The input on the survey grid.")
        _append_survey_grid(partial, record, "OBSERVED", [plane.data for plane in coadd.planes], cards)
        note = _note("Measured inverse variance of OBSERVED, at the seeing scale.")
        _append_survey_grid(partial, record, "INVVAR", [band.invvar for band in bands], note)
        if coadd.maskbits is not None:
            cards = wcs_cards(coadd.wcs) + _note("The survey's own mask.")
            _append(partial, "MASKBITS", coadd.maskbits.shape, "int32", cards, [coadd.maskbits])
        _append_seeing(partial, record)
