"""Celestial coordinates: reading them, and carrying them to another grid."""

import re
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning
from astropy.wcs import WCS, Sip
from astropy.wcs.utils import wcs_to_celestial_frame

from ..arrays.types import Array, Shape
from ..arrays.windows import Window
from ..cautions import caution
from ..errors import InputError, argument, has_argument
from ..warning_filters import ignoring
from .cards import card, number, word
from .fits_files import blaming, open_fits

_SIP = re.compile(r"(A|B|AP|BP)_(\d+)_(\d+)")
_NUMERIC = re.compile(r"(CRVAL|CRPIX|CDELT|CROTA)[12]|(CD|PC)[12]_[12]|(PV[12]|[AB]_\d+)_\d+")
_ANY_SIP = re.compile(r"(A|B|AP|BP)_(ORDER|DMAX|\d+_\d+)")
# The cards of the first two axes. A plane may keep those of the cube that it was cut from.
_SKY_CARD = re.compile(
    r"(NAXIS|CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA)[12]|(CD|PC)([12]_[12]|00[12]00[12])"
    r"|P[VS][12]_\d+|L(ON|AT)POLE|RADEC?SYS|EQUINOX|EPOCH"
)
_LOOKUP_CARD = re.compile(r"(C[PQ]DIS|D2IMDIS)[12]")
_LOOKUP = "its WCS has lookup-table distortions; reproject the image first."
# As a fraction of a pixel's side: matrices that differ by less are one, written with fewer digits.
_ROUNDING = 2e-5
_UPPER_CASE = ("CTYPE1", "CTYPE2", "RADESYS", "RADECSYS")
_UNITS = ("CUNIT1", "CUNIT2")
_STRAY_SIP = "ignoring SIP terms that CTYPE does not declare; if they apply, end CTYPE1 and CTYPE2 in -SIP"


def _bad_wcs(cause: str, remedy: str) -> InputError:
    """Refuse a WCS, and offer the argument that replaces it if the caller has one."""
    other = f", or give a valid WCS with {argument('wcs')}" if has_argument("wcs") else ""
    return InputError(f"{cause}; {remedy}{other}.")


def _check_one_matrix(wcs: WCS) -> None:
    """Refuse a CD and a PC matrix that disagree, since some programs read one and some the other."""
    if wcs.wcs.has_cd() and wcs.wcs.has_pc():
        stated = wcs.wcs.cd[:2, :2]
        scaled = (wcs.wcs.get_cdelt()[:, None] * wcs.wcs.get_pc())[:2, :2]
        if abs(stated - scaled).max() > _ROUNDING * abs(stated).max():
            raise _bad_wcs("its CD and PC matrices disagree", "delete the cards of the stale one")


def _is_drizzled(header: fits.Header) -> bool:
    """Say whether drizzling has removed the distortion, whatever cards the exposures have left."""
    # An HST exposure always declares SIP, and a cutout of a mosaic may have lost the primary header.
    from_hst = any(key in header for key in ("DRIZCORR", "MDRIZSKY", "ORIENTAT", "PHOTFLAM"))
    return "NDRIZIM" in header or (from_hst and not word(header, "CTYPE1").endswith("-sip"))


def celestial(wcs: WCS) -> WCS:
    """Return the sky part of a WCS, refusing one that cannot be carried to a finer grid."""
    if not isinstance(wcs, WCS) or not wcs.has_celestial or {wcs.wcs.lng, wcs.wcs.lat} != {0, 1}:
        raise _bad_wcs("it has no celestial WCS", "add one to its header")
    if any(table is not None for table in (wcs.cpdis1, wcs.cpdis2, wcs.det2im1, wcs.det2im2)):
        raise InputError(_LOOKUP)
    _check_one_matrix(wcs)
    wcs = wcs.deepcopy() if wcs.naxis == 2 else wcs.celestial
    if wcs.sip is not None and not wcs.wcs.ctype[0].endswith("-SIP"):
        caution(_STRAY_SIP)
        wcs.sip = None
    matrix = wcs.pixel_scale_matrix
    if not abs(np.linalg.det(matrix)) > 0.7 * np.hypot(*matrix).prod():
        raise _bad_wcs("its WCS flattens or badly skews the pixels", "correct its header")
    try:
        wcs_to_celestial_frame(wcs)
    except ValueError as error:
        raise _bad_wcs("its WCS is in an unknown frame", "convert it to ICRS") from error
    return wcs


