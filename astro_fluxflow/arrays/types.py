"""The types of arrays, and what differs between NumPy and other array API libraries."""

import math
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, is_torch_namespace
from numpy.typing import NDArray

#: A NumPy or CuPy array, or a torch tensor. Images fill the last two axes.
Array: TypeAlias = Any
Image: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Shape: TypeAlias = tuple[int, ...]


def namespace(array: Array) -> Any:
    """Return the array API namespace of ``array``, which is NumPy for whatever is no other library's."""
    return np if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__") else array_namespace(array)


def on_device(values: Array, xp: Any, device_name: str) -> Array:
    """Put NumPy's values in another namespace, on the device of that name."""
    # CuPy makes arrays on its current device, and its devices have no names.
    return xp.asarray(values, device=device_name) if is_torch_namespace(xp) else xp.asarray(values)


def clipped(values: Array, low: float | None, high: float | None) -> Array:
    """Limit real values by the array's own method, since the array API's ``clip`` makes a GPU wait."""
    # NumPy is three times as fast with both limits as with one.
    return values.clip(-math.inf if low is None else low, math.inf if high is None else high)
