"""The forward operator, from fine-grid light to the observed image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add

import numpy as np

from ..arrays import pyramid
from ..arrays.fourier import from_spectrum, spectrum
from ..arrays.types import Array, Shape, namespace
from .psf import STAMP_SIZE

#: How far `Operator.forward` and `Operator.adjoint` reach, in survey pixels.
REACH = STAMP_SIZE // 2 + pyramid.REACH


def _filtered(modes: Array, gain: Array) -> Array:
    """Multiply in the precision of the image, whatever that of the kernel."""
    return modes * namespace(modes).astype(gain, modes.dtype, copy=False)


@dataclass(frozen=True)
class Component:
    """One of the PSFs whose blend is the local PSF.

    Attributes
    ----------
    transfers
        The spectra of `Kernels.stack`, along the first axis.
    descriptors
        `Kernels.descriptors` along the first axis, each broadcastable to an image.
    fraction
        The PSF's weight at each pixel. The fractions of all components sum to one.
    """

    transfers: Array
    descriptors: Array
    fraction: Array = 1.0

    def weighted(self, values: Array) -> Array:
        """Multiply by the fraction, which for a lone component takes no work."""
        return values if isinstance(self.fraction, float) and self.fraction == 1 else self.fraction * values


@dataclass(frozen=True)
class Operator:
    """The periodic operator ``A x = sum_k C_k * (w_k D x)``.

    ``D`` is `pyramid.reduce`, ``C_k`` a component's blur and ``w_k`` its fraction. A source is
    blurred by the PSF at its own position, so ``A`` conserves flux however the PSF varies.
    """

    components: Sequence[Component]
    scale: int

    def blur(self, light: Array) -> Array:
        """Observe light that is already reduced to the survey grid."""
        modes = (
            _filtered(spectrum(component.weighted(light)), component.transfers[0])
            for component in self.components
        )
        return from_spectrum(reduce(add, modes), light.shape)

    def forward(self, image: Array) -> Array:
        """Observe a fine-grid image."""
        return self.blur(pyramid.reduce(image, self.scale))

    def spread(self, observed: Array) -> Array:
        """Apply the transpose of `blur`."""
        return self._filter(
            spectrum(observed), [component.transfers[0].conj() for component in self.components], observed
        )

    def adjoint(self, observed: Array) -> Array:
        """Apply the transpose of `forward`."""
        return pyramid.expand(self.spread(observed), self.scale)

    def wiener(self, observed: Array, count: int) -> list[Array]:
        """Deconvolve on the survey grid with each of the ``count`` mildest Wiener filters."""
        modes = spectrum(observed)
        return [
            self._filter(modes, [component.transfers[1 + index] for component in self.components], observed)
            for index in range(count)
        ]

    def descriptors(self) -> Array:
        """Return the descriptors of the local PSF."""
        return reduce(add, (component.weighted(component.descriptors) for component in self.components))

    def _filter(self, modes: Array, transfers: Sequence[Array], like: Array) -> Array:
        pairs = zip(self.components, transfers, strict=True)
        return reduce(
            add,
            (
                component.weighted(from_spectrum(_filtered(modes, gain), like.shape))
                for component, gain in pairs
            ),
        )


@lru_cache(maxsize=4)
def gaussian_transfer(sigma: float, shape: Shape) -> Array:
    """Return the real spectrum of a Gaussian of ``sigma`` pixels, sampled on a periodic grid."""
    down, across = (np.exp(-0.5 * (np.fft.fftfreq(length, 1 / length) / sigma) ** 2) for length in shape)
    return spectrum(np.outer(down / down.sum(), across / across.sum())).real.astype(np.float32)


@dataclass(frozen=True)
class FineOperator:
    """FluxFlow's ``A = D H``: a symmetric filter ``H`` of real spectrum ``gain``, then a block mean.

    Its Gaussian is too narrow to be applied on the survey grid as `Operator` applies a real PSF.
    """

    gain: Array
    scale: int

    def _filter(self, image: Array) -> Array:
        return from_spectrum(spectrum(image) * self.gain, image.shape)

    def forward(self, image: Array) -> Array:
        """Observe a fine-grid image."""
        return pyramid.bin_pixels(self._filter(image), self.scale) / self.scale**2

    def adjoint(self, observed: Array) -> Array:
        """Apply the transpose of `forward`."""
        return self._filter(pyramid.repeat(observed, self.scale) / self.scale**2)
