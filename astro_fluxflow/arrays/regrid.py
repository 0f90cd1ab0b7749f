"""Bring images with finer pixels onto the survey grid without widening their PSF."""

import numpy as np
from scipy import sparse

from .types import Array, Image, Mask, Shape


def _weights(old: int, new: int, *, sharp: bool) -> sparse.csr_array:
    """Return the averaging matrix of one axis: Lanczos-3 if ``sharp``, else a triangle."""
    step = old / new
    centres = (np.arange(new)[:, None] + 0.5) * step - 0.5
    reach = int(np.ceil(3 * step))
    index = np.rint(centres).astype(int) + np.arange(-reach, reach + 1)
    distance = abs(index - centres) / step
    values = np.sinc(distance) * np.sinc(distance / 3) * (distance < 3) if sharp else (1 - distance).clip(0)
    values /= values.sum(axis=1, keepdims=True)
    # Reflecting at the ends keeps the total flux.
    mirrored = np.pad(np.arange(old), reach + 1, mode="symmetric")[index + reach + 1]
    rows = np.broadcast_to(np.arange(new)[:, None], index.shape)
    return sparse.csr_array((values.ravel().astype(np.float32), (rows.ravel(), mirrored.ravel())), (new, old))


class Strip:
    """Resamples an image of shape ``old`` onto some ``rows`` of shape ``new`` over the same area.

    ``source`` is the old rows that it takes, with a ``margin``. ``gathered`` counts the old pixels
    in a new one.
    """

    def __init__(self, old: Shape, new: Shape, rows: slice, margin: int) -> None:
        self._old = old
        self._new = new
        self._rows = rows
        step = old[0] / new[0]
        reach = int(3 * step) + 3 + margin
        self.source = slice(
            max(int(rows.start * step) - reach, 0), min(int(rows.stop * step) + reach, old[0])
        )
        self.gathered = step * old[1] / new[1]

    def average(self, image: Array, *, sharp: bool = False) -> Image:
        """Resample the pixel values of the source rows."""
        down, across = (_weights(*sides, sharp=sharp) for sides in zip(self._old, self._new, strict=True))
        return np.ascontiguousarray((across @ (down[self._rows, self.source] @ image.astype(np.float32)).T).T)

    def average_known(self, image: Image, known: Mask) -> tuple[Image, Mask]:
        """Resample the ``known`` pixel values, and say which new pixels they determine."""
        total, coverage = (self.average(each, sharp=True) for each in (np.where(known, image, 0), known))
        covered = self.average(known) > 0.75
        return np.where(covered, total / coverage.clip(0.5), 0), covered
