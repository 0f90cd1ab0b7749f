"""Bring a reference image onto another image's grid, with its flux conserved."""

from dataclasses import dataclass

import numpy as np
from astropy.wcs import WCS

from ..arrays.pyramid import bin_pixels
from ..arrays.types import Image
from ..arrays.windows import Window, corner, overlap, shape_of, whole
from ..errors import InputError
from ..io.wcs import footprint, moved, pixel_arcsec, zoomed
from .images import MismatchError, SkyImage

# In arcsec. Surveys disagree by a few tenths at most.
_LARGEST_OFFSET = 1.5


@dataclass(frozen=True)
class Aligned:
    """Two images over the window they share, NaN wherever either is unknown.

    ``corner`` is the window's first (y, x) pixel in the image. ``offset`` is where the reference
    had its sources less where the image has them, in (y, x) pixels; it has been taken out.
    """

    image: Image
    reference: Image
    corner: Image
    offset: Image


def project(reference: Image, theirs: WCS, ours: WCS, window: Window, offset: Image) -> Image:
    """Interpolate onto pixels no larger than the reference's own, and add these up."""
    from reproject import reproject_interp

    ratio = np.sqrt(np.prod(pixel_arcsec(ours)) / np.prod(pixel_arcsec(theirs)))
    zoom = int(np.ceil(ratio - 1e-3))
    rows, columns = window
    fine = zoomed(ours, (zoom, zoom), (1, 1))
    strips = []
    step = max(2**21 // ((columns.stop - columns.start) * zoom**2), 1)
    for start in range(rows.start, rows.stop, step):
        strip = moved(fine, zoom * (np.array([start, columns.start]) + offset))
        shape = (min(step, rows.stop - start) * zoom, (columns.stop - columns.start) * zoom)
        values = reproject_interp(
            (reference, theirs), strip, shape, return_footprint=False, roundtrip_coords=False
        )
        strips.append(bin_pixels(values, zoom) * (ratio / zoom) ** 2)
    return np.concatenate(strips).astype(np.float32)


def _offset(image: Image, reference: Image, largest: float) -> Image:
    """Cross-correlate the two images, with their brightest sources tamed."""
    from skimage.registration import phase_cross_correlation

    known = np.isfinite(image + reference)
    softening = 10 * np.median(abs(reference[known] - np.median(reference[known]))) + 1e-3 * np.std(
        reference[known]
    )
    ours, theirs = (
        np.where(known, np.arcsinh((each - np.median(each[known])) / softening), 0)
        for each in (image, reference)
    )
    if not (ours.any() and theirs.any()):
        return np.zeros(2)
    offset = phase_cross_correlation(theirs, ours, upsample_factor=50, normalization=None)[0]
    if np.hypot(*offset) > largest:
        raise MismatchError(f'their sources do not line up within {_LARGEST_OFFSET}"; check both WCSs.')
    return offset.astype(float)


def _by_shape(image: SkyImage, reference: SkyImage) -> Image:
    """Bin a reference that has no WCS and covers the same sky."""
    factor = max(len(reference.data) // len(image.data), 1)
    if reference.data.shape != tuple(factor * length for length in image.data.shape):
        raise InputError("their shapes differ and one has no WCS; give both a WCS, or the same shape.")
    return bin_pixels(reference.data, factor)


def align(image: SkyImage, reference: SkyImage, *, fit_offset: bool) -> Aligned:
    """Put ``reference`` on the grid of ``image``, and if asked take out their astrometric offset."""
    ours = image.wcs
    theirs = reference.wcs
    offset: Image = np.zeros(2)
    if ours is None or theirs is None:
        window = whole(image.data.shape)
        projected = _by_shape(image, reference)
    else:
        window = overlap(footprint(theirs, reference.data.shape, ours), image.data.shape)[0]
        if min(shape_of(window)) < 4:
            raise MismatchError("the two images do not overlap on the sky; give matching ones.")
        projected = project(reference.data, theirs, ours, window, offset)
    data = image.data[window]
    if np.count_nonzero(np.isfinite(data + projected)) < 100:
        raise MismatchError("the two images have no data in common; give matching ones.")
    if fit_offset and ours is not None and theirs is not None:
        offset = _offset(data, projected, _LARGEST_OFFSET / min(pixel_arcsec(ours)))
        if offset.any():
            projected = project(reference.data, theirs, ours, window, offset)
    unknown = ~np.isfinite(data + projected)
    ours, theirs = (np.where(unknown, np.nan, each) for each in (data, projected))
    return Aligned(ours, theirs, corner(window), offset)


def sky_offset(wcs: WCS, position: Image, offset: Image) -> tuple[float, float]:
    """Turn an offset of (y, x) pixels at ``position`` into arcsec east and north."""
    start, end = (wcs.pixel_to_world(*each[::-1]).icrs for each in (position, position + offset))
    east, north = (float(each.arcsec) for each in start.spherical_offsets_to(end))
    return east, north
