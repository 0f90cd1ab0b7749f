"""Merge the catalogues of many images into one, in which each source or target has one row."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable, Table, vstack
from scipy import sparse, spatial

from ..arrays.types import Array, Image, Mask
from ..cautions import caution
from ..errors import InputError, argument
from ..io.images.calibration import NANOMAGGY
from ..io.tables.positions import Targets
from .columns import MAIN_BANDS, add
from .flags import OFF_IMAGE, SourceFlag
from .image_catalog import ImageCatalog

_ARCSEC = np.radians(1 / 3600)
# Rows of two images are of one source if they are this close: about the seeing, in arcsec. The centre of a
# large galaxy is less certain, so it may differ by a fraction of the half-light radius, up to a limit.
_SAME_SOURCE = 1.0
_SAME_GALAXY = 0.5
_FURTHEST = 5.0
# In arcsec. An image counts as half as deep this near its edge, where the sky and the neighbours are unsure.
_HALF_MARGIN = 5.0
# In arcsec: two margins that are read from maps may differ this much and be equal.
_MARGIN_ERROR = 2.0
# The columns that a cube repeats for each band.
_OF_A_BAND = re.compile(r"(flux|mag|flux_point)(_err)?|flux_aper(_err)?_[\dp]+")
# These describe an image's own main band.
_OF_MAIN_BAND = ("PSFSRC", "ERRFLOOR")


def misfits(catalogs: Sequence[ImageCatalog]) -> dict[str, str]:
    """Say, by name, why any images cannot share columns with the others."""
    counts = Counter(each.unit for each in catalogs)
    unit = max(counts, key=lambda each: (each == NANOMAGGY, counts[each]), default=None)
    any_named = any(all(each.bands) for each in catalogs if each.unit == unit)
    reasons = {}
    for each in catalogs:
        if each.unit != unit:
            reasons[each.name] = (
                f"its flux is in {each.unit or 'an unknown unit'}, and the table's in "
                f"{unit or 'an unknown unit'}; measure it apart, with {argument('zero_point')}."
            )
        elif any_named and not all(each.bands):
            reasons[each.name] = "it does not name its band, as the other images do; add a FILTER card."
    return reasons


def _main_band(catalogs: Sequence[ImageCatalog]) -> str:
    """Choose the band that most images have."""
    counts = Counter(band for each in catalogs for band in each.bands)
    return max([*MAIN_BANDS, *counts], key=lambda band: counts[band])


def _candidates(catalogs: Sequence[ImageCatalog]) -> Table:
    """List every image's rows, with only what decides among them."""
    tables = []
    for index, catalog in enumerate(catalogs):
        rows = catalog.rows()
        names = ("id", "ra", "dec", "r_half", "snr_observed", "flags", "margin")
        table = Table({name: rows[name] for name in names})
        table["image"] = np.full(len(rows), index)
        table["row"] = np.arange(len(rows))
        table["bands"] = sum(np.isfinite(rows[catalog.column_of("flux", band)]) for band in catalog.bands)
        table["sharpened"] = np.full(len(rows), catalog.meta["MODELGEN"])
        table["quality"] = rows["depth"] * rows["margin"] / (rows["margin"] + _HALF_MARGIN)
        tables.append(table)
    return vstack(tables)


def _has(candidates: Table, flag: SourceFlag) -> Mask:
    return np.asarray(candidates["flags"]) & int(flag) != 0


def _demerits(candidates: Table) -> list[Array]:
    """List what counts against a row, gravest first. A choice by its flux or S/N would bias the fluxes."""
    return [
        _has(candidates, SourceFlag.EDGE),
        -candidates["bands"],
        _has(candidates, SourceFlag.SATURATED),
        _has(candidates, SourceFlag.MISSING_DATA),
        ~candidates["sharpened"],
        -candidates["quality"],
    ]


