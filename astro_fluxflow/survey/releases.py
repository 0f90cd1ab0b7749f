"""The Legacy Surveys' data releases, and which cameras took a position."""

from collections.abc import Iterable
from dataclasses import dataclass

from astropy.coordinates import SkyCoord

from ..errors import NoDataError, UsageError
from ..io.legacy_surveys.headers import NORTHERN_LIMIT


@dataclass(frozen=True)
class Region:
    """The north (BASS and MzLS) or the south (DECam) of one release.

    ``layer`` is its name in the viewer, and ``folder`` that of its files.
    """

    layer: str
    folder: str
    bands: str

    @property
    def is_north(self) -> bool:
        """Whether BASS took its g and r."""
        return self.folder.endswith("north")

    def available(self, bands: str | None) -> str:
        """Return those of ``bands`` that it has, or by default all its own."""
        found = "".join(band for band in self.bands if band in (bands or self.bands))
        if not found:
            raise NoDataError(f"{self.layer} has no band {bands}; choose from {self.bands}.")
        return found


_DR9_NORTH = Region("ls-dr9-north", "dr9/north", "grz")
_DR9_SOUTH = Region("ls-dr9-south", "dr9/south", "grz")
_DR10_SOUTH = Region("ls-dr10-south", "dr10/south", "griz")
_DR11_NORTH = Region("ls-dr11-north", "dr11/north", "grz")
# The viewer's ls-dr11-south silently leaves out i.
_DR11_SOUTH = Region("ls-dr11-south-griz", "dr11/south", "griz")

#: The region that each layer uses in the north, and in the south. DR10 has no north of its own.
LAYERS = {
    "ls-dr9": (_DR9_NORTH, _DR9_SOUTH),
    "ls-dr9-north": (_DR9_NORTH, _DR9_NORTH),
    "ls-dr9-south": (_DR9_SOUTH, _DR9_SOUTH),
    "ls-dr10": (_DR9_NORTH, _DR10_SOUTH),
    "ls-dr10-south": (_DR10_SOUTH, _DR10_SOUTH),
    "ls-dr11": (_DR11_NORTH, _DR11_SOUTH),
    "ls-dr11-north": (_DR11_NORTH, _DR11_NORTH),
    "ls-dr11-south": (_DR11_SOUTH, _DR11_SOUTH),
    "ls-dr11-south-griz": (_DR11_SOUTH, _DR11_SOUTH),
}


def checked_layer(layer: str) -> str:
    """Refuse any other layer, since the viewer's other surveys have other units and cameras."""
    name = str(layer).lower()
    if name not in LAYERS:
        raise UsageError(f"there is no layer {layer!r}; choose one of {', '.join(LAYERS)}.")
    return name


def checked_bands(bands: str | Iterable[str] | None, layer: str) -> str | None:
    """Spell ``grz``, ``g,r,z`` or a list of bands as letters in order of wavelength."""
    if bands is None:
        return None
    letters = set("".join(bands).lower()) - {",", " "}
    _, south = LAYERS[layer]
    if not letters or not letters <= set(south.bands):
        raise UsageError(f"{layer} has no bands {bands!r}; choose from {south.bands}.")
    return south.available("".join(letters))


def region_at(position: SkyCoord, layer: str) -> Region:
    """Choose the side as the survey does. Asking the viewer for a joined layer could splice two cameras."""
    north, south = LAYERS[layer]
    return north if position.dec.deg >= NORTHERN_LIMIT and position.galactic.b.deg > 0 else south
