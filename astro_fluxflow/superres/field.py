"""Measure each band's sky, noise, PSF and flags over the whole field.

A field too large for memory is measured in panels, whose maps are joined.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from ..arrays import windows
from ..arrays.masks import bounds, closed, grow
from ..arrays.mesh import Mesh, cell_counts
from ..arrays.out_of_core import ImageLike, View, allocate_image, kept, loaded
from ..arrays.types import Image, Mask, Shape
from ..arrays.windows import Tile, Window, corner, cut, holds, shape_of, shifted, strips, widened
from ..background import coverage
from ..background.sky import SkySubtracted, subtract_sky
from ..cautions import caution
from ..errors import InputError
from ..io.images.coadd import Band, Coadd
from ..io.output.bands import Flag
from ..optics.psf import SURVEY_PIXEL
from ..optics.psf_field import PSFField
from ..psf.fitting import fit_psf, peaks_on_coadd, prior_for
from ..psf.peaks import Peaks
from ..psf.seeing import NoSeeingError, check_against_sources, choose_beside, choose_or_assume, choose_psf
from ..psf.star_probability import Prior
from ..psf.star_selection import choose_stars
from ..runtime.band_threads import map_bands

# Sources this many pixels beyond the data are modelled, since their wings reach in.
_MARGIN = 8
# Holes up to twice this wide are inferred from their surroundings.
_HOLE_REACH = 2
# So are bad pixels in patches up to twice this wide, since resampling makes one of them seven.
_PATCH_REACH = 4
#: The maps of a `Field`, and their types.
MAPS = {"data": "f4", "sky": "f4", "weight": "f4", "unsharpened": "f4", "modelled": "?", "flags": "u1"}


# Chooses a band's PSF, given the one that its stars show, if any.
_Choice = Callable[[PSFField | None], PSFField]

# In survey pixels: enough for a panel to see the saturated stars whose halos reach into it.
_PANEL_MARGIN = 128
# The PSF's mesh has this many cells along a panel, and at most so many along the field.
_PANEL_CELLS = 16
_MOST_CELLS = 100
# The noise's mesh has this many, so that they are about as wide as those of one panel, 64 pixels.
_NOISE_CELLS = 58


@dataclass(frozen=True, kw_only=True)
class _Maps:
    """Maps over ``window``, the area of the coadd that holds data, with a margin.

    Attributes
    ----------
    data
        The image less ``sky``. In hidden cores it is the value to show.
    weight
        The relative weight, zero where a pixel is unknown.
    modelled
        Where the sampler may put light.
    unsharpened
        0 where the output is sharpened, 1 where it is the input.
    sigma, whiteness, noise_ratio
        As in `astro_fluxflow.background.noise.Noise`.
    """

    window: Window
    data: ImageLike
    sky: ImageLike
    weight: ImageLike
    modelled: ImageLike
    unsharpened: ImageLike
    flags: ImageLike
    sigma: Mesh
    whiteness: Mesh
    noise_ratio: float | None
    sky_level: float


@dataclass(frozen=True, kw_only=True)
class Field(_Maps):
    """A band's maps, with its ``psf`` and the ``fwhm`` in arcsec at each node of that."""

    psf: PSFField
    fwhm: Image

    @property
    def noise(self) -> float:
        """The median noise of a pixel, at the seeing scale."""
        return float(np.median(self.sigma.values))

    @property
    def invvar(self) -> View:
        """The measured inverse variance, at the seeing scale."""
        # A view that a result keeps must not keep the field's other maps.
        weight = self.weight
        sigma = self.sigma
        return View(weight.shape, "f4", lambda window: weight[window] / sigma.at(*window) ** 2)

    def covered(self, window: Window) -> Mask:
        """Say where the output has pixels."""
        return is_covered(self.flags, window)

    def on_coadd(self, shape: Shape, image: ImageLike, outside: int = 0) -> View:
        """Place one of the field's maps on the whole coadd."""
        origin = corner(self.window)
        return View(shape, image.dtype, lambda window: cut(image, shifted(window, -origin), outside))


def is_covered(flags: ImageLike, window: Window) -> Mask:
    """Say where a window of some flags has pixels."""
    return cut(flags, window, Flag.NO_DATA) & np.uint8(Flag.NO_DATA) == 0


def extent(known: ImageLike) -> Window:
    """Return the window that holds all known pixels, with a margin."""
    return widened(bounds(known), _MARGIN)


