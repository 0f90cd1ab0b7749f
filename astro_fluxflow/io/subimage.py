"""Join the pieces of several bricks that the viewer's ``subimage`` layout holds."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..errors import InputError
from ..optics.arrays import Array
from .coordinates import footprint, moved, wcs_from_header
from .layers import Layer, Layers
from .planes import loaded
from .windows import corner, holds, shape_of, shifted, whole

# In pixels: the viewer rounds each piece's edges on its own brick's grid.
_ROUNDING = 2
_LONGEST_SIDE = 10_000


def _sampled(plane: Array, positions: Array, order: int) -> Array:
    return ndimage.map_coordinates(plane, positions.T, order=order, mode="nearest")


def join_bricks(pieces: Sequence[Layers]) -> Layers:
    """Extend the grid of the largest piece, whose pixels are kept, and interpolate the others onto it."""
    pieces = sorted(pieces, key=lambda piece: -math.prod(piece.shape))
    main, skies = pieces[0], [wcs_from_header(piece.header) for piece in pieces]
    spans = [footprint(sky, piece.shape, skies[0]) for sky, piece in zip(skies, pieces, strict=True)]
    low = np.min([corner(span) for span in spans], axis=0)
    high = np.max([corner(span) + shape_of(span) for span in spans], axis=0)
    low, high = np.where(low < -_ROUNDING, low, 0), np.where(high - _ROUNDING > main.shape, high, main.shape)
    if max(shape := tuple((high - low).tolist())) > _LONGEST_SIDE:
        raise InputError("it holds pieces of bricks that lie far apart; choose one with --hdu.")

    grid, bands, filled = moved(skies[0], low), {}, {}
    maskbits = np.zeros(shape, np.int32)
    for piece, sky, span in zip(pieces, skies, spans, strict=True):
        inside = shifted(span, -low)
        pixels = np.mgrid[inside].reshape(2, -1).T
        pixels = pixels[holds(whole(shape), pixels)]
        positions = np.transpose(sky.world_to_pixel(grid.pixel_to_world(*pixels.T[::-1]))[::-1])
        for band in piece.bands:
            if band.name not in bands:
                data, weights = np.full(shape, np.nan, np.float32), np.zeros(shape, np.float32)
                bands[band.name] = Layer(name=band.name, data=data, weights=weights, psf=band.psf)
                filled[band.name] = np.zeros(shape, bool)
            new = holds(whole(piece.shape), positions) & ~filled[band.name][*pixels.T]
            place, source, joined = tuple(pixels[new].T), positions[new], bands[band.name]
            data = np.nan_to_num(loaded(band.data).astype(np.float32), posinf=0, neginf=0)
            weights = (data != 0) if band.weights is None else loaded(band.weights)
            # A fifth-order spline does not widen the seeing.
            joined.data[place] = _sampled(data, source, 0 if piece is main else 5)
            sound = piece is main or _sampled(np.float32(weights > 0), source, 1) > 0.99
            joined.weights[place] = _sampled(np.float32(weights), source, 0) * sound  # type: ignore[index]
            if piece.maskbits is not None:
                maskbits[place] |= _sampled(loaded(piece.maskbits).astype(np.int32), source, 0)
            filled[band.name][place] = True
    if any(band.weights is None for piece in pieces for band in piece.bands):
        for band in bands.values():
            band.masked, band.weights = band.weights == 0, None
    return replace(
        main, bands=list(bands.values()), wcs=grid, maskbits=None if main.maskbits is None else maskbits
    )
