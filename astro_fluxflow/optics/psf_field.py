"""The PSF across a field, as a blend of a few stamps."""

from dataclasses import dataclass

import numpy as np

from ..arrays.types import Image, Shape
from . import psf


@dataclass(frozen=True)
class PSFField:
    """Standard stamps, the fraction of each on a mesh over the field, and where they came from.

    ``source`` is ``stars``, ``file``, ``extension``, ``fwhm``, ``header``, ``psfsize`` or ``assumed``.
    ``bright_count`` counts those of the stars whose widths are precise. A ``doubtful`` PSF is that of one
    peak on a galaxy, which may be a compact companion.
    """

    stamps: Image
    fractions: Image
    source: str
    star_count: int = 0
    bright_count: int = 0
    doubtful: bool = False

    @classmethod
    def uniform(cls, stamp: Image, source: str) -> "PSFField":
        """Use one stamp everywhere."""
        return cls(stamp[None], np.ones((1, 1, 1)), source)

    def used_in(self, window: tuple[slice, slice], shape: Shape) -> list[int]:
        """Index the stamps that contribute to a window of the field, whose size is ``shape``."""
        cells = []
        for span, count, length in zip(window, self.fractions.shape[1:], shape, strict=True):
            first, last = np.clip(np.array([span.start, span.stop]) * count / length - 0.5, 0, count - 1)
            cells.append(slice(int(first), int(last) + 2))
        return np.flatnonzero(self.fractions[:, *cells].any(axis=(1, 2))).tolist()

    def fwhm_arcsec(self) -> Image:
        """Return the FWHM at each node of the mesh."""
        return (
            psf.blended_fwhm(self.stamps, self.fractions.reshape(len(self.stamps), -1).T) * psf.SURVEY_PIXEL
        )