def wcs_from_header(header: fits.Header) -> WCS:
    """Read the celestial WCS of an image or a cube."""
    # wcslib would put a default in the place of a card that it cannot parse.
    for key in filter(_NUMERIC.fullmatch, header):
        if number(header, key) is None:
            raise _bad_wcs(f"its {key} card is not a number", "correct it")
    if word(header, "CTYPE1").endswith(("tnx", "zpx")):
        raise _bad_wcs("its WCS has IRAF's distortions", "reproject it or convert them to SIP or TPV")
    declared = word(header, "CTYPE1").endswith("-sip")
    if not _is_drizzled(header):
        if any(map(_LOOKUP_CARD.fullmatch, header)):
            raise InputError(_LOOKUP)
        if "A_ORDER" in header and not declared:
            caution(_STRAY_SIP)
    keys = (key for key in header if _SKY_CARD.fullmatch(key) or (declared and _ANY_SIP.fullmatch(key)))
    header = fits.Header({key: card(header, key) for key in keys if card(header, key) is not None})
    header.update({key: word(header, key).upper() for key in _UPPER_CASE if key in header})
    header.update({key: re.sub("degrees?", "deg", word(header, key)) for key in _UNITS if key in header})
    try:
        with ignoring(AstropyWarning):
            wcs = WCS(header, naxis=2)
    except (ValueError, KeyError, MemoryError, AttributeError, TypeError) as error:
        cause = str(error).strip().splitlines()[-1].rstrip(".")
        raise _bad_wcs(f"its WCS is invalid ({cause})", "correct its header") from error
    sky = celestial(wcs)
    missing = [key for key in ("CRVAL1", "CRVAL2", "CRPIX1", "CRPIX2") if key not in header]
    if missing:
        raise _bad_wcs(f"its WCS has no {missing[0]} card", "add it")
    return sky


def read_wcs(path: Path) -> WCS:
    """Read a WCS from a FITS file, or from a text file of header cards."""
    with blaming(f"WCS file {path}"):
        try:
            with open_fits(path) as hdus:
                header = next((hdu.header for hdu in hdus if "CTYPE1" in hdu.header), fits.Header())
        except InputError:
            if not path.is_file():
                raise
            try:
                text = path.read_text(encoding="utf-8-sig")
            except UnicodeError as error:
                raise InputError("it is neither FITS nor UTF-8 text; save it as one of them.") from error
            cards = "\n".join(
                re.sub(r"^([\w-]{1,8})\s*=\s*", lambda typed: f"{typed[1].upper():8}= ", line.strip())
                if len(line) < 160
                else line
                for line in text.splitlines()
            )
            with ignoring(AstropyWarning):
                header = fits.Header.fromstring(cards, sep="\n" if "\n" in cards else "")
        return wcs_from_header(header)


def pixel_arcsec(wcs: WCS) -> tuple[float, float]:
    """Return the size of a pixel along y and along x."""
    along_x, along_y = 3600 * np.hypot(*wcs.pixel_scale_matrix)
    return float(along_y), float(along_x)


def wcs_cards(wcs: WCS, zoom: tuple[float, float] = (1, 1)) -> fits.Header:
    """Write the cards of a grid over the same sky with ``zoom`` (y, x) times as many pixels."""
    cards = wcs.to_header(relax=True)
    del cards["PC?_?"], cards["CD?_?"], cards["CDELT?"], cards["WCSAXES"]
    factors = zoom[::-1]
    for axis, factor in enumerate(factors, 1):
        cards[f"CRPIX{axis}"] = factor * (wcs.wcs.crpix[axis - 1] - 0.5) + 0.5
    for (row, column), value in np.ndenumerate(wcs.pixel_scale_matrix / factors):
        cards[f"CD{row + 1}_{column + 1}"] = value, "[deg] linear transformation"
    for key in list(cards):
        term = _SIP.fullmatch(key)
        if term:
            own = factors[term[1].startswith("B")]
            cards[key] *= own / factors[0] ** int(term[2]) / factors[1] ** int(term[3])
    return cards


def zoomed(wcs: WCS, zoom: tuple[float, float], shape: tuple[int, ...]) -> WCS:
    """Return the WCS of `wcs_cards`, for an image of ``shape``."""
    result = wcs_from_header(wcs_cards(wcs, zoom))
    result.array_shape = shape[-2:]
    return result


def moved(wcs: WCS, origin: Array) -> WCS:
    """Return the WCS of an image whose first pixel is at (y, x) ``origin`` of this one."""
    result = wcs.deepcopy()
    result.wcs.crpix -= origin[::-1]
    sip = result.sip
    if sip is not None:
        result.sip = Sip(sip.a, sip.b, sip.ap, sip.bp, result.wcs.crpix)
    return result


def footprint(wcs: WCS, shape: Shape, grid: WCS) -> Window:
    """Return the pixels of ``grid``, unbounded, that an image of ``shape`` under ``wcs`` falls on."""
    y, x = np.meshgrid(*(np.linspace(-0.5, length - 0.5, 9) for length in shape))
    plain = grid.deepcopy()
    plain.sip = None  # Its inverse diverges far from the image, and the window need only be rough.
    where = np.reshape(plain.world_to_pixel(wcs.pixel_to_world(x, y))[::-1], (2, -1))
    margin = 0 if grid.sip is None else 50
    ends = np.floor(np.nan_to_num([where.min(1) + 0.6 - margin, where.max(1) + 1.4 + margin]).clip(-1e9, 1e9))
    rows, columns = (slice(int(start), int(stop)) for start, stop in ends.T)
    return rows, columns
