"""Pictures of a result's input, output and residual, at one stretch of surface brightness."""

from typing import Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.visualization import LuptonAsinhStretch, make_lupton_rgb

from ..arrays.types import Array, Image
from ..arrays.windows import Window, corner, cut, overlap, scaled, shape_of, square, whole
from ..io.cutouts import pixel_of, side_pixels
from ..io.images.labels import wavelength_rank
from ..io.output.bands import Flag
from ..io.output.result import Result
from ..io.tables.positions import read_position
from ..io.wcs import pixel_arcsec

# In sigma a survey pixel.
_BLACK = -2
_LINEAR = 3
_WHITE = 350
# A typical galaxy is brighter in the redder bands, so they are dimmed for it to look nearly white.
_DIMMING = {1: [1.0], 2: [1.25, 0.8], 3: [1.5, 1, 0.6]}


def _window(result: Result, position: Image | None, side: int) -> Window:
    """Return the square at ``position``, or else the nearest to the middle that mostly holds data."""
    shape = result.coadd.shape
    band = result.band_results[0]
    if position is None:
        if max(shape) <= side:
            return whole(shape)
        data = overlap(band.psf_window, shape)[0]
        extent = np.array(shape_of(data))
        steps = np.meshgrid(*(side * np.arange(-half, half + 1) for half in extent // side // 2 + 1))
        position = np.zeros(2)
        most = -1.0
        for step in sorted(np.reshape(steps, (2, -1)).T, key=lambda each: np.hypot(*each)):
            candidate = corner(data) + extent / 2 + step
            covered = np.mean(cut(band.flags, square(candidate, side), Flag.NO_DATA) & Flag.NO_DATA == 0)
            if covered > most:
                position = candidate
                most = covered
            if most > 0.5:
                break
    return overlap(square(position, side), shape)[0]


def _shown(names: tuple[str, ...]) -> list[int]:
    """Index up to three bands, from red to blue."""
    order = sorted(range(len(names)), key=lambda index: -wavelength_rank(names[index]))
    return [order[0], order[len(order) // 2], order[-1]] if len(order) > 3 else order


def _stretched(bands: Image) -> Array:
    """Stretch up to three bands, in units of the noise, into RGB bytes."""
    if len(bands) == 1:
        low, high = np.arcsinh(np.divide([_BLACK, _WHITE], _LINEAR))
        grey = ((np.arcsinh(bands[0] / _LINEAR) - low) / (high - low)).clip(0, 1)
        return np.stack(3 * [np.rint(255 * grey).astype(np.uint8)], axis=-1)
    if len(bands) == 2:
        bands = np.array([bands[0], bands.mean(axis=0), bands[1]])
    stretch = LuptonAsinhStretch(stretch=4 * _LINEAR, Q=8)
    return make_lupton_rgb(*bands, minimum=_BLACK / 2, stretch_object=stretch)


class Views:
    """A square of a result, of ``size`` or else ``default_size``, drawn as RGB with its lowest row first."""

    def __init__(self, result: Result, center: Any, size: Any, default_size: float) -> None:
        coadd = result.coadd
        position = None if center is None else pixel_of(read_position(center), coadd)
        side = side_pixels(default_size if size is None else size, coadd.wcs)
        self.result = result
        self.window = _window(result, position, side)
        #: The (y, x) survey pixel that was asked for, or else the middle of the window.
        self.position = corner(self.window) + (np.array(shape_of(self.window)) - 1) / 2
        if position is not None:
            self.position = position
        self._chosen = _shown(coadd.bands)
        self.bands = [result.band_results[each] for each in self._chosen]
        self.band_names = [coadd.bands[each] for each in self._chosen]
        # One scale for all bands keeps their colours.
        noise = np.mean([band.noise for band in self.bands])
        self._unit = noise * np.reshape(_DIMMING[len(self.bands)], (-1, 1, 1))
        self._sky = np.reshape([band.sky for band in self.bands], (-1, 1, 1))

    @property
    def centre(self) -> SkyCoord:
        """The ICRS coordinates of ``position``."""
        return self.result.coadd.wcs.pixel_to_world(*self.position[::-1]).icrs

    @property
    def width(self) -> float:
        """The width of the pictures, in arcsec."""
        return shape_of(self.window)[1] * pixel_arcsec(self.result.coadd.wcs)[1]

    def input(self) -> Array:
        """Draw the input."""
        bands = np.array([self.result.coadd.planes[each].data[self.window] for each in self._chosen])
        return _stretched((bands - self._sky) / self._unit)

    def output(self, without: Image | None = None) -> Array:
        """Draw the output, less any cube ``without``, which has every band on the window's output pixels."""
        scale = self.result.scale
        bands = np.array([self.result.band_image(each)[scaled(self.window, scale)] for each in self._chosen])
        if without is not None:
            bands -= without[self._chosen]
        return _stretched((bands * scale**2 - self._sky) / self._unit)

    def residual(self) -> Array:
        """Draw the input less the output as the telescope would have seen it."""
        invvar = np.array([band.invvar[self.window] for band in self.bands])
        in_sigma = np.array([band.residual[self.window] for band in self.bands])
        return _stretched(in_sigma / np.sqrt(np.where(invvar > 0, invvar, np.inf)) / self._unit)
