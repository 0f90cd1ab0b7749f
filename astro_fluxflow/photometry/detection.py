"""Propose sources. Whether the data support one is decided later, on the observed pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sep
from astropy.stats import gaussian_fwhm_to_sigma
from scipy import ndimage

from ..arrays import pyramid
from ..arrays.mesh import Mesh
from ..arrays.types import Image
from ..arrays.windows import strips
from ..io.output.bands import Flag
from .background import Background
from .deblending import merge_peaks, split_hidden_hosts
from .frame import Frame
from .segments import Footprints, extract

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
    total = np.zeros(frame.bands[0].image.shape, np.float32)
    for band, background in zip(frame.bands, backgrounds, strict=True):
        image = (band.image if sample is None else band.samples[sample])[:, :]
        empty = band.flags & Flag.NO_DATA != 0
        coarse = np.ascontiguousarray(pyramid.bin_pixels(image, zoom), np.float32)
        floor = sep.Background(coarse, mask=empty, bw=_BACKGROUND_CELL, bh=_BACKGROUND_CELL).back()
        # A galaxy that raises the median must not take its neighbours with it, nor dig below the sky.
        floor = np.maximum(floor, background.level.full())
        noise = Mesh(background.rms.values * np.sqrt(len(backgrounds)), coarse.shape)
        for rows in strips(coarse.shape, 1 << 17):
            fine = slice(rows.start * zoom, rows.stop * zoom)
            scale = ~empty[rows] / noise.at(rows, slice(0, coarse.shape[1]))
            light = image[fine] * zoom**2 - pyramid.repeat(floor[rows], zoom)
            total[fine] += light * pyramid.repeat(scale, zoom)
    return total


def _segments(image: Image, zoom: int, fwhm: float) -> Footprints:
    width = gaussian_fwhm_to_sigma * fwhm
    # The error of a star's flux, for a PSF whose wings make it a quarter wider than its core.
    star_error = 2 * np.sqrt(np.pi) * 1.25 * width
    threshold = _SHARP_THRESHOLD
    if zoom == 1:
        image = ndimage.gaussian_filter(image, 0.8 * width)
        threshold = _PLAIN_THRESHOLD / (0.8**2 * star_error)
    # A fixed number of levels between the threshold and a star's peak would miss shallow saddles.
    objects, labels = extract(
        image, threshold, minarea=3, filter_kernel=None, clean=False, deblend_nthresh=64, deblend_cont=1e-7
    )
    found = Footprints.from_labels(labels, len(objects))
    depth = _PLAIN_SADDLE if zoom == 1 else _SHARP_SADDLE
    found = merge_peaks(found, labels, image, threshold, depth, star_error * zoom**2, _CLOSE * fwhm * zoom)
    return found if zoom == 1 else split_hidden_hosts(found, image, star_error * zoom**2)


def detect(frame: Frame, backgrounds: Sequence[Background], image: Image) -> Candidates:
    """Segment a `detection_image`, and measure the segments roughly."""
    zoom = frame.zoom
    segments = _segments(image, zoom, frame.fwhm)
    values = segments.values(image).clip(0)
    # Squared light leans to the peak, which a lopsided segment does not move.
    position = (segments.moments(values**2)[0] + 0.5) / zoom - 0.5
    covariance = segments.moments(values)[1] / zoom**2
    if zoom == 1:
        variances, axes = np.linalg.eigh(covariance)
        covariance = axes * (variances - (0.5 * frame.fwhm) ** 2).clip(0.1)[:, None] @ axes.mT
    area = segments.total() / zoom**2
    flux = [
        segments.total(segments.values(band.image[:, :])) - area * background.level.sample(position)
        for band, background in zip(frame.bands, backgrounds, strict=True)
    ]
    return Candidates(segments, position, covariance, np.transpose(flux))
