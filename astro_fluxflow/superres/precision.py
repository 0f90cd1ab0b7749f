"""Whether an image is worth the rounding of the integer network."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from ..arrays.types import Shape
from ..errors import InputError, argument
from ..runtime import integer
from ..runtime.model import Model
from .field import Field

log = logging.getLogger(__name__)

# In survey pixels. Below this, the integer network would save under two seconds a band.
_LARGE_AREA = 2000**2
# In survey pixels: the side of what the float network is run on for one bright star.
_CELL = 96
# If this share of such cells holds one, floats alone are faster.
_MOST_BRIGHT = 0.75


def _bright_share(field: Field) -> float:
    """Estimate the share of a field's cells that hold a bright pixel, from every fourth row of them."""
    rows, columns = field.data.shape
    starts = np.arange(0, columns, _CELL)
    peaks = [
        np.maximum.reduceat(field.data[first : first + _CELL].max(axis=0), starts)
        for first in range(0, rows, 4 * _CELL)
    ]
    return float(np.mean(np.array(peaks) > integer.BRIGHT * field.noise))


def _saves_time(shape: Shape, fields: Sequence[Field]) -> bool:
    # A field spans only the data, which may be a small part of a brick.
    spanned = max((math.prod(field.data.shape) for field in fields), default=math.inf)
    is_large = min(math.prod(shape), spanned) > _LARGE_AREA
    return is_large and all(_bright_share(field) < _MOST_BRIGHT for field in fields)


def model_for_image(
    model: Model, precision: str, steps: int, shape: Shape, fields: Sequence[Field], threads: int
) -> Model:
    """Take a model's integer network if it was asked for, or if it can run and saves much time."""
    if not (precision == "int8" or (precision == "auto" and _saves_time(shape, fields))):
        return model
    try:
        if steps > 1:
            raise InputError("the integer network takes only one step")
        return model.in_integers(threads)
    except InputError as error:
        if precision == "int8":
            raise InputError(f"{error}; leave out {argument('precision')}.") from error
        log.debug("the network runs in float32, since %s", error)
        return model
