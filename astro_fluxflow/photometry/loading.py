"""Open whatever is to be measured as a `Frame`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import smoothing
from ..arrays.out_of_core import View, stored
from ..arrays.types import Image
from ..arrays.windows import Tile, Window, corner, cut, shifted, widened
from ..cautions import caution
from ..errors import InputError, argument
from ..io.fits_files import blaming
from ..io.images.coadd import Band, Coadd
from ..io.images.labels import choose_bands
from ..io.images.reader import name_of, read_coadd
from ..io.output.bands import Flag, without
from ..io.output.headers import unit_cards
from ..io.output.reader import calibrated, opened_result
from ..io.output.result import Result
from ..psf.seeing import ASSUMED_FWHM, psf_files
from ..superres.field import Field, fields_of
from .frame import Frame, FrameBand, frame_from_result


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
        if (filled := bits & Flag.FILLED != 0).any():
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


def _from_coadd(coadd: Coadd, band: str | None, psf: Any, fwhm: Any) -> Frame:
    planes = tuple(coadd.planes[index] for index in choose_bands(coadd.bands, band))
    fields = fields_of(replace(coadd, planes=planes), psf, fwhm, assume=True)
    return Frame(
        bands=tuple(_coadd_band(coadd, plane, fields.pop(0)) for plane in planes),
        is_cube=coadd.is_cube and band is None,
        wcs=coadd.wcs,
        shape=coadd.input_shape,
        unit=coadd.unit,
        target=None,
        files=coadd.files | psf_files(psf),
    )


def _sharpened(source: Any, band: str | None, zero_point: float | None, stack: ExitStack) -> Frame | None:
    if isinstance(source, Result):
        return frame_from_result(calibrated(source, unit_cards(source.unit), zero_point), band)
    result = stack.enter_context(opened_result(source, band, zero_point))
    if result is None:
        stack.close()
        return None
    return frame_from_result(result, None)


@contextmanager
def load(source: Any, *, band: str | None, psf: Any, fwhm: Any, **reading: Any) -> Iterator[Frame]:
    """Open an output of `superresolve`, or a coadd with the options of `read_coadd` and its PSF."""
    name = name_of(source)
    with ExitStack() as stack:
        with blaming(name):
            frame = _sharpened(source, band, reading["zero_point"], stack)
            settled = {**reading, "psf": psf, "fwhm": fwhm, "zero_point": None} if frame else reading
            given = [option for option, value in settled.items() if value is not None]
            if given and (frame or isinstance(source, Coadd)):
                raise InputError(f"it already holds its own {argument(given[0])}; leave that out.")
        if frame is None and not isinstance(source, Coadd):
            source, band = read_coadd(source, band=band, **reading), None
        with blaming(name):
            frame = frame or _from_coadd(source, band, psf, fwhm)
            del source
            yield frame
