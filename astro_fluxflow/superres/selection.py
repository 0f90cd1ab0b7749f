"""Which bands of an input are written, and which only inform them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..arrays.out_of_core import lower_budget
from ..arrays.windows import whole
from ..io.images.coadd import Band, Coadd
from ..io.images.reader import BandInCube, OpenCoadd
from .field import Field, fields_of

# In pixels. Most maps of a larger cube go to disk in any case, and its tiles have more use for the memory.
_LARGE_AREA = 2500**2
_LARGE_CUBE_BYTES = 32 << 20


@dataclass(frozen=True)
class Selection:
    """A ``coadd`` to sharpen. ``fields`` measures its bands, and then any ``others`` that inform them."""

    coadd: Coadd
    fields: Callable[[], list[Field]]
    others: tuple[str, ...] = ()

    def with_warnings(self, texts: Iterable[str]) -> "Selection":
        """Return a copy whose coadd has these warnings too."""
        return replace(self, coadd=self.coadd.with_warnings(texts))


def wanted_band(image: Coadd | OpenCoadd, coadd: Coadd) -> Band | None:
    """Find the one band that is to be written, in a ``coadd`` that was read from ``image`` with others."""
    if not isinstance(image, BandInCube) or not coadd.is_cube:
        return None
    return next(band for band in coadd.planes if band.cube_index[0] == image.index)


def select(coadd: Coadd, fields: list[Field], wanted: Band | None) -> Selection:
    """Keep only the ``wanted`` band of a measured coadd. The others inform it if their PSF is known."""
    if wanted is None:
        return Selection(coadd, lambda: fields)
    pairs = list(zip(coadd.planes, fields, strict=True))
    own = [field for band, field in pairs if band is wanted]
    others = {
        band.name or str(band.cube_index[0]): field
        for band, field in pairs
        if band is not wanted and field.psf.source != "assumed"
    }
    alone = replace(coadd, planes=(wanted,), is_cube=False)
    return Selection(alone, lambda: [*own, *others.values()], tuple(others))


def whole_image(image: Coadd | OpenCoadd, psf: Any, fwhm: Any) -> Selection:
    """Read all of an image. If all its bands are wanted, they are measured only on request."""
    if len(image.bands) > 1 and math.prod(image.shape) > _LARGE_AREA:
        lower_budget(_LARGE_CUBE_BYTES)
    coadd = image if isinstance(image, Coadd) else image.cutout(whole(image.shape))
    wanted = wanted_band(image, coadd)
    if wanted is None:
        return Selection(coadd, partial(fields_of, coadd, psf, fwhm))
    return select(coadd, fields_of(coadd, psf, fwhm, wanted=wanted), wanted)
