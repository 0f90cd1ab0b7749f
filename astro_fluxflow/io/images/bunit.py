"""Read ``BUNIT``: the unit of flux, and the area that it is given for."""

import math
import re
from dataclasses import dataclass

from astropy import units
from astropy.io import fits

from ...errors import InputError
from ..cards import card

# Spellings that archives use and Astropy does not know. Letter case tells only mJy from MJy.
_SPELLINGS = {
    "nmgy": "nanomaggy nanomaggies nanomaggie nanomaggys nmgy nmaggy nmaggies",
    "mgy": "maggy maggies",
    "Jy": "jy jansky janskys janskies",
    "uJy": "ujy mujy microjy microjansky microjanskys",
    "nJy": "njy nanojy nanojansky nanojanskys",
    "electron": "electron electrons e-",
    "ct": "count counts cts",
    "ct/s": "cps",
    "adu": "adu adus",
    "s": "s sec second",
    "pix": "pix pixel pixels px",
    "sr": "sr str ster steradian",
    "arcsec": "arcsec arcsecond arcseconds",
    "arcmin": "arcmin arcminute arcminutes",
    "deg": "deg degree degrees",
    "mag": "mag mags abmag magnitude magnitudes",
    "/": "per",
}
_STANDARD = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_WORD = re.compile(r"\be-(?!\d)|[A-Za-z]+")
_SQUARE = re.compile(r"\bsq(?:uare)?[. ]*(arcsec|arcmin|deg)[a-z]*", re.IGNORECASE)
_AREAS = {"sr", "arcsec", "arcmin", "deg"}
_SLASH = re.compile(r"/(?![^(]*\))")


@dataclass(frozen=True)
class PixelUnit:
    """What a value of one stands for.

    ``flux`` is `None` where Astropy cannot parse the unit, and ``name`` is its text. ``area`` is
    in square arcsec for a surface brightness, and `None` for a flux a pixel.
    """

    name: str
    flux: units.UnitBase | None = None
    area: float | None = None

    @property
    def zero_point(self) -> float | None:
        """The AB magnitude of a flux of one, if the unit is a physical one."""
        # A maggy has AB magnitude 0, and a jansky 8.9.
        for unit, magnitude in ((units.mgy, 0.0), (units.Jy, 8.9)):
            if self.flux is not None and self.flux.is_equivalent(unit):
                return round(magnitude - 2.5 * math.log10(self.flux.to(unit)), 9)
        return None

    def counts(self, *, per_second: bool) -> bool:
        """Say whether the unit is one of a detector: electrons, counts or ADU."""
        kinds = (units.electron, units.ct, units.adu, units.DN)
        return self.flux in [kind / units.s if per_second else kind for kind in kinds]


def read_unit(header: fits.Header) -> PixelUnit:
    """Parse a header's ``BUNIT``, refusing one that cannot be turned into a flux a pixel."""
    text = str(card(header, "BUNIT") or "").strip()
    spelled = _WORD.sub(lambda word: _STANDARD.get(word[0].lower(), word[0]), _SQUARE.sub(r"\g<1>2", text))
    words = set(_WORD.findall(spelled))
    if "mag" in words:
        raise InputError(f"its pixels are magnitudes (BUNIT is {text!r}); convert them to flux.")
    unknown_area = InputError(
        f"its BUNIT, {text!r}, names no flux over an area; write it as in 'nanomaggy/arcsec2' or 'MJy/sr'."
    )
    # Astropy warns of a second slash, so each divisor is parsed alone.
    numerator, *divisors = _SLASH.split(spelled)
    try:
        unit = units.Unit(numerator) / math.prod(map(units.Unit, divisors), start=units.one)
    except (ValueError, TypeError) as error:
        if words & _AREAS:
            raise unknown_area from error
        return PixelUnit(text)
    flux = units.Unit(unit.scale)
    area = units.one
    for base, power in zip(unit.bases, unit.powers, strict=True):
        if base.is_equivalent((units.rad, units.sr)):
            area /= base**power
        elif base != units.pix:
            flux *= base**power
    if area == units.one:
        return PixelUnit(text if flux == unit else flux.to_string(), flux)
    if not area.is_equivalent(units.sr):
        raise unknown_area
    return PixelUnit(flux.to_string(), flux, float(area.to(units.arcsec**2)))
