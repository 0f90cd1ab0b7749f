"""An input as it was stored."""

from dataclasses import dataclass, field
from typing import Any

from astropy.io import fits
from astropy.wcs import WCS

from ..optics.arrays import Shape
from .coadd import Stamp
from .planes import Plane


@dataclass(kw_only=True)
class Layer:
    """One band's image, its uncertainty map, a mask that is true where pixels are unknown, and its PSF."""

    name: str
    data: Plane
    weights: Plane | None = None
    masked: Plane | None = None
    psf: Stamp | None = None


@dataclass(kw_only=True)
class Layers:
    """The bands and what they share, gathered step by step.

    ``weight_kind`` is a key of `WEIGHT_POWERS`, ``hdu`` the index of the first image in its file,
    and ``files`` the name and SHA-256 of each file read, by role.
    """

    bands: list[Layer]
    header: fits.Header
    hdu: int | None = None
    weight_kind: str = "invvar"
    maskbits: Any = None
    psfsize: float | None = None
    wcs: WCS | None = None
    files: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        """The shape of each band."""
        return self.bands[0].data.shape

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each band."""
        return tuple(band.name for band in self.bands)
