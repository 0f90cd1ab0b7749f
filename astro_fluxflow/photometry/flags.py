"""What can be wrong with a catalogue row."""

from enum import IntFlag
from functools import reduce

import numpy as np
from scipy import ndimage, spatial

from ..arrays.masks import grow
from ..arrays.out_of_core import loaded
from ..arrays.parallel import in_threads
from ..arrays.pyramid import bin_pixels
from ..arrays.types import Array, Image, Mask
from ..io.output.bands import Flag
from ..runtime.band_threads import map_bands
from .cutouts import batches, squared_distance
from .deblending import find_hosts
from .model import ImageModel, Sources


class SourceFlag(IntFlag):
    """The bits of a catalogue's ``flags``. In a cube, a fault in any band sets one."""

    #: The source is saturated, or lies in the unsharpened halo of one that is.
    SATURATED = 1
    #: The data end on or near the source.
    EDGE = 2
    #: Some of the source's pixels are unknown, and were inferred.
    MISSING_DATA = 4
    #: Neighbours give over a twentieth of the light at the source.
    BLENDED = 8
    #: The sharpened image, or the fitted profile, fails to fit the observed pixels.
    POOR_FIT = 16
    #: The observed pixels do not show a source here.
    UNSUPPORTED = 32
    #: The shape could not be measured.
    NO_SHAPE = 64
    #: There is no data at this position.
    NO_DATA = 128
    #: The source is no more than a piece of a trail, a bad column or a step in the sky.
    ARTEFACT = 256
    #: Much of the light is in an arc, arms, a ring or knots, which are counted but may not be the source's.
    IRREGULAR = 512


#: The flags of a position that no image has data at.
OFF_IMAGE = SourceFlag.NO_DATA | SourceFlag.UNSUPPORTED | SourceFlag.NO_SHAPE


def flag_counts(flags: Array) -> dict[str, int]:
    """Count the rows that have each `SourceFlag`, leaving out the flags that none has."""
    counts = {name: int(np.count_nonzero(flags & int(flag))) for name, flag in SourceFlag.__members__.items()}
    return {name: count for name, count in counts.items() if count}


def count_rows(count: int) -> str:
    """Say how many rows there are."""
    return "1 row" if count == 1 else f"{count} rows"


def describe_rows(flags: Array) -> str:
    """Say how many rows there are, and how many have each flag."""
    description = f"{count_rows(len(flags))}, {np.count_nonzero(flags)} flagged"
    counts = ", ".join(f"{name} {count}" for name, count in flag_counts(flags).items())
    return f"{description} ({counts})" if counts else description


_FROM_PIXELS = {
    SourceFlag.SATURATED: Flag.SATURATED | Flag.UNSHARPENED,
    SourceFlag.EDGE: Flag.EDGE,
    SourceFlag.MISSING_DATA: Flag.FILLED,
}
_SIZES = (15, 31, 63, 125, 243)
# In half-light radii: a disc has a twentieth of its light beyond the first. The second is for a field
# without blank sky, where a galaxy's outer parts may have been taken off as sky.
_EXTENT = 2.8
_EXTENT_WITHOUT_SKY = 6.0
# The sharpened image fits poorly where its mean squared residual exceeds this many variances, plus
# the square of this fraction of the light.
_POOR_VARIANCES = 3
_POOR_FRACTION = 0.05

# Lines through a source are tried at these angles. Each is sampled at these many FWHM beyond the source's
# own light, and compared with lines this many FWHM to either side. A longer line would stray from a trail.
_ANGLES = np.radians(np.arange(0, 180, 3))
_STEPS = np.linspace(0, 12.25, 9)
_ASIDE = 4.0
# A line is an artefact if it stands out by this fraction of the source's peak, and by this many sigma.
_LINE_CONTRAST = 0.3
_LINE_SNR = 1.3
# An arm alone shows nothing if parts of it are this many times as bright as the source: they are neighbours.
_OUTSHONE = 3


def cut_off(model: ImageModel, sources: Sources) -> Mask:
    """Say which sources reach past the data.

    A galaxy that fills the image passes for sky in detection, so its segment does not show this.
    """
    positions = sources.position
    empty = ~reduce(np.logical_and, (band.has_data() for band in model.frame.bands))
    to_gap = spatial.KDTree(np.argwhere(grow(~empty, 1) & empty)).query(positions)[0]
    to_frame = np.minimum(positions + 1, empty.shape - positions).min(axis=1)
    extent = _EXTENT_WITHOUT_SKY if any(each.error for each in model.backgrounds) else _EXTENT
    return np.minimum(to_gap, to_frame) < extent * sources.radius


