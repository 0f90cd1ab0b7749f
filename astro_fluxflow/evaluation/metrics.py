"""Image and detection metrics against a truth (FluxFlow's Appendix D)."""

from typing import Any

import numpy as np
import sep
from scipy import spatial

from ..arrays.types import Array, Image, Mask
from ..errors import InputError, argument
from ..io.fits_files import blaming
from ..io.images.calibration import NANOMAGGY
from ..warning_filters import restoring_filters
from .alignment import align
from .detection import FEWEST_PIXELS, MESH, label, without_background
from .images import read_sky_image

# The paper's values. The first is in pixels.
_MATCH_RADIUS = 10
_DEBLEND_CONTRAST = 0.02


def _similarity(image: Image, truth: Image) -> tuple[float, float]:
    """Return PSNR and SSIM after clipping both at the truth's 0.01% tails and scaling them to one."""
    from skimage.metrics import structural_similarity

    known = np.isfinite(truth)
    low, high = np.percentile(truth[known], [0.01, 99.99])
    ours, true = (np.nan_to_num((each.clip(low, high) - low) / (high - low)) for each in (image, truth))
    with np.errstate(divide="ignore"):
        psnr = -10 * np.log10(np.mean((ours - true)[known] ** 2, dtype=float))
    local = structural_similarity(ours, true, data_range=1, full=True)[1]
    return float(psnr), float(local[known].mean(dtype=float))


def matched(first: Image, second: Image, radius: float) -> Mask:
    """Pair positions one to one, nearest first, and say which of the ``first`` found a partner."""
    near = spatial.KDTree(first).sparse_distance_matrix(spatial.KDTree(second), radius, output_type="ndarray")
    paired = np.zeros(len(first), bool)
    taken = np.zeros(len(second), bool)
    for one, other, _ in np.sort(near, order="v").tolist():
        if not paired[one] and not taken[other]:
            paired[one] = True
            taken[other] = True
    return paired


def _detect(image: Image, rms: Image) -> tuple[Array, Image, Mask]:
    """Return SEP's objects, their (x, y) centroids, and which of them are fragments."""
    objects, footprints = label(image, rms, deblend_cont=_DEBLEND_CONTRAST)
    return objects, np.transpose([objects["x"], objects["y"]]), footprints.total() < FEWEST_PIXELS


@restoring_filters()
def evaluate(
    image: Any,
    truth: Any,
    *,
    band: str | None = None,
    zero_point: float | None = None,
    truth_zero_point: float | None = None,
    fit_offset: bool = False,
) -> dict[str, float]:
    """Score an image against its truth with the paper's metrics.

    The paper detects each image at twice its own RMS. A sharpened image has almost no noise, so
    here both are detected at twice the truth's. Both also have the same background mesh and the same
    kind of centroid, so that an image scores 1 against itself.

    Parameters
    ----------
    image, truth : `Result`, path, `~astropy.io.fits.HDUList`, `~astropy.nddata.CCDData` or array
        The truth is brought onto the image's grid. Without a WCS, it must cover the same sky.
    band : str, optional
        The band to take from a cube.
    zero_point, truth_zero_point : float, optional
        The AB magnitude of a pixel value of one. They are needed if only one header gives it.
    fit_offset : bool
        Fit and take out an astrometric offset between the two.

    Returns
    -------
    dict
        ``psnr`` in dB, ``ssim``, ``flux_l1``, ``precision``, ``recall`` and ``f1``, with the counts
        ``true_sources``, ``detected_sources`` and ``matched_sources``, and the median ``threshold``.
        A ratio of no sources is NaN.

    Raises
    ------
    InputError
        If an image cannot be read, or the two do not match in sky or units.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> scores = aff.evaluate(demo, demo)
    >>> scores["f1"]
    1.0
    """
    ours = read_sky_image(image, band=band, zero_point=zero_point, role="image")
    theirs = read_sky_image(truth, band=band, zero_point=truth_zero_point, role="truth", around=ours)
    with blaming(f"{ours.origin[0]} and {theirs.origin[0]}"):
        if ours.unit != theirs.unit:
            option = "truth_zero_point" if ours.unit == NANOMAGGY else "zero_point"
            raise InputError(f"their units differ or one is unknown; give {argument(option)}.")
        pair = align(ours, theirs, fit_offset=fit_offset)
        flat, rms = without_background(pair.reference, MESH)
        objects, centres, fragment = _detect(flat, rms)
    detected = _detect(without_background(pair.image, MESH)[0], rms)[1]

    error = np.nan_to_num(pair.image - pair.reference)
    angle = objects["theta"].astype(float).clip(-1.57, 1.57)  # SEP refuses a rounded right angle.
    flux_error = sep.sum_ellipse(error, objects["x"], objects["y"], objects["a"], objects["b"], angle, 2.5)[0]
    true = centres[~fragment]
    right = matched(detected, true, _MATCH_RADIUS)
    # A detection of one of the truth's fragments is neither right nor invented.
    invented = ~matched(detected[~right], centres[fragment], _MATCH_RADIUS)
    matches = int(right.sum())
    detections = matches + int(invented.sum())
    psnr, ssim = _similarity(pair.image, pair.reference)
    counts = {"precision": detections, "recall": len(true), "f1": (detections + len(true)) / 2}
    return {
        "psnr": psnr,
        "ssim": ssim,
        "flux_l1": float(abs(flux_error).sum()),
        **{name: matches / count if count else np.nan for name, count in counts.items()},
        "true_sources": len(true),
        "detected_sources": detections,
        "matched_sources": matches,
        "threshold": float(2 * np.median(rms)),
    }
