"""Each source's magnitude, mass and shear residuals against a reference (FluxFlow's Appendix H)."""

from typing import Any

import numpy as np
from astropy import units
from astropy.table import QTable

from ..arrays.out_of_core import resized
from ..arrays.types import Image
from ..arrays.windows import shifted, whole
from ..errors import InputError, argument
from ..io.fits_files import blaming
from ..io.images.calibration import NANOMAGGY
from ..io.output.reader import opened_result
from ..photometry import columns
from ..photometry.columns import MASS_TO_LIGHT, SUMMARIES, add
from ..photometry.shapes import ellipse, on_sky
from ..warning_filters import restoring_filters
from .alignment import Aligned, align, sky_offset
from .detection import FEWEST_PIXELS, MESH, label, without_background
from .images import read_sky_image

#: The paper's faintest reference flux, in nanomaggies.
MIN_FLUX = 0.5


@restoring_filters()
def compare(
    image: Any,
    reference: Any,
    *,
    band: str | None = None,
    zero_point: float | None = None,
    reference_zero_point: float | None = None,
    mass_to_light: float = MASS_TO_LIGHT,
    min_flux: float = MIN_FLUX,
    fit_offset: bool = True,
) -> QTable:
    """Measure an image and a sharper reference on the reference's footprints.

    Parameters
    ----------
    image, reference : `Result`, path, `~astropy.io.fits.HDUList` or `~astropy.nddata.CCDData`
        The reference may be on any grid and in its own units; it is reprojected onto the image.
    band : str, optional
        The band to take from a cube.
    zero_point, reference_zero_point : float, optional
        The AB magnitude of a pixel value of one, where a header does not give it.
    mass_to_light : float
        What the flux is multiplied by to give ``mass_proxy``.
    min_flux : float
        The faintest reference source to list, in nanomaggies.
    fit_offset : bool
        Fit and take out an astrometric offset between the two.

    Returns
    -------
    `~astropy.table.QTable`
        A row a source. ``meta`` holds the offset, and the mean and median size of each residual.

    Raises
    ------
    InputError
        If an image cannot be read or calibrated, or the two do not overlap.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> residuals = aff.compare(demo, demo)  # An image has no residuals against itself.
    >>> bool(abs(residuals["delta_mag"].value).max() < 0.001)
    True
    """
    return compare_aligned(
        image,
        reference,
        band=band,
        zero_point=zero_point,
        reference_zero_point=reference_zero_point,
        mass_to_light=mass_to_light,
        min_flux=min_flux,
        fit_offset=fit_offset,
    )[0]


def compare_aligned(
    image: Any,
    reference: Any,
    *,
    band: str | None = None,
    zero_point: float | None = None,
    reference_zero_point: float | None = None,
    mass_to_light: float = MASS_TO_LIGHT,
    min_flux: float = MIN_FLUX,
    fit_offset: bool = True,
) -> tuple[QTable, Aligned]:
    """Return the table of `compare`, and the two images as it measured them."""
    ratio = columns.checked_ratio(mass_to_light)
    ours = read_sky_image(image, band=band, zero_point=zero_point, role="image")
    theirs = read_sky_image(
        reference, band=band, zero_point=reference_zero_point, role="reference", around=ours
    )
    for each_image, option in ((ours, "zero_point"), (theirs, "reference_zero_point")):
        if each_image.unit != NANOMAGGY:
            raise InputError(f"{each_image.origin[0]}: it has no zero point; give {argument(option)}.")
    if ours.wcs is None:
        raise InputError(f"{ours.origin[0]}: it has no celestial WCS; add one, or use `evaluate`.")
    with blaming(f"{ours.origin[0]} and {theirs.origin[0]}"):
        pair = align(ours, theirs, fit_offset=fit_offset)
        (light, _), (truth, rms) = (without_background(each, MESH) for each in (pair.image, pair.reference))
        found = label(truth, rms)[1]
    bright = (found.total() >= FEWEST_PIXELS) & (found.total(found.values(truth)) >= min_flux)
    found = found.reassigned(np.where(bright, np.cumsum(bright) - 1, -1))

    east, north = sky_offset(ours.wcs, pair.corner + np.divide(truth.shape, 2), pair.offset)
    names = {
        "IMGFILE": ours.origin[0],
        "IMGHASH": ours.origin[1],
        "REFFILE": theirs.origin[0],
        "REFHASH": theirs.origin[1],
    }
    table = columns.new_table(
        "residuals", **names, OFFEAST=east, OFFNORTH=north, MINFLUX=min_flux, MASS2L=ratio
    )
    position = found.moments(found.values(truth))[0] + pair.corner
    columns.add_positions(table, ours.wcs, position)
    for suffix, values, whose in (("", light, "image"), ("_ref", truth, "reference")):
        flux = found.total(found.values(values))
        e1, e2, _ = ellipse(
            on_sky(ours.wcs, position, found.moments(found.values(values))[1] + 1e-12 * np.eye(2))
        )
        add(table, f"flux{suffix}", flux, NANOMAGGY, f"The {whose}'s flux on the footprint")
        add(table, f"mag{suffix}", columns.magnitudes(flux), units.mag, "Its AB magnitude")
        add(table, f"mass_proxy{suffix}", ratio * flux, NANOMAGGY, f"{ratio:g} times the flux; not a mass")
        add(table, f"e1{suffix}", e1, None, "Unweighted distortion, positive along east-west")
        add(table, f"e2{suffix}", e2, None, "Unweighted distortion, positive along northwest-southeast")
    for name, column in (("mag", "mag"), ("mass", "mass_proxy"), ("e1", "e1"), ("e2", "e2")):
        add(
            table,
            f"delta_{name}",
            table[column] - table[f"{column}_ref"],
            None,
            f"{column} less {column}_ref",
        )
    add(
        table,
        "delta_shear",
        np.hypot(table["delta_e1"], table["delta_e2"]),
        None,
        "Length of (delta_e1, delta_e2)",
    )
    for column, stem in SUMMARIES.items():
        sizes = abs(np.asarray(table[column]))
        sizes = sizes[np.isfinite(sizes)]
        if len(sizes):
            table.meta |= {f"{stem}MEAN": float(sizes.mean()), f"{stem}MED": float(np.median(sizes))}
    return table, pair


def side_by_side(pair: Aligned, image: Any, band: str | None, zero_point: float | None) -> dict[str, Image]:
    """Return the input of a sharpened ``image``, the image and the reference, by name and on one grid."""
    images = {"Image": pair.image, "Reference": pair.reference}
    with opened_result(image, band, zero_point) as result:
        if result is None:
            return images
        window = shifted(whole(pair.image.shape), pair.corner)
        observed = resized(result.coadd.planes[0].data, result.shape[-2:], np.float32)[window]
        return {
            "Input": observed / result.scale**2,
            "Output (model-generated)": pair.image,
            "Reference": pair.reference,
        }
