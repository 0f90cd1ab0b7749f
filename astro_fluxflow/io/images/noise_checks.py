"""Check what a file says of its values against the noise in them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...arrays.filters import quantile
from ...arrays.parallel import in_threads
from ...arrays.types import Array
from ...arrays.windows import strips
from ...background.noise import rough_noise
from ...cautions import caution
from ...errors import InputError, argument
from ...optics.psf import SURVEY_PIXEL
from .coadd import Band
from .hdus import RawImage
from .labels import KINDS, WEIGHT_POWERS

# Legacy coadds have a sky noise of 0.001 to 0.03 nanomaggies a pixel.
LEGACY_NOISE = (1e-4, 0.15)
# Beyond this range of noise, squares and inverse variances overflow in float32.
_WORKABLE = (1e-14, 1e12)
# Noise at a lag of one pixel over that at four. It is 0.1 in our outputs, whose sky is smoothed with a
# sigma of 2.5 pixels, and over 0.4 in BASS coadds, the smoothest real ones.
_LEAST_WHITENESS = 0.15


def stored_noise(raw: RawImage, pixel: float) -> float:
    """Return the rough noise of the deepest band as it is stored, in pixels ``pixel`` arcsec wide."""
    lag = max(round(2 * SURVEY_PIXEL / pixel), 1)
    levels = []
    for band in raw.bands:
        pieces = (np.nan_to_num(band.data[rows]) for rows in strips(raw.shape))
        levels.append(_median_level([rough_noise(piece, piece != 0, lag) for piece in pieces]))
    return float(np.fmin.reduce(levels))


def _median_level(levels: Sequence[float]) -> float:
    measured = [each for each in levels if each > 0]
    return float(np.median(measured)) if measured else np.nan


def _strip_noise(band: Band, rows: slice) -> float:
    return rough_noise(band.data[rows], band.known[rows], 2)


def typical_noise(bands: Sequence[Band]) -> float:
    """Return the rough noise of the deepest band, or NaN if none shows any."""
    levels = []
    for band in bands:
        levels.append(_median_level(list(in_threads(partial(_strip_noise, band), strips(band.data.shape)))))
    return float(np.fmin.reduce(levels))


def check_range(noise: float) -> None:
    """Refuse values that single precision cannot work with."""
    if noise < _WORKABLE[0] or noise > _WORKABLE[1]:
        raise InputError(
            f"its values, with a noise of {noise:.1g}, are out of range; give {argument('zero_point')}."
        )


def check_unsmoothed(bands: Sequence[Band]) -> None:
    """Refuse an image without weights whose noise was smoothed away, as in a copy of our output."""
    for band in (each for each in bands if each.invvar is None):
        rows = next(each for each in strips(band.data.shape) if band.known[each].any())
        data = band.data[rows]
        known = band.known[rows]
        if data.min() >= 0:  # A simulation without noise.
            continue
        sky = known & (data < np.median(data[known]))
        if rough_noise(data, sky, 1) < _LEAST_WHITENESS * rough_noise(data, sky, 4):
            raise InputError(
                "its noise has been smoothed away, as in a cut or a copy of an output of astro-fluxflow; "
                "give the whole file that `superres` wrote, or the original coadd."
            )


def is_legacy_noise(noise: float) -> bool:
    """Say whether a Legacy header's nanomaggies can be believed."""
    if noise < LEGACY_NOISE[0] or noise > LEGACY_NOISE[1]:
        caution(
            f"a noise of {noise:.2g} is not that of nanomaggies; give {argument('zero_point')} to calibrate"
        )
        return False
    return True


def check_weights(band: Band[Array], kind: str, factor: float, lag: int) -> None:
    """Refuse an uncertainty map that fits the noise as another kind than its own.

    ``band`` has been multiplied by ``factor``, and its pixels are independent ``lag`` apart.
    """
    if band.invvar is None or kind == "weight":
        return
    noise = rough_noise(band.data, band.known, lag)
    if not noise > 0:
        return
    stored = (quantile(band.invvar[band.known][::7], 0.5) * factor**2) ** (1 / WEIGHT_POWERS[kind])
    misfit = {
        name: abs(np.log(noise / factor * stored ** (power / 2)))
        for name, power in WEIGHT_POWERS.items()
        if name != "weight"
    }
    best = min(misfit, key=lambda name: misfit[name])
    if misfit[kind] > np.log(5) and misfit[best] < np.log(2.5):
        raise InputError(
            f"its weights are taken as {kind}, but they fit its noise as {KINDS[best][0]}; "
            f"give {argument('weight_kind', best)}, or {argument('weight_kind', kind)} to insist."
        )
