"""What the sampler knows about periodic windows of sky."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..arrays import pyramid
from ..arrays.types import Array, namespace
from ..optics.operator import Operator


@dataclass(frozen=True)
class Observation:
    """Survey-grid arrays of shape ``(batch, rows, columns)``, or broadcastable to it.

    Attributes
    ----------
    data
        The sky-subtracted image, in physical units.
    sigma
        The smooth noise level: that of white noise with the same power at the seeing scale.
    weight
        The inverse variance times ``sigma ** 2``. It is near 1, and 0 for unknown pixels.
    whiteness
        Pixel-scale noise over ``sigma``: 1 for white noise, less when neighbours correlate.
    operator
        The forward operator.
    core
        The pixels, away from the edges, whose fine image is wanted. By default it is all of them.
    rim
        How many pixels around the core the network is shown.
    bands
        The observations that this one is `stacked` from, if any. Only they have the PSFs.
    """

    data: Array
    sigma: Array
    weight: Array
    whiteness: Array
    operator: Operator
    core: tuple[slice, slice] | None = None
    rim: int = 0
    bands: Sequence["Observation"] = ()

    def cropped(self, values: Array, margin: int = 0) -> Array:
        """Keep the core of a survey-grid array."""
        if self.core is None:
            return values
        return values[..., *(slice(span.start - margin, span.stop + margin) for span in self.core)]

    def expanded(self, values: Array) -> Array:
        """Apply `pyramid.expand` to a survey-grid array, for the core only."""
        scale = self.operator.scale
        fine = pyramid.expand(self.cropped(values, pyramid.REACH), scale)
        inner = pyramid.REACH * scale
        return fine if self.core is None else fine[..., inner:-inner, inner:-inner]


def stacked(bands: Sequence[Observation]) -> Observation:
    """Join observations of one window along the batch axis."""
    if len(bands) == 1:
        return bands[0]
    xp = namespace(bands[0].data)
    maps = {
        name: xp.concat([getattr(band, name) for band in bands])
        for name in ("data", "sigma", "weight", "whiteness")
    }
    return replace(bands[0], **maps, operator=Operator([], bands[0].operator.scale), bands=bands)
