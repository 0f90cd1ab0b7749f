"""Prepare a field of any size, by joining the maps of panels that each fit in memory."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from ..errors import InputError
from ..io import windows
from ..io.coadd import Band, Coadd
from ..io.planes import new_plane
from ..io.record import Flag
from ..io.windows import Tile, Window, corner, cut, holds, shape_of, shifted, strips
from ..optics.arrays import Image, Shape
from ..optics.mesh import Mesh, cell_counts
from ..optics.psf_field import PSFField
from ..optics.star_odds import Prior
from .field import MAPS, Field, extent, subtract_sky, with_psf
from .seeing import NoSeeingError, choose_or_assume, choose_psf
from .star_fits import fit_to_stars, prior_for

log = logging.getLogger(__name__)

# Chooses a band's PSF, given the one that its stars show, if any.
_Choice = Callable[[PSFField | None], PSFField]

# In survey pixels: enough for a panel to see the saturated stars whose halos reach into it.
_MARGIN = 128
# The PSF's mesh has this many cells along a panel, and at most so many along the field.
_PANEL_CELLS, _MOST_CELLS = 16, 100


def fullest_first(band: Band, window: Window) -> list[Tile]:
    """List the panels of a window that hold data, in the window's own pixels."""
    tiles = windows.panels(shape_of(window), _MARGIN)
    counts = [np.count_nonzero(cut(band.known, shifted(tile.core, corner(window)))) for tile in tiles]
    return [tiles[index] for index in np.argsort(np.negative(counts), kind="stable") if counts[index]]


def _measured_panels(
    band: Band, window: Window, prior: Prior, choose: _Choice
) -> Iterator[tuple[Tile, Field]]:
    """Measure each panel. One without stars borrows the mean PSF of the nearest that has some."""
    fitted: list[tuple[Image, Image]] = []

    def measure(part: Band, place: Image) -> Field:
        image = subtract_sky(part, extent(part.known))
        (stars,) = fit_to_stars([image], [prior])
        if stars is not None:
            fitted.append((place, stars.stamps[0]))
        elif fitted:
            stars = PSFField.uniform(min(fitted, key=lambda each: np.hypot(*(each[0] - place)))[1], "stars")
        return with_psf(image, choose(stars))

    queue = fullest_first(band, window)
    count = len(queue)
    for rank, tile in enumerate(queue):
        part = band.cut(shifted(tile.window, corner(window)))
        try:
            yield tile, measure(part, corner(tile.core))
        except NoSeeingError:
            if rank >= count:
                raise
            queue.append(tile)  # A later panel may have stars.
        except InputError as error:
            if rank == 0 or np.count_nonzero(part.known) > _MARGIN**2:
                raise
            y, x = corner(tile.core)
            log.warning("leaving out a speck of data in the panel from x = %d, y = %d: %s", x, y, error)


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


def _stitch(window: Window, parts: Iterable[tuple[Tile, Field]]) -> Field:
    shape = shape_of(window)
    maps = {name: new_plane(shape, dtype, tiled=True) for name, dtype in MAPS.items()}
    for rows in strips(shape):
        maps["flags"][rows] = np.full((rows.stop - rows.start, shape[1]), Flag.NO_DATA, np.uint8)
    noise = _Patchwork(shape, windows.PANEL_SIDE // 58)
    shares = _Patchwork(shape, max(windows.PANEL_SIDE // _PANEL_CELLS, max(shape) // _MOST_CELLS))
    stamps, widths, ratios, levels, sources, stars = {}, [], [], [], [], 0
    for tile, part in parts:
        origin = corner(tile.window) + corner(part.window)
        for name, plane in maps.items():
            outside = Flag.NO_DATA if name == "flags" else 0
            plane[tile.core] = cut(getattr(part, name), shifted(tile.core, -origin), outside)
        for name in ("sigma", "grain"):
            noise.add(name, getattr(part, name), tile.core, origin)
        for stamp, share in zip(part.psf.stamps, part.psf.shares, strict=True):
            stamps[key := hash(stamp.tobytes())] = stamp
            shares.add(key, Mesh(share, part.data.shape), tile.core, origin)
        widths.append(part.fwhm)
        ratios.append(part.noise_ratio)
        levels.append(part.sky_level)
        sources.append(part.psf.source)
        stars += part.psf.star_count
        del part
    sigma, grain = (Mesh(layer, shape) for layer in noise.layers())
    return Field(
        window=window,
        sigma=sigma,
        grain=grain,
        noise_ratio=None if ratios[0] is None else float(np.median(np.array(ratios))),
        sky_level=float(np.median(levels)),
        psf=PSFField(np.array([*stamps.values()]), shares.layers(), sources[0], stars),
        fwhm=np.concatenate(widths),
        **maps,
    )


def fields_of(coadd: Coadd, psf: Any, fwhm: Any, *, assume: bool = False) -> list[Field]:
    """Measure every band, with the ``psf`` and ``fwhm`` of `superresolve`.

    A band whose PSF nothing gives is refused, or with ``assume`` gets one whose source is ``assumed``.
    """
    extents = [extent(band.known) for band in coadd.planes]
    priors = [prior_for(coadd, band) for band in coadd.planes]
    # The bands that fit in memory find their stars together. A panel has enough of its own.
    small = [index for index, window in enumerate(extents) if max(shape_of(window)) <= windows.PANEL_SIDE]
    images = {index: subtract_sky(coadd.planes[index], extents[index]) for index in small}
    stars = dict(
        zip(small, fit_to_stars([*images.values()], [priors[index] for index in small]), strict=True)
    )
    fields = []
    for index, (band, window) in enumerate(zip(coadd.planes, extents, strict=True)):
        choose = partial(choose_or_assume if assume else choose_psf, coadd, band, psf, fwhm)
        if index in small:
            fields.append(with_psf(images.pop(index), choose(stars[index])))
        else:
            fields.append(_stitch(window, _measured_panels(band, window, priors[index], choose)))
    return fields


def fields_in_turn(coadd: Coadd, psf: Any, fwhm: Any) -> Iterator[Field]:
    """Yield `fields_of`, which are not measured until the first is asked for."""
    yield from fields_of(coadd, psf, fwhm)