def _maps_of(image: SkySubtracted) -> _Maps:
    """Decide where an image can be sharpened. Its arrays are used up."""
    known = image.known
    noise = image.noise
    shown = known | image.cores
    wide = ~closed(shown, _HOLE_REACH)
    covered = ~wide | (closed(shown, _PATCH_REACH) & ~image.blank)
    unsharpened = coverage.unsharpened(image.shared_cores | (wide & image.halos))
    flags = np.zeros(known.shape, np.uint8)
    for flag, where in (
        (Flag.NO_DATA, ~covered),
        (Flag.FILLED, covered & ~known),
        (Flag.SATURATED, image.saturated),
        (Flag.UNSHARPENED, covered & (unsharpened > 0)),
    ):
        flags |= where * np.uint8(flag)
    sky = image.sky
    return _Maps(
        window=image.window,
        flags=kept(flags),
        modelled=kept(grow(covered, _MARGIN)),
        data=kept(np.multiply(image.data, shown, out=image.data)),
        sky=View(known.shape, np.float32, lambda window: sky.at(*window)),
        weight=kept(np.multiply(noise.weight, known, out=noise.weight)),
        unsharpened=kept(unsharpened),
        sigma=noise.sigma,
        whiteness=noise.whiteness,
        noise_ratio=noise.ratio,
        sky_level=float(np.median(sky.values)),
    )


@dataclass(frozen=True)
class _Measured:
    """A band before its PSF is known: its maps, its peaks, and the pixels that can show the PSF."""

    maps: _Maps
    peaks: Peaks
    usable: ImageLike

    @classmethod
    def of(cls, band: Band, window: Window) -> "_Measured":
        image = _sky_subtracted(band, window)
        usable = image.usable
        peaks = peaks_on_coadd(image, usable)
        return cls(_maps_of(image), peaks, kept(usable))

    def fit(self, stars: Peaks | None) -> PSFField | None:
        """Fit the PSF to those of the peaks that are surely stars, if there are any."""
        if stars is None:
            return None
        stars = replace(stars, position=stars.position - corner(self.maps.window))
        return fit_psf(loaded(self.maps.data), loaded(self.usable), self.maps.sigma, stars)

    def with_psf(self, psf: PSFField) -> Field:
        """Finish the field, by flagging the pixels within a seeing width of its edge."""
        fwhm = psf.fwhm_arcsec()
        flags = loaded(self.maps.flags)
        outside = flags & np.uint8(Flag.NO_DATA) != 0
        edge = grow(outside, round(float(np.median(fwhm)) / SURVEY_PIXEL)) & ~outside
        maps = replace(self.maps, flags=kept(flags | edge * np.uint8(Flag.EDGE)))
        return Field(**vars(maps), psf=psf, fwhm=fwhm)


def _sky_subtracted(band: Band, window: Window) -> SkySubtracted:
    pixels = band.cut(window)
    return subtract_sky(window, pixels.data, pixels.known, pixels.saturated, pixels.invvar, pixels.cores)


def fullest_first(band: Band, window: Window) -> list[Tile]:
    """List the panels of a window that hold data, in the window's own pixels."""
    tiles = windows.panels(shape_of(window), _PANEL_MARGIN)
    counts = [np.count_nonzero(cut(band.known, shifted(tile.core, corner(window)))) for tile in tiles]
    return [tiles[index] for index in np.argsort(np.negative(counts), kind="stable") if counts[index]]


def _measured_panels(
    band: Band, window: Window, prior: Prior, choose: _Choice
) -> Iterator[tuple[Tile, Field]]:
    """Measure each panel. One without stars borrows the mean PSF of the nearest that has some."""
    fitted: list[tuple[Image, Image]] = []

    def measure(cutout: Band, position: Image) -> Field:
        measured = _Measured.of(cutout, extent(cutout.known))
        stars = measured.fit(*choose_stars([measured.peaks], [prior]))
        if stars is not None:
            fitted.append((position, stars.stamps[0]))
        elif fitted:
            stars = PSFField.uniform(
                min(fitted, key=lambda each: np.hypot(*(each[0] - position)))[1], "stars"
            )
        return measured.with_psf(choose(stars))

    queue = fullest_first(band, window)
    count = len(queue)
    for rank, tile in enumerate(queue):
        cutout = band.view(shifted(tile.window, corner(window)))
        try:
            yield tile, measure(cutout, corner(tile.core))
        except NoSeeingError:
            if rank >= count:
                raise
            queue.append(tile)  # A later panel may have stars.
        except InputError as error:
            if rank == 0 or np.count_nonzero(loaded(cutout.known)) > _PANEL_MARGIN**2:
                raise
            y, x = corner(tile.core)
            caution(f"leaving out a speck of data in the panel from x = {x}, y = {y}: {error}")