def _first_of_each(groups: Array, keys: Sequence[Array]) -> Array:
    """Index the row of each group that sorts first by ``keys``, in the order of the groups."""
    order = np.lexsort(keys[::-1])
    return order[np.unique(groups[order], return_index=True)[1]]


def _unit_vectors(candidates: Table) -> Image:
    return SkyCoord(candidates["ra"], candidates["dec"], unit="deg").cartesian.xyz.value.T


def _groups(candidates: Table) -> Array:
    """Label the rows that are of one source, or of one blend that the images divide differently."""
    vectors = _unit_vectors(candidates)
    first, second = spatial.KDTree(vectors).query_pairs(_FURTHEST * _ARCSEC, output_type="ndarray").T
    reach = np.fmax(_SAME_GALAXY * np.asarray(candidates["r_half"]), _SAME_SOURCE) * _ARCSEC
    image = np.asarray(candidates["image"])
    distance = np.linalg.norm(vectors[first] - vectors[second], axis=1)
    # Both must be large, or a galaxy would claim a neighbour that only the other image shows.
    linked = (image[first] != image[second]) & (distance < np.minimum(reach[first], reach[second]))
    links = sparse.coo_array((linked[linked], (first[linked], second[linked])), shape=(len(image),) * 2)
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _check_bands(catalogs: Sequence[ImageCatalog], ours: Array, theirs: Array) -> None:
    """Refuse to choose between images, given by index, that are single bands of one sky."""
    for pair in np.unique([ours, theirs], axis=1).T:
        first, second = (catalogs[index] for index in pair)
        if len(first.bands) == len(second.bands) == 1 and first.bands != second.bands:
            raise InputError(
                f"{first.name} and {second.name} show one sky in different bands, and a row comes from one "
                "image; make a table for each band, or join the bands as you sharpen them."
            )


def _fragments(catalogs: Sequence[ImageCatalog], candidates: Table, groups: Array, chosen: Array) -> Array:
    """Index the rows at an edge where an image that reaches further has no source.

    They are the light of a source beyond the edge.
    """
    suspects = chosen[_has(candidates, SourceFlag.EDGE)[chosen]]
    tree = spatial.KDTree(_unit_vectors(candidates[suspects]))
    is_fragment = np.zeros(len(candidates), bool)
    starts = np.searchsorted(candidates["image"], np.arange(len(catalogs) + 1))
    for index, catalog in enumerate(catalogs):
        centre = np.mean(catalog.corners, axis=0)
        near = suspects[tree.query_ball_point(centre, np.linalg.norm(catalog.corners - centre, axis=1).max())]
        near = near[~np.isin(groups[near], groups[starts[index] : starts[index + 1]])]
        if len(near):
            rows = candidates[near]
            is_fragment[near] |= catalog.margins(rows["ra"], rows["dec"]) > rows["margin"] + _MARGIN_ERROR
    return np.flatnonzero(is_fragment)


def _best_sources(catalogs: Sequence[ImageCatalog], candidates: Table) -> Array:
    """Index the rows to list. All of a group come from one image, so that no light counts twice."""
    groups = _groups(candidates)
    image = np.asarray(candidates["image"])
    leaders = _first_of_each(groups * np.int64(len(catalogs)) + image, [-candidates["snr_observed"]])
    rows = candidates[leaders]
    best = leaders[_first_of_each(groups[leaders], [_has(rows, SourceFlag.UNSUPPORTED), *_demerits(rows)])]
    best_image = image[best][groups]
    _check_bands(catalogs, best_image, image)
    chosen = np.flatnonzero(image == best_image)
    return np.setdiff1d(chosen, _fragments(catalogs, candidates, groups, chosen))


def _best_targets(catalogs: Sequence[ImageCatalog], candidates: Table) -> Array:
    """Index the best row of each target that has any."""
    groups = np.unique(np.asarray(candidates["id"]), return_inverse=True)[1]
    best = _first_of_each(groups, _demerits(candidates))
    image = np.asarray(candidates["image"])
    _check_bands(catalogs, image[best][groups], image)
    return best


