"""Bring images with finer pixels onto the survey grid without widening their PSF."""

import numpy as np
from scipy import sparse

from .arrays import Array, Image, Mask, Shape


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


def average(image: Array, shape: Shape, *, sharp: bool = False) -> Image:
    """Resample pixel values onto ``shape`` pixels over the same area."""
    down, across = (_weights(old, new, sharp=sharp) for old, new in zip(image.shape, shape, strict=True))
    return np.ascontiguousarray((across @ (down @ image.astype(np.float32)).T).T)


def nearest(labels: Array, shape: Shape) -> Array:
    """Resample labels or flags onto ``shape`` pixels over the same area."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(labels.shape, shape, strict=True)
    )
    return labels[rows][:, columns]


def average_known(image: Image, known: Mask, shape: Shape) -> tuple[Image, Mask]:
    """Resample the ``known`` pixel values, and say which new pixels they determine."""
    total, coverage = (average(each, shape, sharp=True) for each in (np.where(known, image, 0), known))
    covered = average(known, shape) > 0.75
    return np.where(covered, total / coverage.clip(0.5), 0), covered
