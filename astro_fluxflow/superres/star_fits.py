"""Fit the PSF of each band of one sky to the stars that the bands show together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..io import legacy
from ..io.coadd import Band, Coadd
from ..io.windows import corner
from ..optics.psf_field import PSFField, fit_psf
from ..optics.star_choice import choose_stars
from ..optics.star_odds import Prior
from ..optics.stars import Peaks, find_peaks
from .field import Subtracted

# The cores of the survey's coadds: DECam's and Mosaic's, and BASS's.
_LEGACY, _BASS = Prior(seeing=1.15, scatter=0.25), Prior(seeing=1.55, scatter=0.2)
# The survey's psfsize is 20% to 32% larger than the core, and varies across a brick.
_PSFSIZE_SCATTER = 0.1
# The Galactic latitude of COSMOS, and the least that the survey reaches, in degrees.
_COSMOS_LATITUDE, _LEAST_LATITUDE = 42, 14


def prior_for(coadd: Coadd, band: Band) -> Prior:
    """Return the seeing that a band's camera or ``psfsize`` map suggests, and how crowded its sky is."""
    camera = _LEGACY if legacy.is_legacy(coadd.header) else Prior()
    if legacy.may_be_bass(coadd.header, band.name, coadd.wcs):
        camera = _BASS
    if band.seeing is not None and band.seeing[1] == "psfsize":
        camera = Prior(seeing=band.seeing[0], scatter=_PSFSIZE_SCATTER)
    latitude = np.clip(abs(coadd.wcs.pixel_to_world(0, 0).galactic.b.deg), _LEAST_LATITUDE, _COSMOS_LATITUDE)
    # The Galaxy's disc is seen through a depth of 1 / sin(latitude), and counts grow faster than depth.
    depth = np.sin(np.radians(_COSMOS_LATITUDE)) / np.sin(np.radians(latitude))
    return replace(camera, crowding=float(depth**1.5))


def _peaks_on_coadd(image: Subtracted) -> Peaks:
    peaks = find_peaks(np.where(image.usable, image.data / image.noise.sigma.full(), 0), image.usable)
    return replace(peaks, position=peaks.position + corner(image.window))


def _fit(image: Subtracted, stars: Peaks) -> PSFField:
    stars = replace(stars, position=stars.position - corner(image.window))
    return fit_psf(image.data, image.usable, image.noise.sigma, stars)


def fit_to_stars(images: Sequence[Subtracted], priors: Sequence[Prior]) -> list[PSFField | None]:
    """Return each image's PSF, or None where no source is surely a star."""
    chosen = choose_stars([_peaks_on_coadd(image) for image in images], priors)
    return [
        None if stars is None else _fit(image, stars) for image, stars in zip(images, chosen, strict=True)
    ]
