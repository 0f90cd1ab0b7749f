"""Measure each source in the observed pixels of one band, with its neighbours taken out.

The measured image, sharpened or not, is divided among the sources in proportion to their rough
profiles. Each share is observed through the seeing, and all but the source's own are subtracted.
What remains is summed under round Gaussian weights. These sums are linear in the observed
pixels, so their covariance follows from the input's noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import pyramid
from ..arrays.fourier import from_spectrum, spectrum, transfer
from ..arrays.mesh import Mesh
from ..arrays.types import Array, Image, Mask
from ..arrays.windows import cut, strips
from ..io.output.bands import Flag
from ..optics.kernels import build_kernels
from .frame import Frame
from .sky import Sky
from .sources import Sources, Stamps, batches

#: The sides of stamps: odd, quick to transform, and each about twice the last.
SIZES = (63, 125, 243, 495, 945)
#: The sigmas of the weights, as fractions of a stamp's side.
WIDTHS = np.sqrt(2) ** np.arange(-6, 1) / 7
#: In sigma a pixel: light in fainter wings of the profiles belongs to nobody.
UNCLAIMED = 0.03

# The fractional error of the light subtracted for neighbours.
_NEIGHBOUR_ERROR = 0.08
_MOST_BLANKS = 1000
_AROUND = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
# The weight whose scatter on blank sky checks the noise level.
_SEEING_SCALE = 2


@dataclass(frozen=True)
class Sums:
    """Gaussian-weighted sums, a row a source and a column for each of `WIDTHS`.

    ``own`` is the source's light and ``neighbours`` the light that was subtracted, which may
    be wrong by ``doubt``. ``covariance`` is that of the noise and the sky level.
    ``size`` is the side of each source's stamp.
    """

    own: Image
    neighbours: Image
    doubt: Image
    covariance: Image
    size: Array


def stamps_of(sources: Sources) -> Iterator[Stamps]:
    """Batch sources in stamps that hold their wings."""
    return batches(sources, SIZES, 14 * sources.axes[:, 1])


def _weights(stamps: Stamps) -> list[Image]:
    widths = (stamps.size * WIDTHS[:, None]).astype(np.float32)
    # The floor keeps products of far wings from becoming slow subnormal numbers.
    return [np.exp(np.maximum(-0.5 * (axis[:, None] / widths) ** 2, -12)) for axis in stamps.offsets()]


def _weighted(images: Image, along_y: Image, along_x: Image) -> Image:
    return (along_y @ images * along_x).sum(axis=-1, dtype=float)


def _reduced(image: Image, zoom: int) -> Image:
    """Apply `pyramid.reduce` a strip at a time, with zeros beyond the edges."""
    light, reach = np.empty([length // zoom for length in image.shape], np.float32), pyramid.REACH
    for rows in strips(light.shape):
        spans = rows, slice(0, light.shape[1])
        down, across = (slice((span.start - reach) * zoom, (span.stop + reach) * zoom) for span in spans)
        light[rows] = pyramid.reduce(cut(image, (down, across)), zoom)[reach:-reach, reach:-reach]
    return light


class Scene:
    """Band ``index`` of a frame, divided among ``sources``.

    ``noise_factor`` multiplies the noise that the band's inverse variance gives, and
    ``sky_error`` is the error of the sky level under a source.
    """

    def __init__(self, frame: Frame, index: int, sky: Sky, sources: Sources) -> None:
        band, level = frame.bands[index], sky.level.full()
        self.band, self.sky, self._index = band, sky, index
        self._sigma = float(np.median(sky.sigma.values))
        self._blurs, self._transfers = None, dict[int, Array]()
        if frame.target is not None:
            kernels = (build_kernels(stamp, frame.target, frame.zoom) for stamp in band.psf.stamps)
            self._blurs = np.stack([each.stack[0] for each in kernels])

        self._profiles = np.zeros_like(level)
        for stamps in stamps_of(sources):
            stamps.add(self._profiles, stamps.profiles(stamps.sources.flux[:, index]))
        claimed = self._profiles + np.float32(UNCLAIMED * self._sigma)
        self._claimable = (_reduced(band.image, frame.zoom) - level) / claimed
        self._claimable *= band.flags & Flag.NO_DATA == 0
        self._model = np.zeros_like(level)
        for stamps in stamps_of(sources):
            stamps.add(self._model, self._own(stamps))
        self._residual = (band.observed - level - self._model) * (band.invvar > 0)
        self.noise_factor, self.sky_error = 1.0, 0.02 * self._sigma
        self._calibrate((claimed < 4 * UNCLAIMED * self._sigma) & (band.invvar > 0))
        self.sky_error = max(self.sky_error, sky.error)

    def fractions(self, positions: Image) -> Image:
        """Return the share of each of the band's PSFs at each position."""
        start, stop = np.transpose([(span.start, span.stop) for span in self.band.psf_window])
        meshes = (Mesh(values, tuple(stop - start)) for values in self.band.psf.fractions)
        return np.stack([mesh.sample(positions - start) for mesh in meshes], axis=1)

    def _own(self, stamps: Stamps) -> Image:
        """Draw each source's share of the light as it is observed."""
        light = stamps.cut(self._claimable) * stamps.profiles(stamps.sources.flux[:, self._index])
        if self._blurs is None:
            return light
        shape = light.shape[1:]
        if stamps.size not in self._transfers:
            self._transfers[stamps.size] = transfer(self._blurs, shape)
        fractions = self.fractions(stamps.sources.position).astype(np.float32)
        return from_spectrum(
            spectrum(light) * np.tensordot(fractions, self._transfers[stamps.size], 1), shape
        )

    def _variance(self, stamps: Stamps) -> Image:
        """Return the variance of each pixel. An unknown one is as uncertain as the model is bright."""
        invvar = stamps.cut(self.band.invvar)
        guess = (0.3 * stamps.cut(self._model)) ** 2 + self._sigma**2
        return np.divide(self.noise_factor**2, invvar, out=guess, where=invvar > 0)

    def _swelling(self, stamps: Stamps) -> Image:
        """Return how far the sky rises under each source, which may be the source's own faint wings."""
        places, level = stamps.sources.position, self.sky.level
        around = [level.sample(places + stamps.size / 2 * step) for step in _AROUND]
        return (level.sample(places) - np.median(around, axis=0)).clip(0)

    def _calibrate(self, blank: Mask) -> None:
        """Measure the noise of weighted sums on blank sky, which includes undetected sources.

        A small field holds few independent samples, so its result is drawn towards the
        measured pixel noise.
        """
        area = np.count_nonzero(blank)
        step = max(int(np.sqrt(area / _MOST_BLANKS)), 3)
        places = step * np.argwhere(blank[::step, ::step]).astype(float)
        widths = SIZES[0] * WIDTHS
        if len(places) < 10:
            return
        pulls, pedestals = [], []
        for stamps in stamps_of(Sources.places(places, self._index + 1)):
            along_y, along_x = _weights(stamps)
            error = np.sqrt(_weighted(self._variance(stamps), along_y**2, along_x**2))
            pulls.append(_weighted(stamps.cut(self._residual), along_y, along_x) / error)
            pedestals.append(2 * np.pi * widths**2 / error)
        low, middle, high = np.quantile(np.concatenate(pulls), [0.1587, 0.5, 0.8413], axis=0)
        samples = np.minimum(area / (4 * np.pi * widths**2), len(places))
        trust = samples / (samples + 100)
        # Candidates have claimed the upper tail at the scale of the seeing.
        factor = np.clip(middle - low, 1, 3)[_SEEING_SCALE] ** trust[_SEEING_SCALE]
        excess = (
            max((high[-1] - low[-1]) ** 2 / 4 - factor**2, 0)
            / np.median(np.concatenate(pedestals)[:, -1]) ** 2
        )
        self.noise_factor = float(factor)
        self.sky_error = float(np.sqrt(trust[-1] * excess + (1 - trust[-1]) * self.sky_error**2))

    def sums(self, sources: Sources) -> Sums:
        """Measure sources of the scene, or places of zero flux."""
        count = len(WIDTHS)
        own, neighbours, doubt = np.zeros((3, len(sources), count))
        covariance, size = np.zeros((len(sources), count, count)), np.zeros(len(sources), int)
        for stamps in stamps_of(sources):
            weights, at = _weights(stamps), stamps.index
            share = _weighted(self._own(stamps), *weights)
            own[at] = share + _weighted(stamps.cut(self._residual), *weights)
            neighbours[at] = _weighted(stamps.cut(self._model), *weights) - share
            doubt[at] = _NEIGHBOUR_ERROR * neighbours[at]
            if self._blurs is None and (places := stamps.sources.flux[:, self._index] == 0).any():
                # Without sharpening, a neighbour's share would include an undetected source on its wing.
                rough = _weighted(stamps.cut(self._profiles), *weights)[places]
                own[at[places]] += neighbours[at[places]] - rough
                neighbours[at[places]] = doubt[at[places]] = rough
            products = ((each[:, :, None] * each[:, None]).reshape(len(at), count**2, -1) for each in weights)
            level_error = np.hypot(self.sky_error, self._swelling(stamps))[:, None]
            pedestal = level_error * 2 * np.pi * (stamps.size * WIDTHS) ** 2
            noise = _weighted(self._variance(stamps), *products).reshape(-1, count, count)
            covariance[at], size[at] = noise + pedestal[:, :, None] * pedestal[:, None], stamps.size
        return Sums(own, neighbours, doubt, covariance, size)
