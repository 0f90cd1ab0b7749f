"""From an image to a catalogue."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.table import QTable
from scipy import spatial

from ..arrays.out_of_core import allocate_image, memory_budget, resized
from ..arrays.types import Image
from ..arrays.windows import holds, whole
from ..errors import InputError, UsageError, argument, check_count
from ..io.atomic import check_destination
from ..io.checksums import digests, identify
from ..io.images.calibration import NANOMAGGY, ZERO_POINT
from ..io.images.labels import wavelength_rank
from ..io.output.headers import file_keys
from ..io.output.segmentation import write_labels
from ..io.tables.positions import Targets, read_positions
from ..io.wcs import wcs_cards
from ..runtime.band_threads import using_threads
from ..runtime.threads import allocated_cpus
from ..warning_filters import restoring_filters
from .columns import (
    MAIN_BANDS,
    MASS_TO_LIGHT,
    add,
    add_positions,
    checked_ratio,
    flux_unit,
    magnitudes,
    new_table,
)
from .frame import Frame, load
from .measurement import LEAST_SNR, usual_error_floor
from .pipeline import Rows, blank_rows, detected_rows, forced_rows
from .shapes import ellipse, sample_error, sky_jacobian
from .tiling import is_small

#: The default radii of the fixed apertures, in arcsec.
APERTURES = (0.5, 1.0, 2.0)
_WIDEST_APERTURE = 300
# Far enough off the image to hold no data, and near enough to index.
_OFF_IMAGE = -1e4
_SHAPES = (
    ("e1", None, "Distortion, positive along east-west"),
    ("e2", None, "Distortion, positive along northwest-southeast"),
    ("size", units.arcsec, "Sigma of the best Gaussian, PSF included"),
)
_STRUCTURE = (
    ("r_half", units.arcsec, "Half-light radius of the extended light, along the major axis"),
    ("sersic_n", None, "Sersic index of the extended light"),
    ("axis_ratio", None, "Minor over major axis of the extended light"),
    ("position_angle", units.deg, "Of the major axis, east of north"),
)
_MAGNITUDES_PER_FRACTION = 2.5 / np.log(10)


def _radii(apertures: Any) -> list[float]:
    try:
        radii = list(dict.fromkeys(units.Quantity(apertures, units.arcsec).value.ravel().tolist()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument('apertures')} must be radii in arcsec, not {apertures!r}.") from error
    if not all(0.05 <= radius <= _WIDEST_APERTURE for radius in radii):
        raise InputError(
            f"{argument('apertures')} must be radii of 0.05 to {_WIDEST_APERTURE} arcsec, not {radii}."
        )
    return radii


def _add_totals(table: QTable, rows: Rows, band: int, unit: str | None, suffix: str = "") -> None:
    flux, error = rows.flux[:, :, band].T
    magnitude = magnitudes(flux, unit)
    spread = _MAGNITUDES_PER_FRACTION * error / np.where(np.isnan(magnitude), np.nan, flux)
    add(table, f"flux{suffix}", flux, flux_unit(unit), "Total flux, without neighbours")
    add(table, f"flux_err{suffix}", error, flux_unit(unit), "Error from noise, sky, profile and PSF")
    add(table, f"mag{suffix}", magnitude, units.mag, "AB magnitude of the flux")
    add(table, f"mag_err{suffix}", spread, units.mag, "Error of the magnitude")


def _add_point(table: QTable, rows: Rows, band: int, unit: str | None, suffix: str = "") -> None:
    flux, error = rows.flux_point[:, :, band].T
    add(table, f"flux_point{suffix}", flux, flux_unit(unit), "Flux of a point source at this position")
    add(table, f"flux_point_err{suffix}", error, flux_unit(unit), "Its error")


def _add_circles(
    table: QTable, rows: Rows, band: int, radii: Sequence[float], unit: str | None, suffix: str = ""
) -> None:
    for radius, (flux, error) in zip(radii, rows.circles[:, :, band].T, strict=True):
        label = f"{radius:g}".replace(".", "p") + suffix
        add(table, f"flux_aper_{label}", flux, flux_unit(unit), f"All light within {radius:g} arcsec")
        add(table, f"flux_aper_err_{label}", error, flux_unit(unit), "Its error from noise and sky")


def _add_colours(table: QTable, rows: Rows, names: Sequence[str], unit: str | None) -> None:
    order = sorted(range(len(names)), key=lambda index: wavelength_rank(names[index]))
    for pair in map(list, itertools.pairwise(order)):
        blue, red = (names[index] for index in pair)
        flux = rows.flux[:, 0, pair]
        colour = magnitudes(flux, unit) @ [1, -1]
        gradient = (
            _MAGNITUDES_PER_FRACTION * np.array([-1, 1]) / np.where(np.isnan(colour)[:, None], np.nan, flux)
        )
        variance = np.einsum("ni,nij,nj->n", gradient, rows.flux_covariance[:, pair][:, :, pair], gradient)
        add(table, f"color_{blue}_{red}", colour, units.mag, f"mag_{blue} less mag_{red}")
        add(
            table,
            f"color_{blue}_{red}_err",
            np.sqrt(variance),
            units.mag,
            "Its error, without what the bands share",
        )


def _add_moments(table: QTable, rows: Rows, jacobian: Image) -> None:
    shapes = ellipse(jacobian @ rows.moments.swapaxes(0, 1) @ jacobian.mT)
    for (name, unit, description), values in zip(_SHAPES, shapes, strict=True):
        add(table, name, values[0], unit, description)
        if len(values) > 1:
            add(table, f"{name}_err", sample_error(values), unit, "Its RMS error, from the posterior samples")


def _add_structure(table: QTable, rows: Rows, jacobian: Image) -> None:
    values, errors = rows.structure.transpose(1, 2, 0).copy()
    west, north = np.einsum("nij,jn->in", jacobian, [np.sin(values[3]), np.cos(values[3])])
    values[0] *= np.hypot(west, north)
    errors[0] *= np.hypot(west, north)
    values[3] = np.degrees(np.arctan2(-west, north)) % 180
    errors[3] = np.degrees(errors[3])
    for (name, unit, description), value, error in zip(_STRUCTURE, values, errors, strict=True):
        add(table, name, value, unit, description)
        add(table, f"{name}_err", error, unit, "Its error")
    add(table, "p_star", rows.p_star, None, "Probability that the source is a point and nothing more")


def _add_shear(table: QTable, rows: Rows, jacobian: Image) -> None:
    plus, cross = rows.shear.T
    tensor = jacobian @ np.transpose([[-plus, cross], [cross, plus]]) @ jacobian.mT
    tensor /= (jacobian**2).sum(axis=(1, 2), keepdims=True) / 2
    first = (tensor[:, 0, 0] - tensor[:, 1, 1]) / 2
    add(table, "shear1", first, None, "Shear estimate, positive along east-west")
    add(table, "shear2", tensor[:, 0, 1], None, "Shear estimate, positive along northwest-southeast")
    add(table, "shear_weight", rows.shear_weight, None, "Weight of shear1 and shear2 in a mean")


def _table(frame: Frame, rows: Rows, radii: list[float], ratio: float) -> QTable:
    names = [band.name or str(index) for index, band in enumerate(frame.bands)]
    main = next((names.index(name) for name in MAIN_BANDS if name in names), 0)
    floors = rows.error_floor[np.isfinite(rows.snr), main]
    table = new_table(
        "catalog",
        **file_keys(frame.files),
        MODELGEN=frame.target is not None,
        BAND=frame.bands[main].name,
        PSFSRC=frame.bands[main].psf.source,
        ERRFLOOR=round(float(floors.min() if len(floors) else usual_error_floor(frame.bands[main].psf)), 4),
        MINSNR=LEAST_SNR,
        MASS2L=ratio,
        **({"MAGZERO": ZERO_POINT} if frame.unit == NANOMAGGY else {}),
    )
    jacobian = np.full((len(rows), 2, 2), np.nan)
    has_data = np.isfinite(rows.snr)
    jacobian[has_data] = sky_jacobian(frame.wcs, rows.position[has_data])

    add_positions(table, frame.wcs, rows.centre, np.divide(frame.shape, frame.survey_shape))
    _add_totals(table, rows, main, frame.unit)
    mass = ratio * rows.flux[:, 0, main]
    add(table, "mass_proxy", mass, flux_unit(frame.unit), f"{ratio:g} times the flux; not a mass")
    _add_moments(table, rows, jacobian)
    add(table, "snr_observed", rows.snr, None, "Significance in the observed pixels, without neighbours")
    add(table, "flags", rows.flags.astype(np.int16), None, "Bits of astro_fluxflow.SourceFlag")
    _add_circles(table, rows, main, radii, frame.unit)
    west, north = np.sqrt((jacobian @ rows.position_covariance @ jacobian.mT).diagonal(axis1=1, axis2=2)).T
    add(table, "ra_err", west, units.arcsec, "Error of the position along east-west")
    add(table, "dec_err", north, units.arcsec, "Error of the position along north-south")
    _add_point(table, rows, main, frame.unit)
    _add_structure(table, rows, jacobian)
    _add_shear(table, rows, jacobian)
    if frame.is_cube:
        for index, name in enumerate(names):
            _add_totals(table, rows, index, frame.unit, f"_{name}")
            _add_point(table, rows, index, frame.unit, f"_{name}")
            _add_circles(table, rows, index, radii, frame.unit, f"_{name}")
        _add_colours(table, rows, names, frame.unit)
    return table


def _add_matches(table: QTable, frame: Frame, rows: Rows, detected: Image) -> None:
    match_id = np.zeros(len(rows), np.int32)
    separation = np.full(len(rows), np.nan)
    chosen = np.isfinite(rows.snr) & (len(detected) > 0)
    nearest = spatial.KDTree(detected).query(rows.centre[chosen])[1]
    # Only the whole catalogue gives a source its id, and no other number may be taken for one.
    match_id[chosen] = (nearest + 1) * (1 if is_small(frame) else -1)
    here, there = (
        frame.wcs.pixel_to_world(*each.T[::-1]) for each in (rows.centre[chosen], detected[nearest])
    )
    separation[chosen] = here.separation(there).arcsec
    add(table, "match_id", match_id, None, "The nearest detected source: its id if positive, or 0 for none")
    add(table, "separation", separation, units.arcsec, "Distance to that source")


def _at_targets(frame: Frame, targets: Targets, radii: list[float], ratio: float) -> QTable:
    pixels = targets.pixels(frame.wcs)
    centres = np.nan_to_num(pixels, nan=_OFF_IMAGE).clip(_OFF_IMAGE, max(frame.shape) - _OFF_IMAGE)
    on_image = holds(whole(frame.survey_shape), centres)
    if not on_image.any():
        targets.check_axes(frame.wcs)
    rows, detected = forced_rows(frame, radii, centres[on_image])
    # The last row stands for all that are off the image, which may be very many.
    rows = Rows.joined([rows, blank_rows(frame, np.zeros((1, 2)), radii)])
    table = _table(frame, rows, radii, ratio)
    _add_matches(table, frame, rows, detected)
    table = table[np.where(on_image, np.cumsum(on_image) - 1, -1)]
    add_positions(table, frame.wcs, centres, np.divide(frame.shape, frame.survey_shape))
    table["ra"][:] = targets.sky.ra
    table["dec"][:] = targets.sky.dec
    off_projection = (centres != pixels).any(axis=1)
    table["x"][off_projection] = table["y"][off_projection] = np.nan
    if targets.names is not None:
        add(table, "name", targets.names, None, "The position's label in the user's table")
    return table


@restoring_filters()
def measure(
    source: Any,
    *,
    band: str | None = None,
    positions: Any = None,
    columns: str | Sequence[str | int] | None = None,
    apertures: Any = APERTURES,
    mass_to_light: float = MASS_TO_LIGHT,
    include_unsupported: bool = False,
    segmentation: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    hdu: int | str | None = None,
    wcs: Any = None,
    invvar: Any = None,
    weight_kind: str | None = None,
    zero_point: float | None = None,
    flux_per: str | None = None,
    psf: Any = None,
    fwhm: Any = None,
) -> QTable:
    """Make the catalogue of a sharpened image or of an ordinary coadd.

    Parameters
    ----------
    source : `Result`, its file, or anything that `superresolve` takes
        The image or cube. A cube gives one row a source, with columns for each band.
    band : str, optional
        The one band to measure.
    positions : `~astropy.coordinates.SkyCoord`, `~astropy.table.Table` or path, optional
        Where to measure. Each position gets a row, in order, whether or not a source is there.
        A blank position gets a row that is flagged ``NO_DATA``.
    columns : (str, str) or str, optional
        The columns of ``positions`` that hold RA and Dec, by name or by number from 1, as
        ``("RA_host", "Dec_host")`` or ``"2,3"``. The default is those named like ``ra`` and ``dec``.
    apertures : sequence of float or `~astropy.units.Quantity`
        Radii of the fixed circles, in arcsec.
    mass_to_light : float
        What the flux is multiplied by to give ``mass_proxy``.
    include_unsupported : bool
        Also list, flagged, the peaks that the observed pixels do not support.
    segmentation : path, optional
        A FITS file to write, in which each source's pixels hold its ``id``.
    overwrite : bool
        Let ``segmentation`` replace a file.
    threads : int, optional
        How many CPUs to use. The default is all that this process has been given.
    hdu, wcs, invvar, weight_kind, zero_point, flux_per, psf, fwhm : optional
        As for `superresolve`, and but for ``zero_point`` only for an ordinary coadd.

    Returns
    -------
    `~astropy.table.QTable`
        A row for each source, or for each of ``positions``. :doc:`/columns` describes the columns.

    Raises
    ------
    InputError
        If the input or a setting cannot be used.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> catalog = aff.measure(aff.superresolve(demo))
    >>> bright = catalog[catalog["mag"].value < 22]
    >>> bright["ra", "dec", "mag", "mag_err"].write("bright.ecsv")
    """
    radii = _radii(apertures)
    ratio = checked_ratio(mass_to_light)
    threads = allocated_cpus() if threads is None else threads
    check_count("threads", threads, 1)
    if positions is not None and segmentation is not None:
        raise InputError(
            f"{argument('segmentation')} maps detected sources; leave it or {argument('positions')} out."
        )
    if columns is not None and positions is None:
        raise UsageError(f"{argument('columns')} chooses from a table; give {argument('positions')} too.")
    targets = None if positions is None else read_positions(positions, columns)
    reading = {"hdu": hdu, "wcs": wcs, "invvar": invvar, "weight_kind": weight_kind}
    reading |= {"zero_point": zero_point, "flux_per": flux_per}
    with (
        using_threads(threads),
        memory_budget(),
        load(source, band=band, psf=psf, fwhm=fwhm, **reading) as frame,
    ):
        if isinstance(positions, str | os.PathLike):
            frame = replace(frame, files=frame.files | {"positions": identify(Path(positions))})
        if targets is not None:
            return _at_targets(frame, targets, radii, ratio)
        labels: Any = None
        if segmentation is not None:
            check_destination(Path(segmentation), overwrite=overwrite, inputs=digests(frame.files))
            labels = allocate_image(frame.bands[0].image.shape, np.int32)
        rows = detected_rows(frame, radii, labels, include_unsupported=include_unsupported)
    if segmentation is not None:
        y, x = np.divide(frame.shape, frame.survey_shape)
        labels = resized(labels, frame.shape, np.int32)
        cards = wcs_cards(frame.wcs, (y, x))
        write_labels(labels, cards, Path(segmentation), overwrite=overwrite, inputs=digests(frame.files))
    return _table(frame, rows, radii, ratio)
