"""Open FITS files, turning their faults into messages."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from ..errors import InputError

_TRUNCATED = "the file is truncated or damaged; download it again."


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Start the message of any input error in the block with ``name``."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


@contextmanager
def open_fits(path: Path) -> Iterator[fits.HDUList]:
    """Open a FITS file whose headers all parse and whose data are all there."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        warnings.filterwarnings("error", "File may have been truncated|Error validating header")
        try:
            file = path.open("rb")
        except OSError as error:
            raise InputError(f"{error.strerror}; check the path.") from error
        with file:
            try:
                hdus = fits.open(file, lazy_load_hdus=False, memmap=False)
            except (AstropyWarning, EOFError) as error:
                raise InputError(_TRUNCATED) from error
            except Exception as error:  # astropy and its decompressors raise many kinds.
                raise InputError("it is not a FITS file, or is damaged; download it again.") from error
            with hdus:
                yield hdus


def pixels(hdu: Any) -> Any:
    """Read an HDU's data."""
    try:
        return hdu.data
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(_TRUNCATED) from error


def image_hdus(hdus: fits.HDUList) -> list[Any]:
    """List the HDUs that hold an image or a cube."""
    return [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) >= 2 and all(hdu.shape)]


def card(header: fits.Header, *keys: str) -> Any:
    """Return the value of the first of ``keys`` that has a readable one."""
    for key in keys:
        try:
            value = header.get(key)
        except fits.VerifyError:
            continue
        if value not in (None, ""):
            return value
    return None


def word(header: fits.Header, *keys: str) -> str:
    """Return `card` as lower-case text, empty if it is missing."""
    return str(card(header, *keys) or "").strip().lower()


def number(header: fits.Header, *keys: str) -> float | None:
    """Return `card` if it is a number."""
    value = card(header, *keys)
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


def identify(path: Path) -> tuple[str, str]:
    """Return a file's name and SHA-256."""
    with path.open("rb") as file:
        return path.name, hashlib.file_digest(file, "sha256").hexdigest()
