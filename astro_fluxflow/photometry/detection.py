"""Segment an image into candidate sources. The observed pixels decide later which are real."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sep
from astropy.stats import gaussian_fwhm_to_sigma
from numpy.typing import NDArray
from scipy import ndimage, sparse, spatial

from ..arrays import pyramid
from ..arrays.mesh import Mesh
from ..arrays.out_of_core import ImageLike
from ..arrays.parallel import in_threads
from ..arrays.types import Array, Image
from ..arrays.windows import strips
from ..runtime.band_threads import map_bands
from .background import Background
from .frame import Frame

Labels = NDArray[np.int32]

# The threshold of a sharpened image, in sigma of the input a survey pixel.
_SHARP_THRESHOLD = 0.4
# The threshold of an ordinary coadd, in sigma of the image filtered by its seeing.
_PLAIN_THRESHOLD = 2.0
# A saddle higher than this fraction of a peak makes it part of its neighbour, such as a spiral arm.
# The seeing fills in the saddles of an ordinary coadd.
_SHARP_SADDLE = 0.5
_PLAIN_SADDLE = 0.85
# In FWHM of the seeing: peaks closer than this must be brighter to count as two.
_CLOSE = 1.6
_BACKGROUND_CELL = 128
# In survey pixels: a strip of this area stays in the processor's cache.
_STRIP_PIXELS = 1 << 17
_NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))
# In sigma of the light above its saddle: how far a peak's segment reaches down a brighter source's slope.
_SLOPE_REACH = 3

# In errors of a star's flux: what a peak must hold above the threshold, and above the saddle to a
# brighter peak, at least and however close.
_LEAST_ALONE = 1.5
_LEAST_BESIDE = 2.5
_ENOUGH_BESIDE = 12

# In pixels of a sharpened image, 0.131" each: a star's core, and the least offset of a galaxy under it.
_CORE = 3.5
_LEAST_OFFSET = 3.0
# Up to this many peaks, linked by steps of these many pixels, may share a galaxy.
_MOST_IN_CLUSTER = 4
_CLUSTER = 14
# A sharpened star has this fraction of its core's light outside the core, or less.
_STAR_WINGS = 0.08
# In errors of a star's flux: the least light of a hidden galaxy, and of the star that hides it.
_LEAST_HIDDEN = 10


def extract(image: Image, threshold: float, **options: Any) -> tuple[Array, Labels]:
    """Run SEP with room for however crowded ``image`` is, and leave its limits as they were."""
    image = np.require(image, np.float32, ["C", "W"])
    limits = sep.get_extract_pixstack(), sep.get_sub_object_limit()
    stack, children = limits
    try:
        while True:
            try:
                return sep.extract(image, threshold, segmentation_map=True, **options)
            except Exception as error:  # SEP raises no narrower class.
                if "pixel buffer full" in str(error) and stack <= image.size:
                    stack = min(4 * stack, image.size + 1000)
                    sep.set_extract_pixstack(stack)
                elif "deblending overflow" in str(error) and children <= image.size:
                    children *= 8
                    sep.set_sub_object_limit(children)
                else:
                    raise
    finally:
        sep.set_extract_pixstack(limits[0])
        sep.set_sub_object_limit(limits[1])


@dataclass(frozen=True)
class Footprints:
    """The pixels of ``count`` sources, row by row, each with the index of its ``owner``."""

    rows: Array
    columns: Array
    owner: Array
    count: int

    @classmethod
    def from_labels(cls, labels: Labels, count: int) -> "Footprints":
        """List the pixels labelled 1 to ``count``."""
        pixels = np.flatnonzero(labels != 0)
        rows, columns = (axis.astype(np.int32) for axis in np.divmod(pixels, labels.shape[1]))
        return cls(rows, columns, labels.take(pixels) - 1, count)

    def values(self, image: Array) -> Array:
        """Return an image's value at each listed pixel."""
        return image[self.rows, self.columns]

    def beside(self, image: Array, step: tuple[int, int]) -> Array:
        """Return an image's value a (y, x) ``step`` from each listed pixel, or at its edge."""
        height, width = image.shape
        index = (self.rows + step[0]).clip(0, height - 1).astype(np.intp)
        index *= width
        index += (self.columns + step[1]).clip(0, width - 1)
        return image.take(index)

    def __getitem__(self, pixels: Array) -> "Footprints":
        """Select pixels."""
        return Footprints(self.rows[pixels], self.columns[pixels], self.owner[pixels], self.count)

    def chunks(self, length: int = _STRIP_PIXELS) -> list[slice]:
        """Divide the pixels into runs, by default ones that stay in the cache. There is at least one."""
        return [slice(start, start + length) for start in range(0, len(self.owner) + 1, length)]

    def total(self, values: Array = None) -> Image:
        """Sum a value of each pixel over each source, or count its pixels."""
        total = np.zeros(self.count)
        # NumPy widens both arrays to 64 bits, which for all pixels at once would raise the peak memory.
        for pixels in self.chunks(8 * _STRIP_PIXELS):
            total += np.bincount(self.owner[pixels], None if values is None else values[pixels], self.count)
        return total

    def reassigned(self, new: Array, count: int | None = None) -> "Footprints":
        """Give each source's pixels to source ``new`` of it, or to none where that is negative."""
        owner = new.astype(np.int32)[self.owner]
        kept = owner >= 0
        count = int(new.max(initial=-1)) + 1 if count is None else count
        return Footprints(self.rows[kept], self.columns[kept], owner[kept], count)

    def moments(self, values: Image) -> tuple[Image, Image]:
        """Return each source's (y, x) centroid and covariance, weighted by positive ``values``."""
        weight = values.clip(0)
        weight[(self.total(weight) == 0)[self.owner]] = 1

        def means(terms: Callable[[Footprints], Sequence[Image]]) -> Image:
            def sums(pixels: slice) -> Image:
                part = self[pixels]
                return np.array([part.total(weight[pixels] * term) for term in terms(part)])

            return sum(in_threads(sums, self.chunks())) / total

        def squares(part: Footprints) -> tuple[Image, Image, Image]:
            y = part.rows - centre[0].take(part.owner)
            x = part.columns - centre[1].take(part.owner)
            return y * y, y * x, x * x

        total = self.total(weight).clip(1e-300)
        centre = means(lambda part: (part.rows.astype(float), part.columns.astype(float)))
        yy, xy, xx = means(squares)
        return centre.T, np.transpose([[yy, xy], [xy, xx]])


