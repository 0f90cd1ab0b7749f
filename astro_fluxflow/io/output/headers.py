"""The primary header of an output: units, coordinates and provenance."""

import re
from typing import TYPE_CHECKING

import numpy as np
from astropy.io import fits

from ..images.calibration import NANOMAGGY, ZERO_POINT
from ..wcs import wcs_cards

if TYPE_CHECKING:
    from .result import Result


FORMAT_VERSION = 1

_FILE_KEYS = {
    "image": "IMG",
    "invvar": "IVAR",
    "maskbits": "MASK",
    "psfsize": "SIZE",
    "wcs": "WCS",
    "psf": "PSF",
    "model": "MOD",
    "opened": "OPEN",
    "positions": "POS",
    "original": "ORIG",
}
_DATA_CARDS = re.compile(
    # The array, plain or tile-compressed
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|NEXTEND|[PG]COUNT|GROUPS|EXT(NAME|VER)|END|CONTINUE"
    r"|BSCALE|BZERO|BLANK|CHECKSUM|DATASUM|Z(IMAGE|BITPIX|NAXIS\d*|CMPTYPE)"
    r"|Z(SIMPLE|EXTEND|TILE\d|NAME\d|VAL\d|QUANTIZ|BLANK|SCALE|ZERO)|T(FIELDS|HEAP|TYPE\d|FORM\d)"
    # Its coordinates
    r"|(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA|C[PQ]DIS|D2IMDIS)\d|(CD|PC|PV|PS)\d_\d+|(CD|PC)\d{6}|[AB]P?_(ORDER|\d+_\d+)"
    r"|WCSAXES|L(ON|AT)POLE|RADEC?SYS|EQUINOX|EPOCH|MJDREF[IF]?|DATEREF"
    # Its calibration, as any archive states it
    r"|BUNIT|MAGZERO|FLUXMAG0|PHOT(ZP|FLAM|PLAM)"
    # Its bands
    r"|BANDS|FILTERX?|(BAND|PSFSRC|NSTARS|FWHM(LO|HI|OK)?|NOISE|NRATIO|SKY|GRAIN|FLUXR|CHISQ)\d+"
    # Its cautions
    r"|WARN\d+"
)


def describes_data(key: str) -> bool:
    """Say whether a card gives an image's layout, coordinates, calibration, bands or cautions."""
    return _DATA_CARDS.fullmatch(key) is not None


def ascii_text(value: str) -> str:
    """Spell any text in the printable ASCII that a card can hold."""
    return value.encode("unicode_escape").decode("ascii")


def _file_key(role: str) -> str:
    """Start the keys of a role. That of a joined file, such as ``image2``, becomes ``IM2``."""
    name = role.rstrip("0123456789")
    return _FILE_KEYS[name] if name == role else _FILE_KEYS[name][:2] + role.removeprefix(name)


def file_keys(files: dict[str, tuple[str, str]]) -> dict[str, str]:
    """Return the name and the SHA-256 of each file, under the keys of its role."""
    return {
        f"{_file_key(role)}{ending}": text
        for role, identity in files.items()
        for ending, text in zip(("FILE", "HASH"), identity, strict=True)
    }


def unit_cards(unit: str | None) -> fits.Header:
    """Return the cards that give the unit of flux."""
    header = fits.Header()
    if unit is not None:
        header["BUNIT"] = ascii_text(unit)
    if unit == NANOMAGGY:
        header["MAGZERO"] = ZERO_POINT, "AB magnitude of a flux of 1"
    return header


def _band_cards(result: "Result") -> fits.Header:
    header = fits.Header()
    names = [ascii_text(name) for name in result.coadd.bands]
    if all(names):
        header["BANDS" if result.coadd.is_cube else "FILTER"] = ",".join(names)
    for index, (name, band) in enumerate(zip(names, result.band_results, strict=True)):
        least, median, greatest = band.fwhm
        for key, value, comment in (
            ("BAND", name, "band of this plane"),
            ("PSFSRC", band.psf.source, "origin of the input's PSF"),
            ("NSTARS", band.psf.star_count, "stars that the PSF was fitted to"),
            ("FWHM", round(median, 4), "[arcsec] median seeing"),
            ("FWHMLO", round(least, 4), "[arcsec] best seeing"),
            ("FWHMHI", round(greatest, 4), "[arcsec] worst seeing"),
            ("FWHMOK", band.fwhm_in_range, "seeing is in the model's range"),
            # The steps of `precision` follow it, and must not change when a result is written.
            ("NOISE", float(f"{band.noise:.10g}"), "input noise a survey pixel, at seeing scale"),
            (
                "NRATIO",
                round(band.noise_ratio or np.nan, 3),
                "that noise over what the input's weights claim",
            ),
            ("SKY", float(f"{band.sky:.4g}"), "sky a survey pixel, left in the image"),
            ("GRAIN", round(band.whiteness, 3), "pixel-scale over seeing-scale noise"),
            ("FLUXR", round(band.flux_ratio, 5), "output's sum over the input's"),
            ("CHISQ", round(band.chi_square, 4), "chi-square a pixel, with the PSF's error"),
        ):
            if not (isinstance(value, float) and np.isnan(value)):
                header[f"{key}{index}"] = value, comment
    return header


def primary_cards(result: "Result") -> fits.Header:
    """Return every card of the primary header but those that describe the array."""
    header = unit_cards(result.coadd.unit)
    header.extend(wcs_cards(result.coadd.wcs, (result.scale, result.scale)))
    header.extend(result.provenance, update=True)
    header.extend(_band_cards(result))
    for index, text in enumerate(result.warnings):
        header[f"WARN{index}"] = ascii_text(text)
    return header
