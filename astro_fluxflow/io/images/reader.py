"""Read any supported input as a `Coadd`."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from astropy.wcs import WCS

from ...arrays import regrid
from ...arrays.out_of_core import allocate_image, cutout_view, kept, resized, stored
from ...arrays.types import Array, Shape
from ...arrays.windows import Window, corner, shape_of, shifted, strips, whole
from ...cautions import caution, collecting_cautions
from ...errors import InputError, NoDataError
from ...optics.psf import SURVEY_PIXEL
from ...runtime.band_threads import map_bands
from ...warning_filters import restoring_filters
from ..cards import number
from ..fits_files import blaming
from ..legacy_surveys.headers import PSFSIZE_RATIO, is_legacy
from ..wcs import moved, pixel_arcsec, zoomed
from . import joining, masking, noise_checks
from .calibration import Calibration, calibrate
from .coadd import Band, Coadd
from .hdus import RawBand, RawImage
from .inputs import gather
from .labels import WEIGHT_POWERS, choose_bands
from .masking import mask_artifacts

log = logging.getLogger(__name__)

# Pixels of these sizes, in arcsec, are used as they are.
_NATIVE = (0.257, 0.275)
#: A band with fewer measured pixels has no usable data.
# The noise is measured at every other pixel along each axis, and needs 25 such samples.
FEWEST_PIXELS = 100
# A brick is read in one strip.
_STRIP_PIXELS = 13_000_000


def _survey_shape(shape: Shape, pixel: tuple[float, float]) -> Shape:
    """Return the grid of nearly survey-sized pixels whose corners are the input's."""
    if min(pixel) >= _NATIVE[0]:
        return shape
    return tuple(
        max(round(length * size / SURVEY_PIXEL), 1) for length, size in zip(shape, pixel, strict=True)
    )


def _regridded(band: Band[Array], strip: regrid.Strip, *, interpolated: bool) -> Band[Array]:
    """Gather a band's flux into a strip of survey pixels."""
    data, known = strip.average_known(band.data, band.known)
    data = np.where(known, data, np.where(strip.average(band.data == 0) > 0.2, 0, strip.average(band.data)))
    invvar = None
    if band.invvar is not None:
        # Averaging independent pixels lowers the noise, and averaging interpolated ones does not.
        invvar = strip.average(band.invvar * band.known) / strip.gathered ** (2 if interpolated else 1)
    saturated = strip.average(band.saturated) > 0.1
    return replace(band, data=data * strip.gathered, known=known, invvar=invvar, saturated=saturated)


