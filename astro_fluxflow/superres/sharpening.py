"""Carry out a `Plan` on every band of a coadd."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..flow.fluxflow import FluxFlow
from ..io.atomic import check_destination, check_space
from ..io.calibration import NANOMAGGY
from ..io.coadd import Band, Coadd
from ..io.identity import digests
from ..io.planes import new_plane, scratch_folder
from ..io.result import Result
from ..io.writer import file_bytes
from .band import sharpen_band
from .cautions import cautions, misfits
from .field import Field
from .plan import Plan
from .provenance import provenance_cards
from .seeing import psf_files
from .space import disk_needed

log = logging.getLogger(__name__)


def _warn(band: Band, lines: Iterator[str]) -> None:
    for line in lines:
        log.warning("%s%s", f"band {band.name}: " if band.name else "", line)


def sharpen(
    coadd: Coadd,
    fields: Iterator[Field],
    plan: Plan,
    *,
    psf: Any,
    cards: Mapping[str, Any] | None,
    output: Path | None,
    overwrite: bool,
) -> Result:
    """Check the disk, sharpen the bands, and write the result if there is an ``output``."""
    model, recipe, scale = plan.model, plan.recipe, plan.model.card.scale
    if isinstance(recipe, FluxFlow) and coadd.unit != NANOMAGGY:
        raise InputError("a FluxFlow model needs nanomaggies, and it has no zero point; give --zero-point.")
    files = {**coadd.files, "model": (model.name, model.sha256), **psf_files(psf)}
    provenance = provenance_cards(coadd, plan, files, cards or {})
    if output is not None:
        check_destination(output, overwrite=overwrite, inputs=digests(files))
        check_space(output.parent, file_bytes(coadd, scale, plan.samples))
    shared = output is not None and scratch_folder() == output.parent
    check_space(scratch_folder(), disk_needed(coadd, scale, plan.steps, plan.samples, writing=shared))
    if recipe.caveat:
        log.warning("%s", recipe.caveat)

    (rows, columns), count, records = coadd.shape, len(coadd.planes), []
    image, drawn = (new_plane((each * count * rows * scale, columns * scale)) for each in (1, plan.samples))
    for index, band in enumerate(coadd.planes):
        field = next(fields)
        _warn(band, cautions(field, model.card, coadd.unit))
        samples = [(drawn, (number * count + index) * rows) for number in range(plan.samples)]
        records.append(sharpen_band(band, field, plan, [(image, index * rows), *samples]))
        _warn(band, misfits(records[-1]))
        del field
    result = Result(
        image=image,
        drawn=drawn if plan.samples else None,
        coadd=coadd,
        band_records=tuple(records),
        target=model.card.target_psf,
        provenance=provenance,
        files=files,
    )
    if output is not None:
        result.write(output, overwrite=overwrite)
    return result
