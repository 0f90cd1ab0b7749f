"""Cut aligned patches from a ground coadd and a space mosaic (FluxFlow's Appendix B).

The mosaic is read a block at a time, and each block gets its own astrometric offset.
"""

import itertools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.wcs import WCS

from ..arrays.mesh import Mesh
from ..arrays.types import Image
from ..arrays.windows import Window, corner, cut, overlap, scaled, shape_of, shifted, whole, widened
from ..errors import InputError, argument
from ..evaluation.alignment import align, project, sky_offset
from ..evaluation.detection import MESH, segment, without_background
from ..evaluation.images import MismatchError, SkyImage, SkyImageFile, open_sky_image
from ..io.fits_files import blaming
from ..io.images.calibration import NANOMAGGY
from ..io.images.reader import open_with_other_bands
from ..io.output.headers import ascii_text
from ..io.wcs import footprint, moved, pixel_arcsec, zoomed
from ..optics import psf
from ..superres.field import Field
from ..superres.selection import whole_image
from .pair_file import Patch

log = logging.getLogger(__name__)

# In survey pixels: a block holds enough sources to fit an offset, and takes little memory at 0.03".
_BLOCK = 256
_MARGIN = 8
# The fraction of a patch that each image must have data in.
_LEAST_COVERAGE = 0.7