def _origins(catalog: ImageCatalog, main: str, *, by_band: bool) -> dict[str, str | None]:
    """Map the merged table's columns to an image's own. Those without a suffix are of the band ``main``."""
    origins: dict[str, str | None] = {name: name for name in catalog.columns if name != "name"}
    for name in filter(_OF_A_BAND.fullmatch, catalog.columns):
        origins[name] = catalog.column_of(name, main)
        if by_band:
            origins |= {f"{name}_{band}": catalog.column_of(name, band) for band in catalog.bands}
    return origins


def _shared_meta(catalogs: Sequence[ImageCatalog], main: str) -> dict[str, Any]:
    first, *others = (each.meta for each in catalogs)
    meta = {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}
    if meta.get("BAND") != main:
        meta = {key: value for key, value in meta.items() if key not in _OF_MAIN_BAND}
    sharpened = sum(each.meta["MODELGEN"] for each in catalogs)
    if 0 < sharpened < len(catalogs):
        caution(
            f"only {sharpened} of the {len(catalogs)} images are sharpened, so size, e1, e2 and the "
            "apertures are not measured alike in all rows"
        )
    return meta | {"MODELGEN": sharpened > 0, "BAND": main, "NIMAGES": len(catalogs)}


def _gathered(catalogs: Sequence[ImageCatalog], chosen: Table, destination: Array, length: int) -> QTable:
    """Copy the ``chosen`` rows, an image at a time, into a table that is otherwise blank."""
    main = _main_band(catalogs)
    by_band = any(each.is_cube or each.bands != [main] for each in catalogs)
    values: dict[str, Array] = {}
    described = {}
    # The image with most bands sets the order of the columns.
    for index in np.argsort([-len(each.columns) for each in catalogs], kind="stable"):
        catalog = catalogs[index]
        rows = catalog.rows()
        ours = np.flatnonzero(chosen["image"] == index)
        rows = rows[np.asarray(chosen["row"])[ours]]
        for name, origin in _origins(catalog, main, by_band=by_band).items():
            if name not in values:
                dtype = rows.dtype[origin or name]
                values[name] = np.full(length, np.nan if dtype.kind == "f" else 0, dtype)
                described[name] = catalog.columns[origin or name]
            if origin:
                values[name][destination[ours]] = rows[origin]
    table = QTable(meta=_shared_meta(catalogs, main))
    values["mass_proxy"] = table.meta["MASS2L"] * values["flux"]
    values["id"][:] = np.arange(1, length + 1)
    for name, (unit, description) in described.items():
        add(table, name, values.pop(name), unit or None, description)
    image = np.full(length, -1)
    image[destination] = chosen["image"]
    names = np.array([*(each.name for each in catalogs), ""])
    add(table, "image", names[image], None, "The file that the row was measured on")
    return table


def merge(catalogs: Sequence[ImageCatalog], targets: Targets | None) -> QTable:
    """Make one table of catalogues that have no `misfits`, and are of ``targets`` if any are given."""
    candidates = _candidates(catalogs)
    if targets is None:
        chosen = candidates[_best_sources(catalogs, candidates)]
        table = _gathered(catalogs, chosen, np.arange(len(chosen)), len(chosen))
        add(table, "id_in_image", np.asarray(chosen["id"]), None, "The id in that image's own catalogue")
        return table
    chosen = candidates[_best_targets(catalogs, candidates)]
    table = _gathered(catalogs, chosen, np.asarray(chosen["id"]) - 1, len(targets.sky))
    table["ra"][:] = targets.sky.ra
    table["dec"][:] = targets.sky.dec
    missed = table["image"] == ""
    table["flags"][missed] = OFF_IMAGE
    table["shear_weight"][missed] = 0
    if targets.names is not None:
        add(table, "name", targets.names, None, catalogs[0].columns["name"][1])
    return table