def _basins(image: Image, threshold: float) -> tuple[Footprints, Labels]:
    """Give each pixel that SEP detects to the peak that is reached by climbing from it.

    SEP's own deblending deals out pixels at random, so that any change to the image changes every blend.
    """
    objects, labels = extract(
        image, threshold, minarea=3, filter_kernel=None, clean=False, deblend_nthresh=1, deblend_cont=1
    )
    found = Footprints.from_labels(labels, len(objects))
    values = found.values(image)
    labels[found.rows, found.columns] = np.arange(1, len(values) + 1)

    def climb(pixels: slice) -> tuple[Image, Array]:
        """Return each pixel's steepest slope, and the pixel that it leads to."""
        part = found[pixels]
        uphill = part.values(labels) - 1
        steepest = np.zeros(len(uphill), values.dtype)
        for step in _NEIGHBOURS:
            slope = (part.beside(image, step) - values[pixels]) / math.hypot(*step)
            uphill = np.where(slope > steepest, part.beside(labels, step) - 1, uphill)
            steepest = np.maximum(slope, steepest)
        return steepest, uphill

    steepest, uphill = map(np.concatenate, zip(*in_threads(climb, found.chunks()), strict=True))
    is_peak = steepest == 0
    while not is_peak[uphill].all():
        uphill = uphill[uphill]
    owner = (np.cumsum(is_peak, dtype=np.int32) - 1)[uphill]
    labels[found.rows, found.columns] = owner + 1
    return Footprints(found.rows, found.columns, owner, int(is_peak.sum())), labels


