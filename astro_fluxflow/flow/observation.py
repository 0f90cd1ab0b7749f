"""What the sampler knows about one periodic window of sky."""

from dataclasses import dataclass

from ..optics.arrays import Array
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
    grain
        Pixel-scale noise over ``sigma``: 1 for white noise, less when neighbours correlate.
    operator
        The forward operator.
    """

    data: Array
    sigma: Array
    weight: Array
    grain: Array
    operator: Operator
