"""Make one cube of the separate files of one sky."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from ...arrays.out_of_core import View, stored
from ...arrays.types import Array, Shape
from ...arrays.windows import Window
from ...errors import InputError
from ..cards import card
from ..wcs import pixel_arcsec
from .coadd import Coadd

# In pixels: bands that lie closer than this are on one grid. A star's colour would show more.
_MISREGISTRATION = 0.05


def is_several(source: Any) -> bool:
    """Say whether a source is a list of inputs, and not one HDU list or the planes of one array."""
    if not isinstance(source, list | tuple) or isinstance(source, fits.HDUList):
        return False
    plain = np.ndarray | list | tuple | float | int
    return all(isinstance(each, fits.HDUList) or not isinstance(each, plain) for each in source)


def one_each(name: str, value: Any, count: int) -> list[Any]:
    """Give each of ``count`` inputs its item of a list, or else the one value of an option."""
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise InputError(f"{name} lists {len(value)} values for {count} images; give one for each.")
    return list(value)


def check_same_grid(wcs: WCS, shape: Shape, first_wcs: WCS, first_shape: Shape) -> None:
    """Refuse an image whose pixels are not those of the first."""
    x, y = np.meshgrid(*(np.linspace(0, length - 1, 3) for length in first_shape[::-1]))
    apart = first_wcs.pixel_to_world(x, y).separation(wcs.pixel_to_world(x, y)).arcsec
    pixel = min(pixel_arcsec(first_wcs))
    if apart.min() > max(*shape, *first_shape) * pixel:
        raise InputError("it shows other sky than the first image; join only the bands of one field.")
    if shape != first_shape or not apart.max() < _MISREGISTRATION * pixel:
        raise InputError(
            f"it is not on the first image's grid ({shape[1]} x {shape[0]} pixels against "
            f'{first_shape[1]} x {first_shape[0]}, and up to {apart.max():.2g}" apart); '
            "download the bands with one centre and size, or reproject them."
        )


def check_new_bands(names: Sequence[str], earlier: Sequence[str]) -> None:
    """Refuse an image whose bands have no names, or repeat ``earlier`` ones."""
    if not all(names):
        raise InputError("its cards do not name its band; add a FILTER card.")
    for name in set(names) & set(earlier):
        raise InputError(f"it repeats band {name}; give each band once, and sharpen other epochs separately.")


def _common_cards(headers: Sequence[fits.Header]) -> fits.Header:
    """Drop the first header's cards that another contradicts, such as its band or its camera."""
    common = headers[0].copy()
    for key in set(common) - {"", "COMMENT", "HISTORY"}:
        if any(card(each, key) != card(common, key) for each in headers[1:]):
            common.remove(key, ignore_missing=True, remove_all=True)
    return common


def joined(coadds: Sequence[Coadd], *, is_cube: bool) -> Coadd:
    """Stack the bands of coadds on one grid. Files after the first have a number after their role."""
    if len({coadd.unit for coadd in coadds}) > 1:
        listed = ", ".join(f"{coadd.name} in {coadd.unit or 'an unknown unit'}" for coadd in coadds)
        raise InputError(f"its images differ in unit ({listed}); give a zero point for each.")
    bands = [band for coadd in coadds for band in coadd.planes]

    def any_core(window: Window) -> Array:
        return np.logical_or.reduce([band.cores[window] for band in bands if band.cores is not None])

    cores = stored(View(coadds[0].shape, bool, any_core))
    files = {
        f"{role}{number or ''}": identity
        for number, coadd in enumerate(coadds)
        for role, identity in coadd.files.items()
    }
    return replace(
        coadds[0],
        planes=tuple(replace(band, cores=cores) for band in bands),
        is_cube=is_cube,
        header=_common_cards([coadd.header for coadd in coadds]),
        weight_kind=next((coadd.weight_kind for coadd in coadds if coadd.weight_kind), None),
        maskbits=next((coadd.maskbits for coadd in coadds if coadd.maskbits is not None), None),
        files=files,
    )