def _borders(found: Footprints, labels: Labels, image: Image) -> tuple[Array, Array, Image]:
    """List each pair of touching pixels of two segments, both ways round, with the lower value."""

    def touching(step: tuple[int, int]) -> list[tuple[Array, Array, Image]]:
        other = found.beside(labels, step) - 1
        at = np.flatnonzero((other >= 0) & (other != found.owner))
        border = found[at]
        level = np.minimum(border.values(image), border.beside(image, step))
        return [(border.owner, other[at], level), (other[at], border.owner, level)]

    pairs = itertools.chain(*in_threads(touching, ((0, 1), (1, 0), (1, 1), (1, -1))))
    first, second, levels = map(np.concatenate, zip(*pairs, strict=True))
    return first, second, levels


def _peaks(found: Footprints, values: Image) -> tuple[Image, Image]:
    """Return each segment's highest value and its (y, x)."""
    peak = np.zeros(found.count, values.dtype)
    np.maximum.at(peak, found.owner, values)
    top = values == peak[found.owner]
    summit = np.zeros((found.count, 2))
    summit[found.owner[top]] = np.transpose([found.rows[top], found.columns[top]])
    return peak, summit


def _trimmed(found: Footprints, values: Image, saddle: Image, parent: Array) -> Footprints:
    """Return to each peak's ``parent`` the slope that lies behind the peak, and so climbs to it."""
    centre, covariance = found.moments(values - saddle[found.owner])
    precision = np.linalg.inv(covariance + np.eye(2) * (_CORE / _SLOPE_REACH) ** 2)
    owner = found.owner.copy()
    pixels = np.arange(len(owner))
    while len(pixels):
        pixels = pixels[parent[owner[pixels]] != owner[pixels]]
        own = owner[pixels]
        offset = np.transpose([found.rows[pixels], found.columns[pixels]]) - centre[own]
        pixels = pixels[np.einsum("ni,nij,nj->n", offset, precision[own], offset) > _SLOPE_REACH**2]
        pixels = pixels[values[pixels] < saddle[owner[pixels]]]
        owner[pixels] = parent[owner[pixels]]
    return Footprints(found.rows, found.columns, owner, found.count)


def _merge_peaks(
    found: Footprints,
    labels: Labels,
    image: Image,
    threshold: float,
    depth: float,
    error: float,
    close: float,
) -> Footprints:
    """Merge peaks that are weak or whose saddle is above ``depth`` of them. Drop weak, lone ones.

    ``error`` is that of a star's flux. Within ``close`` pixels, only a fourth moment tells two sources
    from one long one, so the weaker must be brighter by the fourth power of their closeness.
    """
    first, second, levels = _borders(found, labels, image)
    values = found.values(image)
    while True:
        peak, summit = _peaks(found, values)
        # Rounded pixels can make two peaks equal.
        rank = np.argsort(np.argsort(peak, kind="stable"))
        uphill = np.flatnonzero(rank[second] > rank[first])
        uphill = uphill[np.argsort(levels[uphill])]
        saddle = np.full(found.count, threshold, values.dtype)
        saddle[first[uphill]] = levels[uphill]
        parent = np.arange(found.count)
        parent[first[uphill]] = second[uphill]
        held = found.total((values - saddle[found.owner]).clip(0)) / error
        beside = parent != np.arange(found.count)
        closeness = close / np.hypot(*(summit - summit[parent]).T).clip(1)
        least = (_LEAST_BESIDE * closeness**4).clip(_LEAST_BESIDE, _ENOUGH_BESIDE)
        merging = np.flatnonzero(beside & ((held < least) | (saddle > depth * peak)))
        if not len(merging):
            weak = held < _LEAST_ALONE
            found = _trimmed(found, values, saddle, parent)
            return found.reassigned(np.where(weak, -1, np.cumsum(~weak) - 1))
        # A peak is judged only once it has gathered the lesser ones above its saddle.
        gathering = parent[merging][saddle[merging] > saddle[parent[merging]]]
        merging = np.setdiff1d(merging, gathering)
        group = _linked(found.count, merging, parent[merging])
        found = found.reassigned(group)
        apart = group[first] != group[second]
        first = group[first[apart]]
        second = group[second[apart]]
        levels = levels[apart]