def _blocks(shared: Window, size: int) -> Iterator[Window]:
    """Divide the middle of a window into blocks of whole patches."""
    spans = []
    for span in shared:
        count = (span.stop - span.start) // size
        start = span.start + (span.stop - span.start - count * size) // 2
        step = max(_BLOCK // size, 1) * size
        stop = start + count * size
        spans.append([slice(first, min(first + step, stop)) for first in range(start, stop, step)])
    return itertools.product(*spans)


def _sharp_block(
    ground: SkyImage, mosaic: SkyImageFile, scale: int, fit_offset: bool
) -> tuple[Image, Image, Image]:
    """Return the mosaic and its weights on the fine grid of ``ground``, and the offset taken out."""
    assert ground.wcs is not None
    space = mosaic.read(around=ground)
    assert space.wcs is not None
    offset = align(ground, space, fit_offset=True).offset if fit_offset else np.zeros(2)
    fine = zoomed(ground.wcs, (scale, scale), (1, 1))
    window = scaled(whole(ground.data.shape), scale)
    image = project(space.data, space.wcs, fine, window, offset * scale)
    weight = np.ones_like(image)
    if space.invvar is not None:
        gathered = np.prod(pixel_arcsec(fine)) / np.prod(pixel_arcsec(space.wcs))
        weight = project(space.invvar, space.wcs, fine, window, offset * scale) / gathered**2
    return image, np.where(np.isfinite(image + weight), weight, 0), offset


def _label(image: Image, weight: Image) -> tuple[Image, Any, Any]:
    """Return a patch less the level of its blank sky, with SEP's catalogue and labels."""
    known = weight > 0
    sources, labels = segment(*without_background(np.where(known, image, np.nan), MESH))
    blank = known & (labels == 0)
    return np.where(known, image - (np.median(image[blank]) if blank.any() else 0), 0), sources, labels


def _ground_patch(field: Field, window: Window) -> tuple[dict[str, Image], dict[str, float]]:
    """Return the ground planes and the table row of a window of the field."""
    middle = corner(window)[None] + (np.array(shape_of(window)) - 1) / 2
    fractions = [Mesh(each, field.data.shape).sample(middle)[0] for each in field.psf.fractions]
    stamp = np.tensordot(fractions, field.psf.stamps, 1)
    planes = {"GROUND": cut(field.data, window), "GROUNDIV": cut(field.invvar, window), "PSF": stamp}
    row = {"fwhm": psf.fwhm(stamp) * psf.SURVEY_PIXEL}
    return planes, row | {"noise": field.sigma.sample(middle)[0], "grain": field.whiteness.sample(middle)[0]}


def _other_bands(
    others: Mapping[str, Field], window: Window
) -> list[tuple[dict[str, Image], dict[str, Any]]]:
    """Cut a window of the coadd out of each of the ``others`` that has data there."""
    found = []
    for name, field in others.items():
        planes, row = _ground_patch(field, shifted(window, -corner(field.window)))
        if planes["GROUNDIV"].any():
            found.append((planes, {"band": ascii_text(name), **row}))
    return found


def _patches(
    field: Field,
    others: Mapping[str, Field],
    wcs: WCS,
    mosaic: SkyImageFile,
    shared: Window,
    size: int,
    scale: int,
    fit_offset: bool,
) -> Iterator[Patch]:
    for block in _blocks(shared, size):
        around = widened(block, _MARGIN)
        data = np.where(cut(field.weight, around) > 0, cut(field.data, around), np.nan)
        if np.isfinite(data).sum() < _LEAST_COVERAGE * size**2:
            continue
        ground = SkyImage(data, moved(wcs, corner(around)), NANOMAGGY, ("", ""))
        try:
            image, weight, offset = _sharp_block(ground, mosaic, scale, fit_offset)
        except MismatchError as error:
            log.info("leaving out the block from x = %d, y = %d: %s", *corner(block)[::-1], error)
            continue
        east, north = sky_offset(wcs, corner(block), offset)
        for y, x in itertools.product(*(range(span.start, span.stop, size) for span in block)):
            window = slice(y, y + size), slice(x, x + size)
            fine = scaled(shifted(window, -corner(around)), scale)
            planes, row = _ground_patch(field, window)
            if min(np.mean(each > 0) for each in (planes["GROUNDIV"], weight[fine])) >= _LEAST_COVERAGE:
                sharp, sources, labels = _label(image[fine], weight[fine])
                planes |= {"SHARP": sharp, "SHARPIV": weight[fine], "LABELS": labels}
                middle = wcs.pixel_to_world(x + (size - 1) / 2, y + (size - 1) / 2).icrs
                row = {"ra": middle.ra.deg, "dec": middle.dec.deg, **row}
                row |= {"offset_east": east, "offset_north": north}
                yield Patch(planes, row, sources, _other_bands(others, shifted(window, corner(field.window))))


def cut_pairs(
    ground: Path,
    space: Path,
    *,
    number: int,
    size: int,
    scale: int,
    fit_offset: bool,
    space_options: dict[str, Any],
    psf: Path | None,
    fwhm: Any,
    **reading: Any,
) -> Iterator[Patch]:
    """Yield the patches, ``size`` survey pixels wide, that both images of field ``number`` cover."""
    with blaming(ground), open_with_other_bands(ground, **reading) as file:
        selection = whole_image(file, psf, fwhm)
        coadd = selection.coadd
        if coadd.is_cube:
            raise InputError(f"it is a cube; name the band nearest the HST filter with {argument('band')}.")
        if coadd.unit != NANOMAGGY:
            raise InputError(f"it has no zero point; give {argument('zero_point')}.")
        field, *other_fields = selection.fields()
    others = dict(zip(selection.others, other_fields, strict=True))
    wcs = moved(coadd.wcs, corner(field.window))
    names = {"field": number, "ground": ascii_text(ground.name)}
    with open_sky_image(space, role="hst", **space_options) as mosaic:
        if mosaic.wcs is None or mosaic.unit != NANOMAGGY:
            raise InputError(
                f"it needs a celestial WCS and a zero point; add them, or give {argument('zero_point')}."
            )
        covered = overlap(footprint(mosaic.wcs, mosaic.shape, coadd.wcs), coadd.shape)[0]
        if min(shape_of(covered)) < size:
            raise InputError(
                f"it shares under {size} pixels with {ground}; give matching images or lower --size."
            )
        shared = shifted(covered, -corner(field.window))
        for patch in _patches(field, others, wcs, mosaic, shared, size, scale, fit_offset):
            yield replace(patch, row={**names, "space": ascii_text(space.name), **patch.row})