def _read_band(
    take: Callable[[Window], Band], old: Shape, new: Shape, *, interpolated: bool
) -> tuple[Band, int]:
    """Bring a band onto the survey grid a strip at a time, and count its measured pixels."""
    maps: dict[str, Any] = {}
    count = 0
    for rows in strips(new, _STRIP_PIXELS * math.prod(new) // math.prod(old)):
        strip = regrid.Strip(old, new, rows, masking.REACH)
        cutout = take((strip.source, slice(0, old[1])))
        if old != new:
            cutout = _regridded(cutout, strip, interpolated=interpolated)
        elif rows != strip.source:
            cutout = cutout.cut(shifted((rows, slice(0, new[1])), (-strip.source.start, 0)))
        for name, values in cutout.arrays().items():
            if values.shape == new:
                maps[name] = kept(values)
                continue
            if name not in maps:
                maps[name] = allocate_image(new, values.dtype)
            if values.any():
                maps[name][rows] = values
        count += int(np.count_nonzero(cutout.known))
    return replace(cutout, **maps), count


def _stated_seeing(raw: RawImage) -> tuple[float, str] | None:
    if raw.psfsize is not None:
        return raw.psfsize / PSFSIZE_RATIO, "psfsize"
    stated = number(raw.header, "SEEING") or 0
    if 0.4 < stated < 3 and len(raw.bands) == 1 and "pix" not in raw.header.comments["SEEING"].lower():
        return stated, "header"
    return None


def with_data(bands: list[tuple[Band, int]], fewest: int = FEWEST_PIXELS) -> list[Band]:
    """Keep the bands whose count of measured pixels is at least ``fewest``."""
    most = max(count for _, count in bands)
    if most < fewest:
        raise NoDataError(
            f"it has no usable data ({most} measured pixels, {fewest} needed); "
            "choose another band or a larger, covered area."
        )
    for band, count in bands:
        if count < fewest:
            caution(f"band {band.name or '?'} has no data and is left out")
    return [band for band, count in bands if count >= fewest]


@dataclass(frozen=True, kw_only=True)
class CoaddFile:
    """An open input, on its own grid. Its weights are checked against its noise unless ``insisted`` on."""

    raw: RawImage
    chosen: list[RawBand]
    is_cube: bool
    wcs: WCS
    pixel: float
    units: Calibration
    insisted: bool

    @property
    def shape(self) -> Shape:
        """The shape of each band, as stored."""
        return self.raw.shape

    @property
    def bands(self) -> tuple[str, ...]:
        """The names of all the file's bands."""
        return self.raw.names

    def _take(self, raw_band: RawBand, origin: Array, window: Window) -> Band:
        raw = self.raw
        factor = self.units.factor
        cutout = masking.take_band(raw, raw_band, shifted(window, origin), factor)
        if not self.insisted:
            noise_checks.check_weights(cutout, raw.weight_kind, factor, round(2 * SURVEY_PIXEL / self.pixel))
        index = [each is raw_band for each in raw.bands].index(True)
        return replace(
            cutout, seeing=_stated_seeing(raw), psf=raw_band.psf, cube_index=(index, len(raw.bands))
        )

    def cutout(self, window: Window) -> Coadd:
        """Read a window onto the survey's grid."""
        raw = self.raw
        units = self.units
        origin = corner(window)
        old = shape_of(window)
        new = _survey_shape(old, pixel_arcsec(self.wcs))
        takers = (partial(self._take, raw_band, origin) for raw_band in self.chosen)
        bands = with_data(
            map_bands(partial(_read_band, old=old, new=new, interpolated=units.interpolated), takers)
        )
        noise = noise_checks.typical_noise(bands)
        noise_checks.check_range(noise)
        noise_checks.check_unsmoothed(bands)
        survey_pixels = old == new or is_legacy(raw.header)
        bands = mask_artifacts(bands, survey_pixels=survey_pixels)
        bits = None if raw.maskbits is None else resized(cutout_view(raw.maskbits, window), new, np.int32)
        return Coadd(
            planes=tuple(bands),
            is_cube=self.is_cube,
            wcs=zoomed(moved(self.wcs, origin), (new[0] / old[0], new[1] / old[1]), new),
            unit=None if units.customary and not noise_checks.is_legacy_noise(noise) else units.unit,
            header=raw.header,
            hdu=raw.hdu,
            weight_kind=None if bands[0].invvar is None else raw.weight_kind,
            input_pixel=self.pixel,
            input_shape=old,
            factor=units.factor,
            maskbits=None if bits is None else stored(bits),
            files=raw.files,
        )


@dataclass(frozen=True)
class CoaddFiles:
    """Open inputs on one grid, which are read as one cube. ``names`` are theirs in messages."""

    files: list[CoaddFile]
    names: Sequence[object]
    band: str | None

    @property
    def wcs(self) -> WCS:
        """The WCS of the grid, as stored."""
        return self.files[0].wcs

    @property
    def shape(self) -> Shape:
        """The shape of each band, as stored."""
        return self.files[0].shape

    @property
    def bands(self) -> tuple[str, ...]:
        """The names of all the files' bands."""
        return tuple(name for file in self.files for name in file.bands)

    def cutout(self, window: Window) -> Coadd:
        """Read a window onto the survey's grid, leaving out the files that have no data there."""
        names = self.bands
        wanted = [names[index] for index in choose_bands(names, self.band)]

        def read(file: CoaddFile, name: object) -> Coadd | None:
            chosen = [raw_band for raw_band in file.chosen if raw_band.name in wanted]
            try:
                with blaming(name):
                    return replace(file, chosen=chosen).cutout(window) if chosen else None
            except NoDataError:
                caution(f"{name} has no data and is left out")
                return None

        coadds = [each for each in map_bands(read, self.files, self.names) if each is not None]
        if not coadds:
            raise NoDataError("it has no usable data; choose another band or a larger, covered area.")
        cube = joining.joined(coadds, is_cube=self.band is None)
        planes = (replace(band, cube_index=(names.index(band.name), len(names))) for band in cube.planes)
        return replace(cube, planes=tuple(planes))


@dataclass(frozen=True)
class BandInCube:
    """One band of an open input, which is read with the others wherever they can be read.

    ``index`` is its place in the ``cube``.
    """

    alone: CoaddFile | CoaddFiles
    cube: CoaddFile | CoaddFiles
    index: int

    @property
    def wcs(self) -> WCS:
        """The WCS of the grid, as stored."""
        return self.alone.wcs

    @property
    def shape(self) -> Shape:
        """The shape of each band, as stored."""
        return self.alone.shape

    @property
    def bands(self) -> tuple[str, ...]:
        """The names of all the cube's bands."""
        return self.cube.bands

    def cutout(self, window: Window) -> Coadd:
        """Read a window onto the survey's grid."""
        try:
            coadd = self.cube.cutout(window)
        except InputError as error:
            log.info("reading the band without the others: %s", error)
            return self.alone.cutout(window)
        has_band = any(band.cube_index[0] == self.index for band in coadd.planes)
        return coadd if has_band else self.alone.cutout(window)


#: An input that is read a window at a time.
OpenCoadd = CoaddFile | CoaddFiles | BandInCube


def name_of(source: Any) -> object:
    """Return what to blame for a fault in an input."""
    if isinstance(source, str | os.PathLike):
        return source
    if isinstance(source, Coadd):
        return source.name
    return "joined input" if joining.is_several(source) else "input"


@contextmanager
def _open_several(sources: Sequence[Any], band: str | None, options: dict[str, Any]) -> Iterator[CoaddFiles]:
    if not sources:
        raise InputError("it lists no image; give the file of each band.")
    values = {name: joining.one_each(name, value, len(sources)) for name, value in options.items()}
    if len(sources) > 1 and isinstance(options["invvar"], str | os.PathLike):
        raise InputError("one weight file cannot serve several images; give a list with one for each.")
    files: list[CoaddFile] = []
    names = [
        each if isinstance(each, str | os.PathLike) else f"image {at}" for at, each in enumerate(sources)
    ]
    with ExitStack() as stack:
        for index, source in enumerate(sources):
            own = {name: each[index] for name, each in values.items()}
            with blaming(names[index]):
                file = stack.enter_context(_open_one(source, band=None, **own))
                if files:
                    joining.check_same_grid(file.wcs, file.shape, files[0].wcs, files[0].shape)
                joining.check_new_bands(file.raw.names, [name for each in files for name in each.raw.names])
            files.append(file)
        yield CoaddFiles(files, names, band)


def open_coadd(
    source: Any, *, band: str | None = None, **options: Any
) -> AbstractContextManager[CoaddFile | CoaddFiles]:
    """Open what `read_coadd` takes, with its options, without reading its pixels."""
    if joining.is_several(source):
        return _open_several(source, band, {"invvar": None, **options})
    return _open_one(source, band=band, **options)


@contextmanager
def open_with_other_bands(source: Any, *, band: str | None = None, **options: Any) -> Iterator[OpenCoadd]:
    """Open an input as `open_coadd` does, but keep the bands beside ``band`` if the options suit them too."""
    with open_coadd(source, band=band, **options) as alone, ExitStack() as stack:
        file: OpenCoadd = alone
        if band is not None and len(alone.bands) > 1:
            with suppress(InputError):
                cube = stack.enter_context(open_coadd(source, **options))
                file = BandInCube(alone, cube, choose_bands(cube.bands, band)[0])
        yield file


@contextmanager
def _open_one(
    source: Any,
    *,
    band: str | None,
    hdu: int | str | None = None,
    wcs: Any = None,
    invvar: Any = None,
    weight_kind: str | None = None,
    zero_point: float | None = None,
    flux_per: str | None = None,
) -> Iterator[CoaddFile]:
    if weight_kind not in (None, *WEIGHT_POWERS):
        raise InputError(f"weight_kind must be one of {', '.join(WEIGHT_POWERS)}, not {weight_kind!r}.")
    with gather(source, band=band, hdu=hdu, wcs=wcs, invvar=invvar) as (raw, chosen, sky):
        raw.weight_kind = weight_kind or raw.weight_kind
        sky.array_shape = raw.shape
        sides = pixel_arcsec(sky)
        if max(sides) > _NATIVE[1]:
            raise InputError(
                f'its pixels are too coarse ({max(sides):.3g}", the limit is {_NATIVE[1]}"); '
                f"download a Legacy Surveys cutout with pixscale={SURVEY_PIXEL}."
            )
        pixel = math.sqrt(math.prod(sides))
        noise = partial(noise_checks.stored_noise, raw, pixel)
        units = calibrate(raw.header, pixel, zero_point, flux_per, noise)
        yield CoaddFile(
            raw=raw,
            chosen=chosen,
            is_cube=len(raw.bands) > 1 and band is None,
            wcs=sky,
            pixel=pixel,
            units=units,
            insisted=weight_kind is not None,
        )


@restoring_filters()
def read_coadd(
    source: Any,
    *,
    band: str | None = None,
    hdu: int | str | None = None,
    wcs: Any = None,
    invvar: Any = None,
    weight_kind: str | None = None,
    zero_point: float | None = None,
    flux_per: str | None = None,
) -> Coadd:
    """Read a brick, a viewer cutout or a plain image onto the survey's grid.

    Parameters
    ----------
    source : path, `~astropy.io.fits.HDUList`, `~astropy.nddata.CCDData`, `~astropy.nddata.Cutout2D` or array
        The image or cube. A brick's invvar, maskbits and psfsize files are found beside it.
        A list of such inputs, of one sky on one grid and each of other bands, is joined into a cube.
        ``hdu``, ``invvar``, ``weight_kind`` and ``zero_point`` may then be lists too.
    band : str, optional
        The one band to read; planes without names are numbered from 0. By default a cube keeps
        every band that has data.
    hdu : int or str, optional
        The number or name of the image's HDU, in a file that holds several images.
    wcs : `~astropy.wcs.WCS`, `~astropy.io.fits.Header` or path, optional
        Replaces the source's WCS. A file may be FITS or a text header.
    invvar : array or path, optional
        Replaces the source's uncertainty map.
    weight_kind : {"invvar", "weight", "variance", "rms"}, optional
        What the uncertainty map holds. The default is what its cards say, or else ``invvar``.
    zero_point : float, optional
        The AB magnitude of a pixel value of one. It replaces the header's.
    flux_per : {"pixel", "survey-pixel"}, optional
        Whether a value is the flux of its own pixel or, as in a viewer cutout, of 0.262 arcsec.

    Returns
    -------
    `Coadd`
        The bands that have data, with their weights, masks and WCS.

    Raises
    ------
    InputError
        If the input cannot be used. The message names the cause and the remedy.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> coadd = aff.read_coadd(demo)
    >>> coadd.bands, coadd.shape, coadd.unit
    (('i',), (192, 192), 'nanomaggy')
    """
    reading: dict[str, Any] = {"weight_kind": weight_kind, "zero_point": zero_point, "flux_per": flux_per}
    with (
        blaming(name_of(source)),
        collecting_cautions() as cautions,
        open_coadd(source, band=band, hdu=hdu, wcs=wcs, invvar=invvar, **reading) as file,
    ):
        return file.cutout(whole(file.shape)).with_warnings(cautions)