def _linked(count: int, first: Array, second: Array) -> Array:
    """Label the sets that links between ``first`` and ``second`` make of ``count`` things."""
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _pedestal(found: Footprints, values: Image, threshold: float) -> Image:
    """Return, for each pixel, how far a larger source's light lifts its whole segment above ``threshold``."""
    lowest = np.full(found.count, np.inf, values.dtype)
    np.minimum.at(lowest, found.owner, values)
    return lowest[found.owner] - threshold


def _split_hidden_hosts(found: Footprints, values: Image, error: float) -> Footprints:
    """Give the light around a sharp peak, or a few close ones, its own segment if it is centred elsewhere.

    A galaxy beside a star, or among a quasar's images, has a lower peak or none and was merged into them.
    """
    peak, summit = _peaks(found, values)
    distance = np.hypot(found.rows - summit[found.owner, 0], found.columns - summit[found.owner, 1])
    in_core = distance < _CORE
    rim = abs(distance - _CORE) < 0.5
    core = found.total(values * in_core)
    sharp = np.flatnonzero(
        (peak * found.total(rim) > 3 * found.total(values * rim)) & (core > _LEAST_HIDDEN * error)
    )
    tree = spatial.KDTree(summit[sharp])
    cluster = np.full(found.count, -1)
    cluster[sharp] = _linked(len(sharp), *tree.query_pairs(_CLUSTER, output_type="ndarray").T)

    clusters = found.reassigned(cluster)
    outside = (values * ~in_core)[cluster[found.owner] >= 0]
    rest = clusters.total(outside) - _STAR_WINGS * np.bincount(cluster[sharp], core[sharp])
    centre, covariance = clusters.moments(outside)
    # A nucleus may be a little off the centre of a large, lopsided galaxy.
    least_offset = np.maximum(_LEAST_OFFSET, 0.25 * np.sqrt(np.trace(covariance, axis1=1, axis2=2)))
    hiding = (rest > _LEAST_HIDDEN * error) & (tree.query(centre)[0] > least_offset)
    hiding &= np.bincount(cluster[sharp]) <= _MOST_IN_CLUSTER

    host = np.append(np.where(hiding, found.count + np.cumsum(hiding) - 1, -1), -1)[cluster][found.owner]
    owner = np.where((host >= 0) & ~in_core, host, found.owner).astype(np.int32)
    return Footprints(found.rows, found.columns, owner, found.count + int(hiding.sum()))


@dataclass(frozen=True)
class Candidates:
    """The ``segments`` of proposed sources, and starting values for their fits, in survey pixels.

    ``covariance`` is without the image's PSF, and ``flux`` has a column for each band.
    """

    segments: Footprints
    position: Image
    covariance: Image
    flux: Image


