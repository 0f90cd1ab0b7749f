"""What the sampler knows about periodic windows of sky."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..arrays import pyramid
from ..arrays.types import Array, namespace
from ..arrays.windows import Window, widened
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
    core: Window | None = None
    rim: int = 0
    bands: Sequence["Observation"] = ()

    def cropped(self, values: Array, margin: int = 0) -> Array:
        """Keep the core of a survey-grid array."""
        if self.core is None:
            return values
        return values[..., *widened(self.core, margin)]

    def residual(self, light: Array) -> Array:
        """Return the data less what is observed of some reduced light."""
        return self.data - self.operator.blur(light)


def expanded(values: Array, scale: int, core: Window | None) -> Array:
    """Apply `pyramid.expand` to a survey-grid array, for its ``core`` only if one is given."""
    if core is None:
        return pyramid.expand(values, scale)
    inner = slice(pyramid.REACH * scale, -pyramid.REACH * scale)
    return pyramid.expand(values[..., *widened(core, pyramid.REACH)], scale)[..., inner, inner]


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
