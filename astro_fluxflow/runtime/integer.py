"""Run the default network in 8-bit integers, and again in floats around bright sources.

Rounding moves most pixels by a few percent or less. That is lost in the uncertainty of a faint source, but
not in that of a bright one. Which arithmetic a pixel gets depends only on the sky near it, so tiles agree.
"""

import base64
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import onnxruntime
from scipy import ndimage

from ..arrays import pyramid
from ..arrays.masks import grow
from ..arrays.types import Image, Mask
from ..arrays.windows import Window, corner, panels, scaled, shape_of, shifted, widened
from ..flow import faithful
from .card import ModelCard
from .devices import open_session

#: The metadata that may hold, in Base64, a second ONNX file with the network in integers.
METADATA = "astro_fluxflow_int8"
#: In units of the noise. On simulated sky, floats above this cut the error that rounding adds tenfold.
BRIGHT = 64.0
# In survey pixels: floats are kept this far around bright pixels. Half as far doubles that error.
_MARGIN = 8
# In survey pixels: the longest side of what the float network is asked for at once, to bound its memory.
_LONGEST_PATCH = 160


@lru_cache(maxsize=4)
def open_integer(text: str, threads: int) -> onnxruntime.InferenceSession | None:
    """Open the network of some `METADATA`, unless this processor would give its sums wrongly."""
    session = open_session(base64.b64decode(text), "cpu", threads, "int8")[0]
    blank = np.zeros((1, session.get_inputs()[0].shape[1], 80, 80), np.float32)
    return session if session.run(["exact"], {"features": blank})[0].all() else None


def _patches(wanted: Mask, gap: int, longest: int) -> Iterator[Window]:
    """Cover a mask with windows. Parts that lie within a ``gap`` of each other share one."""
    groups = ndimage.label(grow(wanted, gap // 2))[0]
    for box in ndimage.find_objects(groups * wanted):
        for panel in panels(shape_of(box), 0, longest):
            window = shifted(panel.core, corner(box))
            if wanted[window].any():
                yield window


def mend_bright(answer: Image, features: Image, floats: Callable[[Image], Image], card: ModelCard) -> None:
    """Replace an integer network's ``answer`` around bright sources by that of its ``floats``."""
    # Cells of one stride keep the patches in step with the whole.
    stride = card.stride
    bright = faithful.brighter_than(features, BRIGHT).any(axis=0)
    cells = pyramid.bin_pixels(bright, stride) > 0
    rim = card.reach // stride
    wanted = grow(cells, _MARGIN // stride)[rim:-rim, rim:-rim]
    for patch in _patches(wanted, rim // 2, _LONGEST_PATCH // stride):
        core = scaled(shifted(patch, (rim, rim)), stride)
        exact = floats(np.ascontiguousarray(features[..., *widened(core, card.reach)]))
        inner = slice(card.reach, -card.reach)
        where = pyramid.repeat(wanted[patch], stride)
        np.copyto(answer[..., *core], exact[..., inner, inner], where=where)