class _Patchwork:
    """A mesh over the whole field, whose cells each take their values from the panel that holds them."""

    def __init__(self, shape: Shape, side: int) -> None:
        cells = cell_counts(shape, side)
        self._centres = (np.moveaxis(np.indices(cells), 0, -1) + 0.5) * np.divide(shape, cells) - 0.5
        self._filled = np.zeros(cells, bool)
        self._layers: dict[object, Image] = {}

    def add(self, key: object, mesh: Mesh, core: Window, origin: Image) -> None:
        """Add a panel's ``mesh``, which starts at ``origin``, to the layer called ``key``."""
        inside = holds(core, self._centres)
        layer = self._layers.setdefault(key, np.zeros(inside.shape, np.float32))
        layer[inside] += mesh.sample(self._centres[inside] - origin)
        self._filled |= inside

    def layers(self) -> Image:
        """Return the layers in order of creation, continued into the cells without data."""
        nearest = ndimage.distance_transform_edt(~self._filled, return_distances=False, return_indices=True)
        return np.array([layer[*nearest] for layer in self._layers.values()])


def _stitch(window: Window, panels: Iterable[tuple[Tile, Field]]) -> Field:
    shape = shape_of(window)
    maps = {name: allocate_image(shape, dtype, tiled=True) for name, dtype in MAPS.items()}
    for rows in strips(shape):
        maps["flags"][rows] = np.full((rows.stop - rows.start, shape[1]), Flag.NO_DATA, np.uint8)
    noise = _Patchwork(shape, windows.PANEL_SIDE // _NOISE_CELLS)
    fractions = _Patchwork(shape, max(windows.PANEL_SIDE // _PANEL_CELLS, max(shape) // _MOST_CELLS))
    stamps = {}
    widths = []
    ratios = []
    levels = []
    sources = []
    stars = 0
    for tile, panel in panels:
        origin = corner(tile.window) + corner(panel.window)
        for name, image in maps.items():
            outside = Flag.NO_DATA if name == "flags" else 0
            image[tile.core] = cut(getattr(panel, name), shifted(tile.core, -origin), outside)
        for name in ("sigma", "whiteness"):
            noise.add(name, getattr(panel, name), tile.core, origin)
        for stamp, fraction in zip(panel.psf.stamps, panel.psf.fractions, strict=True):
            key = hash(stamp.tobytes())
            stamps[key] = stamp
            fractions.add(key, Mesh(fraction, panel.data.shape), tile.core, origin)
        widths.append(panel.fwhm)
        ratios.append(panel.noise_ratio)
        levels.append(panel.sky_level)
        sources.append(panel.psf.source)
        stars += panel.psf.star_count
        del panel
    sigma, whiteness = (Mesh(layer, shape) for layer in noise.layers())
    return Field(
        window=window,
        sigma=sigma,
        whiteness=whiteness,
        noise_ratio=None if ratios[0] is None else float(np.median(np.array(ratios))),
        sky_level=float(np.median(levels)),
        psf=PSFField(np.array([*stamps.values()]), fractions.layers(), sources[0], stars),
        fwhm=np.concatenate(widths),
        **maps,
    )


def fields_of(
    coadd: Coadd, psf: Any, fwhm: Any, *, assume: bool = False, wanted: Band | None = None
) -> list[Field]:
    """Measure every band, with the ``psf`` and ``fwhm`` of `superresolve`.

    A band whose PSF nothing gives is refused, or with ``assume`` gets one whose source is ``assumed``.
    If only one band is ``wanted``, the others are never refused for that.
    """
    extents = [extent(band.known) for band in coadd.planes]
    priors = [prior_for(coadd, band) for band in coadd.planes]
    # The bands that fit in memory find their stars together. A panel has enough of its own.
    small = [index for index, window in enumerate(extents) if max(shape_of(window)) <= windows.PANEL_SIDE]
    found = map_bands(lambda index: _Measured.of(coadd.planes[index], extents[index]), small)
    stars = choose_stars([each.peaks for each in found], [priors[index] for index in small])
    measured = dict(zip(small, zip(found, stars, strict=True), strict=True))
    del found

    def finish(index: int, band: Band, window: Window) -> Field:
        choose = partial(choose_or_assume if assume else choose_psf, coadd, band, psf, fwhm)
        if wanted is not None and band is not wanted:
            choose = partial(choose_beside, wanted, coadd, band, psf, fwhm)
        if index not in small:
            return _stitch(window, _measured_panels(band, window, priors[index], choose))
        own, its_stars = measured.pop(index)
        fitted = own.fit(its_stars)
        chosen = choose(fitted)
        if wanted is None or band is wanted:
            check_against_sources(chosen, fitted, own.peaks, band)
        return own.with_psf(chosen)

    return map_bands(finish, range(len(extents)), coadd.planes, extents)
