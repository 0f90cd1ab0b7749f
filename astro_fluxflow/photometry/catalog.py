"""From an image to a catalogue."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.table import QTable

from ..arrays.out_of_core import allocate_image, resized
from ..arrays.types import Image
from ..errors import InputError, UsageError
from ..io.atomic import check_destination
from ..io.checksums import digests, identify
from ..io.images.calibration import NANOMAGGY, ZERO_POINT
from ..io.output.headers import file_keys
from ..io.output.segmentation import write_labels
from ..io.tables.positions import Targets, read_positions
from ..io.wcs import wcs_cards
from ..warning_filters import restoring_filters
from .columns import MASS_TO_LIGHT, add, add_positions, checked_ratio, flux_unit, magnitudes, new_table
from .frame import Frame
from .loading import load
from .panels import detected_rows, forced_rows
from .rows import Rows, error_floor
from .shapes import ellipse, on_sky, sample_error
from .support import LEAST_SNR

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


def _radii(apertures: Any) -> list[float]:
    try:
        radii = list(dict.fromkeys(units.Quantity(apertures, units.arcsec).value.ravel().tolist()))
    except (TypeError, ValueError) as error:
        raise InputError(f"apertures must be radii in arcsec, not {apertures!r}.") from error
    if not all(0.05 <= radius <= _WIDEST_APERTURE for radius in radii):
        raise InputError(f"apertures must be radii of 0.05 to {_WIDEST_APERTURE} arcsec, not {radii}.")
    return radii


def _add_totals(table: QTable, totals: Image, unit: str | None, suffix: str = "") -> None:
    flux, error = totals
    magnitude = magnitudes(flux, unit)
    spread = 2.5 / np.log(10) * error / np.where(np.isnan(magnitude), np.nan, flux)
    add(table, f"flux{suffix}", flux, flux_unit(unit), "Total flux, without neighbours")
    add(table, f"flux_err{suffix}", error, flux_unit(unit), "Error from noise, sky, profile and PSF")
    add(table, f"mag{suffix}", magnitude, units.mag, "AB magnitude of the flux")
    add(table, f"mag_err{suffix}", spread, units.mag, "Error of the magnitude")


def _add_circles(
    table: QTable, circles: Image, radii: Sequence[float], unit: str | None, suffix: str = ""
) -> None:
    for radius, flux, error in zip(radii, *circles, strict=True):
        label, own = f"{radius:g}".replace(".", "p") + suffix, flux_unit(unit)
        add(table, f"flux_aper_{label}", flux, own, f"All light within {radius:g} arcsec")
        add(table, f"flux_aper_err_{label}", error, own, "Its error from noise and sky")


def _table(frame: Frame, rows: Rows, radii: list[float], ratio: float) -> QTable:
    totals, circles = (np.moveaxis(each, 0, -1) for each in (rows.totals, rows.circles))
    names = [band.name or str(index) for index, band in enumerate(frame.bands)]
    main = next((names.index(name) for name in "irzg" if name in names), 0)
    table = new_table(
        "catalog",
        **file_keys(frame.files),
        MODELGEN=frame.target is not None,
        BAND=frame.bands[main].name,
        PSFSRC=frame.bands[main].psf.source,
        ERRFLOOR=round(error_floor(frame.bands[main].psf), 4),
        MINSNR=LEAST_SNR,
        MASS2L=ratio,
        **({"MAGZERO": ZERO_POINT} if frame.unit == NANOMAGGY else {}),
    )
    add_positions(table, frame.wcs, rows.centre, np.divide(frame.shape, frame.survey_shape))
    _add_totals(table, totals[:, main], frame.unit)
    mass = ratio * totals[0, main]
    add(table, "mass_proxy", mass, flux_unit(frame.unit), f"{ratio:g} times the flux; not a mass")
    shapes = ellipse(on_sky(frame.wcs, rows.position, rows.moments.swapaxes(0, 1)))
    for (name, unit, description), values in zip(_SHAPES, shapes, strict=True):
        add(table, name, values[0], unit, description)
        if len(values) > 1:
            add(table, f"{name}_err", sample_error(values), unit, "Its RMS error, from the posterior samples")
    add(table, "snr_observed", rows.snr, None, "Significance in the observed pixels, without neighbours")
    add(table, "flags", rows.flags.astype(np.int16), None, "Bits of astro_fluxflow.SourceFlag")
    _add_circles(table, circles[:, main], radii, frame.unit)
    for index, name in enumerate(names if frame.is_cube else ()):
        _add_totals(table, totals[:, index], frame.unit, f"_{name}")
        _add_circles(table, circles[:, index], radii, frame.unit, f"_{name}")
    return table


def _at_targets(frame: Frame, targets: Targets, radii: list[float], ratio: float) -> QTable:
    targets.check_axes(frame.wcs)
    pixels = targets.pixels(frame.wcs)
    centres = np.nan_to_num(pixels, nan=_OFF_IMAGE).clip(_OFF_IMAGE, max(frame.shape) - _OFF_IMAGE)
    table = _table(frame, forced_rows(frame, radii, centres), radii, ratio)
    table["ra"][:], table["dec"][:] = targets.sky.ra, targets.sky.dec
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
    hdu, wcs, invvar, weight_kind, zero_point, flux_per, psf, fwhm : optional
        As for `superresolve`, and but for ``zero_point`` only for an ordinary coadd.

    Returns
    -------
    `~astropy.table.QTable`
        A row for each source, or for each of ``positions``.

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
    radii, ratio = _radii(apertures), checked_ratio(mass_to_light)
    if positions is not None and segmentation is not None:
        raise InputError("a segmentation map holds detected sources; leave it or the positions out.")
    if columns is not None and positions is None:
        raise UsageError("columns chooses from a table of positions; give positions too.")
    targets = None if positions is None else read_positions(positions, columns)
    reading = {"hdu": hdu, "wcs": wcs, "invvar": invvar, "weight_kind": weight_kind}
    reading |= {"zero_point": zero_point, "flux_per": flux_per}
    with load(source, band=band, psf=psf, fwhm=fwhm, **reading) as frame:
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
        labels, cards = resized(labels, frame.shape, np.int32), wcs_cards(frame.wcs, (y, x))
        write_labels(labels, cards, Path(segmentation), overwrite=overwrite, inputs=digests(frame.files))
    return _table(frame, rows, radii, ratio)
