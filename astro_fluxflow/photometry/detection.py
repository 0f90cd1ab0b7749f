"""Propose sources. Whether the data support one is decided later, on the observed pixels."""

from collections.abc import Sequence

import numpy as np
import sep
from scipy import ndimage, sparse

from ..arrays import pyramid
from ..arrays.mesh import Mesh
from ..arrays.types import Array, Image
from ..arrays.windows import strips
from ..io.output.bands import Flag
from .frame import Frame
from .segments import Footprints, Labels, extract
from .sky import Sky

# The threshold of a sharpened image, in sigma of the input a survey pixel.
_SHARP_THRESHOLD = 0.4
# The threshold of an ordinary coadd, in sigma of the image filtered by its seeing.
_PLAIN_THRESHOLD = 2.0
# In errors of a star's flux: what a peak must hold above the threshold, and above the saddle to a
# brighter peak, at least and however close.
_LEAST_ALONE, _LEAST_BESIDE, _ENOUGH_BESIDE = 1.5, 2.5, 12
# A saddle higher than this fraction of a peak makes it part of its neighbour, such as a spiral arm.
# The seeing fills in the saddles of an ordinary coadd.
_SHARP_SADDLE, _PLAIN_SADDLE = 0.5, 0.85
# In FWHM of the seeing.
_CLOSE = 1.6
_BACKGROUND_CELL = 128


def stack_bands(frame: Frame, skies: Sequence[Sky]) -> Image:
    """Add the bands' images, less their background, in sigma of the input a survey pixel."""
    zoom, shape = frame.zoom, frame.bands[0].image.shape
    stack = np.zeros(shape, np.float32)
    for band, sky in zip(frame.bands, skies, strict=True):
        empty = pyramid.repeat(band.flags & Flag.NO_DATA != 0, zoom)
        cell = _BACKGROUND_CELL
        coarse = np.ascontiguousarray(pyramid.bin_pixels(band.image, zoom), np.float32)
        floor = sep.Background(coarse, mask=empty[::zoom, ::zoom].copy(), bw=cell, bh=cell).back()
        # A galaxy that raises the median must not take its neighbours with it, nor dig below the sky.
        floor = np.maximum(floor, sky.level.full())
        noise = Mesh(sky.sigma.values * np.sqrt(len(skies)), shape)
        for rows in strips(coarse.shape):
            fine = slice(rows.start * zoom, rows.stop * zoom)
            light = band.image[fine] * zoom**2 - pyramid.repeat(floor[rows], zoom)
            stack[fine] += light * ~empty[fine] / noise.at(fine, slice(0, shape[1]))
    return stack


def _borders(found: Footprints, labels: Labels, image: Image) -> tuple[Array, Array, Image]:
    """List each pair of touching pixels of two sources, both ways round, with the lower value."""
    parts = []
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        rows = (found.rows + down).clip(max=labels.shape[0] - 1)
        columns = (found.columns + across).clip(0, labels.shape[1] - 1)
        other = labels[rows, columns] - 1
        at = np.flatnonzero((other >= 0) & (other != found.owner))
        level = np.minimum(image[found.rows[at], found.columns[at]], image[rows[at], columns[at]])
        parts += [(found.owner[at], other[at], level), (other[at], found.owner[at], level)]
    first, second, levels = map(np.concatenate, zip(*parts, strict=True))
    return first, second, levels


def _prune(
    found: Footprints,
    labels: Labels,
    image: Image,
    threshold: float,
    depth: float,
    error: float,
    close: float,
) -> Footprints:
    """Merge peaks that are weak or whose saddle is above ``depth`` of them. Drop weak, lone ones.

    Within ``close`` pixels, only a fourth moment tells two sources from one long one, so the weaker
    must be brighter by the fourth power of their closeness.
    """
    first, second, levels = _borders(found, labels, image)
    values = found.values(image)
    while True:
        peak = np.zeros(found.count, values.dtype)
        np.maximum.at(peak, found.owner, values)
        uphill = np.flatnonzero(peak[second] > peak[first])
        uphill = uphill[np.argsort(levels[uphill])]
        saddle, parent = np.full(found.count, threshold), np.arange(found.count)
        saddle[first[uphill]], parent[first[uphill]] = levels[uphill], second[uphill]
        held = found.total((values - saddle[found.owner]).clip(0)) / error
        beside = parent != np.arange(found.count)
        summit, top = np.zeros((found.count, 2)), values == peak[found.owner]
        summit[found.owner[top]] = np.transpose([found.rows[top], found.columns[top]])
        closeness = close / np.hypot(*(summit - summit[parent]).T).clip(1)
        least = (_LEAST_BESIDE * closeness**4).clip(_LEAST_BESIDE, _ENOUGH_BESIDE)
        merging = np.flatnonzero(beside & ((held < least) | (saddle > depth * peak)))
        if not len(merging):
            weak = held < _LEAST_ALONE
            return found.reassigned(np.where(weak, -1, np.cumsum(~weak) - 1))
        links = sparse.coo_array((np.ones(len(merging)), (merging, parent[merging])), (found.count,) * 2)
        group = sparse.csgraph.connected_components(links, directed=False)[1]
        found, first, second = found.reassigned(group), group[first], group[second]


def detect(stack: Image, zoom: int, seeing: float) -> Footprints:
    """Segment the result of `stack_bands`, whose input had a FWHM of ``seeing`` survey pixels."""
    width = seeing / 2.355
    star_error = 2 * np.sqrt(np.pi) * 1.25 * width
    image, threshold = stack, _SHARP_THRESHOLD
    if zoom == 1:
        image, threshold = ndimage.gaussian_filter(stack, 0.8 * width), _PLAIN_THRESHOLD / (0.64 * star_error)
    # A fixed number of levels between the threshold and a star's peak would miss shallow saddles.
    objects, labels = extract(
        image, threshold, minarea=3, filter_kernel=None, clean=False, deblend_nthresh=64, deblend_cont=1e-4
    )
    found = Footprints.from_labels(labels, len(objects))
    depth = _PLAIN_SADDLE if zoom == 1 else _SHARP_SADDLE
    return _prune(found, labels, image, threshold, depth, star_error * zoom**2, _CLOSE * seeing * zoom)
