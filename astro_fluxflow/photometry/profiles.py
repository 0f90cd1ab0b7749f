"""Light profiles in Fourier space: a point, a Sersic profile, or a Sersic profile with a nucleus.

A profile has seven parameters, which the constants below index. None is bounded, so that each can
have a Gaussian prior. Lengths are in survey pixels.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache

import numpy as np
from scipy import fft, special

from ..arrays.types import Array, Image

#: The centre, as (y, x).
POSITION = slice(0, 2)
#: The logarithm of the geometric mean of the half-light ellipse's semi-axes.
LOG_RADIUS = 2
#: The logarithm of the major over the minor axis, times the cosine and sine of twice the angle from +x.
ELONGATION = slice(3, 5)
#: What `sersic_index` turns into the Sersic index.
INDEX = 5
#: The logit of the fraction of the flux that is in the nucleus.
NUCLEUS = 6
PARAMETERS = 7

#: `INDEX` and `NUCLEUS` stay within this of zero.
LOGIT_LIMIT = 5.0
# Beyond an index of 6, much of the flux lies in wings that no image shows.
_LOWEST_INDEX = 0.35
_HIGHEST_INDEX = 6.0
# The table of transforms: its values of INDEX, and of the logarithm of wavenumber times radius.
_TABLE_INDEX = np.linspace(-LOGIT_LIMIT, LOGIT_LIMIT, 161)
_TABLE_LOG_K = np.linspace(-6.0, 7.0, 651)


class Kind(IntEnum):
    """What a source is taken to be."""

    STAR = 0
    GALAXY = 1
    NUCLEATED = 2
    ABSENT = 3


#: The parameters that each `Kind` uses.
USED = np.arange(PARAMETERS) < np.array([[LOG_RADIUS], [NUCLEUS], [PARAMETERS], [0]])


def sersic_index(parameter: Image) -> Image:
    """Return the Sersic index that a value of the `INDEX` parameter stands for."""
    return _LOWEST_INDEX * (_HIGHEST_INDEX / _LOWEST_INDEX) ** special.expit(parameter)


def point_fraction(parameters: Image, kind: Array) -> Image:
    """Return the fraction of each profile's flux that is in a point."""
    return np.where(kind == Kind.NUCLEATED, special.expit(parameters[..., NUCLEUS]), kind == Kind.STAR)


def major_radius(parameters: Image, kind: Array) -> Image:
    """Return the half-light radius along the major axis, which is zero for a star."""
    elongation = np.linalg.norm(parameters[..., ELONGATION], axis=-1)
    return np.exp(parameters[..., LOG_RADIUS] + elongation / 2) * USED[kind, LOG_RADIUS]


def enclosed(radius: Image, index: Image) -> Image:
    """Return the fraction of a Sersic profile's flux within ``radius`` half-light radii."""
    return special.gammainc(2 * index, special.gammaincinv(2 * index, 0.5) * radius ** (1 / index))


def _quadratic_form(parameters: Image) -> Image:
    """Return the half-light ellipse as multiples of `Modes.squares`, then their changes with `ELONGATION`."""
    vector = parameters[..., ELONGATION]
    length = np.linalg.norm(vector, axis=-1, keepdims=True).clip(1e-4)
    cosh = np.cosh(length)
    sinhc = np.sinh(length) / length
    form = np.empty((*vector.shape[:-1], 3, 3))
    form[..., 0, :1] = cosh
    form[..., 0, 1:] = form[..., 1:, 0] = sinhc * vector
    bend = (cosh - sinhc) / length**2 * vector
    form[..., 1:, 1:] = sinhc[..., None] * np.eye(2) + bend[..., :, None] * vector[..., None, :]
    return form * np.exp(2 * parameters[..., LOG_RADIUS, None, None])


def half_light_ellipse(parameters: Image) -> Image:
    """Return the matrices along (y, x) whose eigenvalues are the squared half-light semi-axes."""
    mean, plus, cross = np.moveaxis(_quadratic_form(parameters)[..., 0, :], -1, 0)
    return np.stack([mean - plus, cross, cross, mean + plus], axis=-1).reshape(*mean.shape, 2, 2)


@dataclass(frozen=True, eq=False)
class Modes:
    """Some of the Fourier modes of a real, square image of ``size`` pixels.

    ``index`` finds them in the flattened real transform. ``k`` holds their (y, x) wavenumbers in
    radians a pixel, and ``squares`` holds kx² + ky², kx² - ky² and 2 kx ky. ``count`` is 2 for a mode
    that also stands for its conjugate. The first mode is the sum of the image.
    """

    size: int
    index: Array
    k: Image
    squares: Image
    count: Image

    def of(self, images: Image) -> Array:
        """Transform images."""
        return fft.rfft2(images).reshape(*images.shape[:-2], -1).take(self.index, axis=-1)

    def of_kernels(self, kernels: Image) -> Array:
        """Transform centred kernels of any odd size."""
        offsets = np.arange(kernels.shape[-1]) - kernels.shape[-1] // 2
        down = np.exp(-2j * np.pi * np.outer(fft.fftfreq(self.size), offsets)).astype(np.complex64)
        across = np.exp(-2j * np.pi * np.outer(offsets, fft.rfftfreq(self.size))).astype(np.complex64)
        return (down @ kernels.astype(np.float32) @ across).reshape(len(kernels), -1).take(self.index, 1)

    def images(self, values: Array) -> Image:
        """Invert `of`, for a set that holds every mode."""
        return fft.irfft2(values.reshape(*values.shape[:-1], self.size, -1), (self.size, self.size))


