"""Open the pixels that photometry measures, from a `Result` or from an ordinary coadd."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from astropy.wcs import WCS

from ..arrays.out_of_core import ImageLike, View, cutout_view, loaded
from ..arrays.pyramid import bin_pixels
from ..arrays.types import Array, Mask, Shape
from ..arrays.windows import Window, corner, scaled, shape_of, shifted
from ..errors import InputError, argument
from ..io.fits_files import blaming
from ..io.images.coadd import Coadd
from ..io.images.labels import choose_bands
from ..io.images.reader import name_of
from ..io.output.bands import Flag
from ..io.output.headers import unit_cards
from ..io.output.precision import Steps, rounded, rounded_weights
from ..io.output.reader import calibrated, opened_result
from ..io.output.result import Result
from ..io.wcs import moved
from ..optics.psf import GaussianMixture, fwhm
from ..optics.psf_field import PSFField
from ..runtime.band_threads import map_bands

#: Sharpened images are measured at this scale, so that results do not depend on their own.
ZOOM = 2
# How far a star's pixels stray from the PSF, as a fraction of their RMS, by where the PSF came from.
# A width alone says nothing of the wings or the ellipticity.
_PSF_ERRORS = {"file": 0.015, "extension": 0.015, "stars": 0.015}
_PSF_ERROR_OF_A_WIDTH = 0.02


@dataclass(frozen=True, kw_only=True)
class FrameBand:
    """One band. ``image`` is what is measured; the other maps are on the survey grid.

    ``psf`` is that of ``observed`` and spans ``psf_window``. ``residual`` is in sigma. ``samples``
    are like ``image``, and are never all in memory.
    """

    name: str
    image: ImageLike
    observed: ImageLike
    invvar: ImageLike
    flags: Array
    residual: ImageLike | None
    psf: PSFField
    psf_window: Window
    samples: tuple[ImageLike, ...] = ()

    def has_data(self, index: slice | Window = slice(None)) -> Mask:
        """Say which pixels of some rows or of a window have data."""
        # NumPy would widen the flags to 64 bits for a member of the enumeration.
        return self.flags[index] & Flag.NO_DATA.value == 0

    def cutout(self, window: Window, zoom: int) -> "FrameBand":
        """Take a window of the survey grid, on which ``image`` has ``zoom`` pixels to one."""
        used = self.psf.used_in(shifted(window, -corner(self.psf_window)), shape_of(self.psf_window))
        return replace(
            self,
            image=cutout_view(self.image, scaled(window, zoom)),
            observed=cutout_view(self.observed, window),
            invvar=cutout_view(self.invvar, window),
            flags=loaded(self.flags, window),
            residual=None if self.residual is None else cutout_view(self.residual, window),
            psf=replace(self.psf, stamps=self.psf.stamps[used], fractions=self.psf.fractions[used]),
            psf_window=shifted(self.psf_window, -corner(window)),
            samples=tuple(cutout_view(each, scaled(window, zoom)) for each in self.samples),
        )


@dataclass(frozen=True, kw_only=True)
class Frame:
    """Bands on the survey grid of ``wcs``. The file's own pixels, of ``shape``, cover the same sky.

    ``target`` is the PSF of a sharpened image, and `None` for an ordinary coadd. ``files`` has the
    name and SHA-256 of each file read, by role.
    """

    bands: tuple[FrameBand, ...]
    is_cube: bool
    wcs: WCS
    shape: Shape
    unit: str | None
    target: GaussianMixture | None
    files: dict[str, tuple[str, str]]

    @property
    def zoom(self) -> int:
        """Pixels of a band's ``image`` to one survey pixel."""
        return 1 if self.target is None else ZOOM

    @property
    def survey_shape(self) -> Shape:
        """The shape of the survey grid."""
        return self.bands[0].flags.shape

    @property
    def fwhm(self) -> float:
        """The typical FWHM of the observed PSF, in survey pixels."""
        return float(np.median([fwhm(band.psf.stamps[0]) for band in self.bands]))

    @property
    def psf_error(self) -> float:
        """The fractional RMS error of the least certain band's PSF."""
        return max(_PSF_ERRORS.get(band.psf.source, _PSF_ERROR_OF_A_WIDTH) for band in self.bands)

    def cutout(self, window: Window) -> "Frame":
        """Take a window of the survey grid, and load its flags. ``shape`` stays that of the whole file."""
        bands = tuple(map_bands(lambda band: band.cutout(window, self.zoom), self.bands))
        return replace(self, bands=bands, wcs=moved(self.wcs, corner(window)))


def _binned(image: ImageLike, factor: int) -> ImageLike:
    if factor == 1:
        return image
    shape = tuple(length // factor for length in image.shape)
    return View(shape, np.float32, lambda window: bin_pixels(image[scaled(window, factor)], factor))


def frame_from_result(result: Result, band: str | None) -> Frame:
    """Take one band, or all, of a result, at the precision that a compressed file would keep."""
    coadd = result.coadd

    def take(index: int) -> FrameBand:
        plane, found = coadd.planes[index], result.band_results[index]
        steps = Steps.of(found.noise, result.scale)
        image, *samples = (
            _binned(rounded(result.band_image(index, each), steps.image), result.scale // ZOOM)
            for each in (None, *range(result.sample_count))
        )
        return FrameBand(
            name=plane.name,
            image=image,
            observed=rounded(plane.data, steps.observed),
            invvar=rounded_weights(found.invvar, found.noise),
            flags=found.flags,
            residual=rounded(found.residual, steps.residual),
            psf=found.psf,
            psf_window=found.psf_window,
            samples=tuple(samples),
        )

    return Frame(
        bands=tuple(map(take, choose_bands(coadd.bands, band))),
        is_cube=coadd.is_cube and band is None,
        wcs=coadd.wcs,
        shape=result.shape[-2:],
        unit=coadd.unit,
        target=result.target,
        files=result.files,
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
    if isinstance(source, Frame):
        yield source
        return
    name = name_of(source)
    with ExitStack() as stack, blaming(name):
        frame = _sharpened(source, band, reading["zero_point"], stack)
        settled = {**reading, "psf": psf, "fwhm": fwhm, "zero_point": None} if frame else reading
        given = [option for option, value in settled.items() if value is not None]
        if given and (frame or isinstance(source, Coadd)):
            raise InputError(f"it already holds its own {argument(given[0])}; leave that out.")
        if frame is None:
            # A sharpened image does without the slow imports that fitting a PSF needs.
            from .coadd_frame import frame_from_coadd

            frame = frame_from_coadd(source, band, psf, fwhm, reading)
        del source
        yield frame
