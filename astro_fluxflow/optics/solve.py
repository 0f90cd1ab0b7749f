"""The image nearest to a given one that also fits the data."""

from collections.abc import Callable

from ..arrays.fourier import from_spectrum, spectrum
from ..arrays.types import Array, namespace
from .operator import Operator

# Of the first residual: about ten times the rounding of float32.
_TOLERANCE = 1e-6


def conjugate_gradients(
    apply: Callable[[Array], Array], precondition: Callable[[Array], Array], target: Array, iterations: int
) -> Array:
    """Solve ``apply(v) = target`` for each image of a batch. Both functions are symmetric and positive."""
    xp = namespace(target)

    def dot(first: Array, second: Array) -> Array:
        return xp.sum(first * second, axis=(-2, -1), keepdims=True)

    solution = xp.zeros_like(target)
    residual = target
    direction = precondition(target)
    power = dot(residual, direction)
    enough = _TOLERANCE**2 * power + 1e-30
    for _ in range(iterations):
        if xp.all(power <= enough):
            break
        change = apply(direction)
        size = power / (dot(direction, change) + enough)
        solution = solution + size * direction
        residual = residual - size * change
        eased = precondition(residual)
        previous = power
        power = dot(residual, eased)
        direction = eased + power / (previous + enough) * direction
    return solution


class DataStep:
    """Minimises ``|sqrt(w) (A x - y)|^2 + rho |A|^2 |x - z|^2`` over fine-grid images ``x``.

    The answer is ``z + A' sqrt(w) v``, where ``(sqrt(w) A A' sqrt(w) + rho |A|^2) v = sqrt(w) (y - A z)``
    on the survey grid. For one PSF and even weights, that is a division of spectra. Otherwise the
    division preconditions conjugate gradients.
    """

    def __init__(
        self, operator: Operator, data: Array, weight: Array, rho: float, iterations: int = 60
    ) -> None:
        xp = namespace(data)
        self._operator = operator
        self._data = data
        self._iterations = iterations
        self._root = xp.sqrt(weight)
        self._coupling = rho * operator.scale**2
        self._one_psf = len(operator.components) == 1
        self._even = bool(xp.all(weight == weight[..., :1, :1]))
        self._level = weight[..., :1, :1] if self._even else 1.0
        impulse = xp.zeros_like(data)
        impulse[..., 0, 0] = 1
        self._gram = xp.abs(spectrum(operator.forward(operator.adjoint(impulse))))

    def _divide(self, values: Array) -> Array:
        return from_spectrum(spectrum(values) / (self._level * self._gram + self._coupling), values.shape)

    def _apply(self, values: Array) -> Array:
        weighted = self._root * values
        if self._one_psf:
            spread = from_spectrum(spectrum(weighted) * self._gram, values.shape)
        else:
            spread = self._operator.forward(self._operator.adjoint(weighted))
        return self._root * spread + self._coupling * values

    def __call__(self, image: Array) -> Array:
        """Return the minimiser for ``z = image``."""
        misfit = self._root * (self._data - self._operator.forward(image))
        if self._one_psf and self._even:
            dual = self._divide(misfit)
        else:
            dual = conjugate_gradients(self._apply, self._divide, misfit, self._iterations)
        return image + self._operator.adjoint(self._root * dual)