def detection_image(frame: Frame, backgrounds: Sequence[Background], sample: int | None = None) -> Image:
    """Add the bands' images, or one ``sample`` of each, in sigma of the input a survey pixel."""
    zoom = frame.zoom
    shape = frame.survey_shape
    images = [band.image if sample is None else band.samples[sample] for band in frame.bands]
    total = np.zeros(images[0].shape, np.float32)
    coarse = np.empty((len(images), *shape), np.float32)

    def scale(index: int, rows: slice) -> Image:
        noise = Mesh(backgrounds[index].rms.values * np.sqrt(len(images)), shape)
        return frame.bands[index].has_data(rows) / noise.at(rows, slice(0, shape[1]))

    def add_light(rows: slice) -> None:
        fine = slice(rows.start * zoom, rows.stop * zoom)
        for index, image in enumerate(images):
            light = image[fine]
            coarse[index, rows] = pyramid.bin_pixels(light, zoom)
            total[fine] += light * pyramid.repeat(zoom**2 * scale(index, rows), zoom)

    def replace_by_floor(index: int) -> None:
        empty = ~frame.bands[index].has_data()
        floor = sep.Background(coarse[index], mask=empty, bw=_BACKGROUND_CELL, bh=_BACKGROUND_CELL).back()
        # A galaxy that raises the median must not take its neighbours with it, nor dig below the sky.
        np.maximum(floor, backgrounds[index].level.full(), out=coarse[index])

    def subtract_floors(rows: slice) -> None:
        floor = sum(each[rows] * scale(index, rows) for index, each in enumerate(coarse))
        total[rows.start * zoom : rows.stop * zoom] -= pyramid.repeat(floor, zoom)

    list(in_threads(add_light, strips(shape, _STRIP_PIXELS)))
    map_bands(replace_by_floor, range(len(images)))
    list(in_threads(subtract_floors, strips(shape, _STRIP_PIXELS)))
    return total


def _segments(image: Image, zoom: int, fwhm: float) -> tuple[Footprints, Image]:
    """Return the segments, and the light of their own in each of their pixels."""
    width = gaussian_fwhm_to_sigma * fwhm
    # The error of a star's flux, for a PSF whose wings make it a quarter wider than its core.
    star_error = 2 * np.sqrt(np.pi) * 1.25 * width
    threshold = _SHARP_THRESHOLD
    smoothed = image
    if zoom == 1:
        smoothed = ndimage.gaussian_filter(image, 0.8 * width)
        threshold = _PLAIN_THRESHOLD / (0.8**2 * star_error)
    found, labels = _basins(smoothed, threshold)
    error = star_error * zoom**2
    depth = _PLAIN_SADDLE if zoom == 1 else _SHARP_SADDLE
    found = _merge_peaks(found, labels, smoothed, threshold, depth, error, _CLOSE * fwhm * zoom)
    values = (found.values(image) - _pedestal(found, found.values(smoothed), threshold)).clip(0)
    return found if zoom == 1 else _split_hidden_hosts(found, values, error), values


def _summed(segments: Footprints, image: ImageLike) -> Image:
    """Sum an image over each segment, a strip at a time."""

    def in_strip(rows: slice) -> Image:
        pixels = slice(*segments.rows.searchsorted(np.array([rows.start, rows.stop], np.int32)))
        values = image[rows][segments.rows[pixels] - rows.start, segments.columns[pixels]]
        return np.bincount(segments.owner[pixels], values, segments.count).astype(float)

    return sum(in_threads(in_strip, strips(image.shape)), np.zeros(segments.count))


def detect(frame: Frame, backgrounds: Sequence[Background], image: Image) -> Candidates:
    """Segment a `detection_image`, and measure the segments roughly."""
    zoom = frame.zoom
    segments, values = _segments(image, zoom, frame.fwhm)
    sums = [_summed(segments, band.image) for band in frame.bands]
    # Squared light leans to the peak, which a lopsided segment does not move.
    position = (segments.moments(values**2)[0] + 0.5) / zoom - 0.5
    covariance = segments.moments(values)[1] / zoom**2
    if zoom == 1:
        variances, axes = np.linalg.eigh(covariance)
        covariance = axes * (variances - (0.5 * frame.fwhm) ** 2).clip(0.1)[:, None] @ axes.mT
    area = segments.total() / zoom**2
    flux = [total - area * each.level.sample(position) for total, each in zip(sums, backgrounds, strict=True)]
    return Candidates(segments, position, covariance, np.transpose(flux))
