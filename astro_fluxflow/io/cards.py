"""Read header cards, however they were written."""

from typing import Any

from astropy.io import fits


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
