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
from ..io.planes import Layer, new_plane, scratch_folder
from ..io.result import Result
from ..io.writer import file_bytes
from .bands import Member, Outputs, sharpen_together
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
        check_space(output.parent, file_bytes(coadd, scale, plan.samples + plan.std))
    shared = output is not None and scratch_folder() == output.parent
    needed = disk_needed(coadd, scale, plan.steps, plan.samples + plan.std, writing=shared)
    check_space(scratch_folder(), needed)
    if recipe.caveat:
        log.warning("%s", recipe.caveat)

    count = len(coadd.planes)
    rows, columns = (side * scale for side in coadd.shape)
    image = new_plane((count * rows, columns))
    errors = new_plane((count * rows, columns)) if plan.std else None
    drawn = new_plane((plan.samples * count * rows, columns)) if plan.samples else None
    members = []
    for index, (band, field) in enumerate(zip(coadd.planes, fields, strict=True)):
        _warn(band, cautions(field, model.card, coadd.unit))
        outputs = Outputs(
            band=band,
            image=Layer(image, index, count),
            errors=Layer(errors, index, count) if plan.std else None,
            samples=[
                Layer(drawn, each * count + index, plan.samples * count) for each in range(plan.samples)
            ],
        )
        members.append(Member(band.name or str(index), field, outputs))
    groups = [members] if plan.together else [[member] for member in members]
    records = [record for group in groups for record in sharpen_together(group, coadd.shape, plan)]
    for band, record in zip(coadd.planes, records, strict=True):
        _warn(band, misfits(record))
    result = Result(
        image=image,
        errors=errors,
        drawn=drawn,
        coadd=coadd,
        band_records=tuple(records),
        target=model.card.target_psf,
        provenance=provenance,
        files=files,
    )
    if output is not None:
        result.write(output, overwrite=overwrite)
    return result