@lru_cache(64)
def modes_within(size: int, limit: float = np.inf) -> Modes:
    """Return the modes of an even-sized image up to a wavenumber of ``limit``."""
    ky, kx = (
        2 * np.pi * np.reshape(np.meshgrid(fft.fftfreq(size), fft.rfftfreq(size), indexing="ij"), (2, -1))
    )
    index = np.flatnonzero(np.hypot(ky, kx) <= limit)
    ky, kx = k = np.array([ky[index], kx[index]], np.float32)
    squares = np.array([kx**2 + ky**2, kx**2 - ky**2, 2 * kx * ky])
    count = np.where(index % (size // 2 + 1) % (size // 2) == 0, 1, 2).astype(np.float32)
    return Modes(size, index, k, squares, count)


@cache
def _sersic_table() -> Image:
    """Tabulate the Hankel transform of Sersic profiles, and its change a step along each axis."""
    edges = np.geomspace(1e-4, 300, 1200)
    rings = np.diff(enclosed(edges, sersic_index(_TABLE_INDEX)[:, None]), prepend=0)
    step = np.log(edges[1] / edges[0])
    phase = np.outer(edges * np.exp(-step / 2), np.exp(_TABLE_LOG_K))
    # A ring that is wider than the wave averages it away.
    values = rings @ (special.j0(phase) * np.exp(-((phase * step / 2) ** 4)))
    values /= values[:, :1]
    return np.stack([values, *np.gradient(values)]).reshape(3, -1).astype(np.float32)


def _sersic(index: Image, squared: Image) -> tuple[Image, Image, Image]:
    """Look up transforms at squared wavenumbers, with their derivatives by `INDEX` and `LOG_RADIUS`."""
    row_step = float(_TABLE_INDEX[1] - _TABLE_INDEX[0])
    column_step = float(_TABLE_LOG_K[1] - _TABLE_LOG_K[0])
    row = ((index[..., None] + LOGIT_LIMIT) / row_step).astype(np.float32)
    column = (np.log(squared) / 2 - float(_TABLE_LOG_K[0])) / column_step
    column = column.clip(0, len(_TABLE_LOG_K) - 1)
    nearest_row = np.rint(row)
    nearest_column = np.rint(column)
    cell = (nearest_row * len(_TABLE_LOG_K) + nearest_column).astype(np.intp)
    value, by_row, by_column = (plane.take(cell) for plane in _sersic_table())
    value += by_row * (row - nearest_row) + by_column * (column - nearest_column)
    return value, by_row / row_step, by_column / column_step


def transforms(parameters: Image, kind: Array, modes: Modes, *, derivatives: bool = False) -> Array:
    """Return the transforms of profiles of unit flux, with positions counted from the first pixel.

    With ``derivatives``, a new axis before the last holds the derivative by each parameter and then
    the transform itself.
    """
    angle = parameters[..., POSITION].astype(np.float32) @ -modes.k
    shift = np.empty(angle.shape, np.complex64)
    shift.real = np.cos(angle)
    shift.imag = np.sin(angle)
    point = point_fraction(parameters, kind).astype(np.float32)[..., None]
    result = np.zeros((*kind.shape, PARAMETERS + 1 if derivatives else 1, len(modes.index)), np.complex64)
    amplitude = point
    if USED[kind, LOG_RADIUS].any():
        extended = (1 - point) * (kind != Kind.ABSENT)[..., None]
        form = _quadratic_form(parameters)[..., : 3 if derivatives else 1, :]
        squares = form.astype(np.float32) @ modes.squares
        squared = squares[..., 0, :].clip(1e-12)
        value, by_index, by_radius = _sersic(parameters[..., INDEX], squared)
        amplitude = point + extended * value
        if derivatives:
            by_radius *= extended
            by_squared = by_radius / (2 * squared)
            result[..., LOG_RADIUS, :] = by_radius * shift
            result[..., ELONGATION, :] = squares[..., 1:, :] * (by_squared * shift)[..., None, :]
            result[..., INDEX, :] = extended * by_index * shift
            result[..., NUCLEUS, :] = point * extended * (1 - value) * shift
    result[..., -1, :] = amplitude * shift
    if not derivatives:
        return result[..., 0, :]
    result[..., POSITION, :] = -1j * modes.k * result[..., -1:, :]
    return result


def summed_transforms(parameters: Image, kind: Array, flux: Image, modes: Modes) -> Array:
    """Return the transform of each group's members together, as (group, band, mode).

    ``flux`` is (group, member, band).
    """
    profiles = transforms(parameters, kind, modes).view(np.float32)
    return weighted_sums(flux.mT, profiles).view(np.complex64)


def weighted_sums(weights: Image, values: Image, out: Image | None = None) -> Image:
    """Return ``weights @ values`` in single precision."""
    # NumPy's matmul takes six times as long for sums of one term as for sums of two.
    product = np.multiply if weights.shape[-1] == 1 else np.matmul
    return product(weights.astype(np.float32), values, out=out)
