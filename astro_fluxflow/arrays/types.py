"""The types of arrays, and what differs between NumPy and other array API libraries."""

from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

#: A NumPy or CuPy array, or a torch tensor. Images fill the last two axes.
Array: TypeAlias = Any
Image: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Shape: TypeAlias = tuple[int, ...]


def namespace(array: Array) -> Any:
    """Return the array API namespace of ``array``, which is NumPy for whatever is no other library's."""
    return np if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__") else array_namespace(array)


def clipped(values: Array, low: float | None, high: float | None) -> Array:
    """Limit values by the array's own method, since the array API's ``clip`` makes a GPU wait."""
    return values.clip(low, high)
