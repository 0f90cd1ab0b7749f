"""Make a frame of an ordinary coadd, whose noise and PSF must first be measured."""

from typing import Any

import numpy as np

from ..arrays import smoothing
from ..arrays.out_of_core import View, stored
from ..arrays.types import Image
from ..arrays.windows import Tile, Window, corner, cut, shifted, whole, widened
from ..cautions import caution
from ..errors import argument
from ..io.images.coadd import Band, Coadd
from ..io.images.labels import choose_bands
from ..io.images.reader import open_with_other_bands
from ..io.output.bands import Flag, without
from ..psf.seeing import ASSUMED_FWHM, psf_files
from ..superres.field import Field, fields_of
from ..superres.selection import wanted_band
from .frame import Frame, FrameBand


def _coadd_band(coadd: Coadd, band: Band, field: Field) -> FrameBand:
    shape = coadd.shape
    if field.psf.source == "assumed":
        caution(
            f'no star gives the seeing: assuming {ASSUMED_FWHM}"; '
            f"{argument('fwhm')} or {argument('psf')} is better"
        )
    flags = field.on_coadd(shape, field.flags, Flag.NO_DATA)

    def bridged(window: Window) -> Image:
        bits = flags[window]
        image = np.where(bits & Flag.NO_DATA, 0, band.data[window])
        filled = bits & Flag.FILLED != 0
        if filled.any():
            core = shifted(window, -corner(field.window))
            tile = Tile(core, widened(core, smoothing.FILL_REACH))
            data, weight, sky = (cut(each, tile.window) for each in (field.data, field.weight, field.sky))
            image[filled] = (smoothing.fill(data, (weight > 0) | (data != 0)) + sky)[tile.inner][filled]
        return image

    image = stored(View(shape, np.float32, bridged))
    return FrameBand(
        name=band.name,
        image=image,
        observed=image,
        invvar=stored(field.on_coadd(shape, field.invvar)),
        flags=stored(without(flags, Flag.UNSHARPENED)),
        residual=None,
        psf=field.psf,
        psf_window=field.window,
    )


def _read(source: Any, band: str | None, reading: dict[str, Any]) -> tuple[Coadd, Band | None]:
    """Read a coadd, and find the one ``band`` that is wanted. The others help to find its stars."""
    if isinstance(source, Coadd):
        return source, None if band is None else source.planes[choose_bands(source.bands, band)[0]]
    with open_with_other_bands(source, band=band, **reading) as file:
        coadd = file.cutout(whole(file.shape))
        return coadd, wanted_band(file, coadd)


def frame_from_coadd(source: Any, band: str | None, psf: Any, fwhm: Any, reading: dict[str, Any]) -> Frame:
    """Take one band, or all, of a `Coadd` or of what `read_coadd` takes with the options ``reading``."""
    coadd, wanted = _read(source, band, reading)
    fields = fields_of(coadd, psf, fwhm, assume=True, wanted=wanted)
    planes = coadd.planes
    if wanted is not None:
        fields = [field for plane, field in zip(planes, fields, strict=True) if plane is wanted]
        planes = (wanted,)
    return Frame(
        bands=tuple(_coadd_band(coadd, plane, fields.pop(0)) for plane in planes),
        is_cube=coadd.is_cube and wanted is None,
        wcs=coadd.wcs,
        shape=coadd.input_shape,
        unit=coadd.unit,
        target=None,
        files=coadd.files | psf_files(psf),
    )
