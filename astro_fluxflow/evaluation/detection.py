"""The paper's way of finding the sources of a reference image."""

import numpy as np
import sep

from ..arrays.types import Array, Image
from ..errors import InputError
from ..photometry.detection import Footprints, Labels, extract

#: Labels of fewer pixels are fragments.
FEWEST_PIXELS = 10
#: In pixels: the background mesh that the paper uses on a reference.
MESH = 32


def without_background(image: Image, cell: int) -> tuple[Image, Image]:
    """Return an image less its unfiltered background mesh and zero where unknown, and its local RMS."""
    unknown = np.isnan(image)
    data = np.ascontiguousarray(np.where(unknown, 0, image), np.float32)
    background = sep.Background(data, mask=unknown, bw=cell, bh=cell, fw=1, fh=1)
    return (data - background.back()) * ~unknown, background.rms()


def segment(image: Image, rms: Image, **options: float) -> tuple[Array, Labels]:
    """Find at least five connected pixels above twice ``rms``."""
    if not np.median(rms) > 0:
        raise InputError("the reference has no noise to set a threshold by; add noise to it.")
    return extract(image, 2.0, err=rms.clip(0.1 * np.median(rms)), minarea=5, filter_type="conv", **options)


def label(image: Image, rms: Image, **options: float) -> tuple[Array, Footprints]:
    """Return the sources of `segment` with their pixels."""
    objects, labels = segment(image, rms, **options)
    return objects, Footprints.from_labels(labels, len(objects))