def pixel_faults(model: ImageModel, positions: Image, extent: Image) -> Array:
    """Flag what lies within two sigma of each source, whose covariance without the PSF is ``extent``."""
    frame = model.frame
    flags = np.zeros(len(positions), int)
    seen = extent + np.eye(2) * model.fwhm**2 / 4
    on_image = np.broadcast_to(True, frame.survey_shape)
    near = [
        (cutouts, cutouts.cut(on_image) & (squared_distance(*cutouts.offsets(), seen[cutouts.index]) < 4))
        for cutouts in batches(positions, 4 * np.sqrt(np.linalg.eigvalsh(seen)[:, 1]) + 1, _SIZES)
    ]
    marked = reduce(np.bitwise_or, (band.flags for band in frame.bands))
    for cutouts, inside in near:
        bits = np.bitwise_or.reduce(cutouts.cut(marked) * inside, axis=(1, 2))
        flags[cutouts.index] = sum(int(flag) * (bits & int(mask) != 0) for flag, mask in _FROM_PIXELS.items())

    def fits_poorly(index: int) -> Mask:
        poor = np.zeros(len(positions), bool)
        stored = frame.bands[index].residual
        if stored is not None:
            maps = loaded(stored), model.light[index], model.weight[index]
            for cutouts, inside in near:
                residual, light, weight = map(cutouts.cut, maps)
                excess = residual**2 - _POOR_VARIANCES - _POOR_FRACTION**2 * light**2 * weight
                poor[cutouts.index] = (excess * inside).sum(axis=(1, 2)) > 0
        return poor

    for poor in map_bands(fits_poorly, range(len(frame.bands))):
        flags[poor] |= SourceFlag.POOR_FIT
    return flags


def _smoothed_light(model: ImageModel) -> Image:
    """Add the bands in units of their noise, bin them by two and smooth them. It is NaN off the data."""
    even = tuple(slice(length - length % 2) for length in model.light.shape[1:])
    total = sum(
        bin_pixels(light[even], 2) / np.float32(rms)
        for light, rms in zip(model.light, model.rms, strict=True)
    )
    known = model.weight[:, *even][:, ::2, ::2].any(axis=0)
    return np.pad(np.where(known, ndimage.gaussian_filter(total, 1), np.nan), 1, constant_values=np.nan)


def _along_arms(values: Image) -> Image:
    """Return the level that most of both arms exceed. They are the last two axes, and NaN is off the image.

    An arm alone is less telling, and counts for less.
    """
    known = np.isfinite(values).sum(axis=-1, keepdims=True)
    quartile = np.take_along_axis(np.sort(values, axis=-1), known // 4, axis=-1)
    arms = np.where(2 * known > values.shape[-1], quartile, np.nan)[..., 0]
    return np.fmin.reduce(arms, axis=-1) * np.where(np.isnan(arms).any(axis=-1), 0.6, 1)


def on_artefact(model: ImageModel, sources: Sources) -> Mask:
    """Say which sources lie on a straight ridge or edge that runs on, both ways, far beyond them."""
    image = _smoothed_light(model)
    # In a crowded field, the scatter of the sources takes the place of the noise.
    known = image[::4, ::4][np.isfinite(image[::4, ::4])]
    noise = np.ptp(np.quantile(known, [0.5, 0.8413])) if len(known) else 0

    def sample(y: Image, x: Image) -> Image:
        rows = (y / 2 + 1.25).clip(0, image.shape[0] - 1).astype(np.int32)
        columns = (x / 2 + 1.25).clip(0, image.shape[1] - 1).astype(np.int32)
        return image.take(rows * image.shape[1] + columns)

    def test(chosen: Array) -> Mask:
        y, x = sources.position[chosen].T.astype(np.float32)
        start = np.maximum(3.5 * model.fwhm, 1.5 * sources[chosen].radius)
        arm = start[:, None] + model.fwhm * _STEPS
        along = np.stack([arm, -arm], axis=1)[:, None].astype(np.float32)
        sine, cosine = np.array([np.sin(_ANGLES), np.cos(_ANGLES)], np.float32)[..., None, None]
        line_y = y[:, None, None, None] + along * sine
        line_x = x[:, None, None, None] + along * cosine
        line = sample(line_y, line_x)
        peak = sample(y, x)
        least = np.maximum(_LINE_CONTRAST * peak, _LINE_SNR * noise)
        is_lone = (np.isnan(line).mean(axis=-1) > 0.5).any(axis=-1)
        outshone = line > _OUTSHONE * np.maximum(peak, least)[:, None, None, None]
        crosses_neighbours = is_lone & (outshone.sum(axis=(-2, -1)) > 1)
        # A ridge is bright along both of its arms, or along the one that is on the image.
        source, angle = np.nonzero((_along_arms(line) > least[:, None]) & ~crosses_neighbours)
        found = np.zeros(len(chosen), bool)
        for aside in (_ASIDE * model.fwhm, -_ASIDE * model.fwhm):
            beside = sample(
                line_y[source, angle] + aside * cosine[angle], line_x[source, angle] - aside * sine[angle]
            )
            contrast = _along_arms(line[source, angle] - beside)
            found[source[contrast > least[source]]] = True
        return found

    # The halo of a much brighter galaxy would pass for an edge.
    strength = model.strength(sources.flux)
    host, peak, beneath = find_hosts(sources, strength, model.fwhm)
    in_halo = (strength[host] > 10 * strength) & (2 * beneath > _LINE_CONTRAST * peak)
    chunks = np.array_split(np.arange(len(sources)), len(sources) // 128 + 1)
    return np.concatenate(list(in_threads(test, chunks))) & ~in_halo
