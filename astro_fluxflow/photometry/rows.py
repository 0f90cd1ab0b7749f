"""Measure found sources in every band."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays.fourier import radii
from ..arrays.types import Array, Image
from ..arrays.windows import holds, whole
from ..io.output.bands import Flag
from ..io.wcs import pixel_arcsec
from ..optics.psf import STAMP_SIZE
from ..optics.psf_field import PSFField
from .apertures import aperture_fluxes
from .finding import Found, seeing_pixels
from .flags import SourceFlag, cut_off, pixel_faults
from .frame import Frame
from .scene import Scene
from .sky import Sky
from .sources import Sources
from .support import LEAST_SNR, observed_snr
from .totals import Measured, total_fluxes

_BLENDED = 0.05
# For seven sums.
_POOR_CHI_SQUARE = 30


def error_floor(psf: PSFField) -> float:
    """Return the least fractional error of a flux, which comes from doubt about the PSF's wings."""
    if psf.source in ("file", "extension"):
        # About as much light as this ring holds lies beyond the stamp.
        ring = abs(radii(STAMP_SIZE) - 23.5) < 3.5
        return float(np.clip(psf.stamps[0][ring].sum(), 0.001, 0.02))
    return 0.01 if psf.source == "stars" else 0.02


@dataclass(frozen=True)
class Rows:
    """Measurements, with a row a source.

    ``totals`` is (source, flux or error, band) and ``circles`` (source, flux or error, band, radius).
    The circles are around ``centre``, and the ``moments`` around ``position``.
    """

    centre: Image
    position: Image
    moments: Image
    totals: Image
    circles: Image
    snr: Image
    flags: Array

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """Put rows one after another."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, chosen: Array) -> "Rows":
        """Select some of the rows."""
        return Rows(*(values[chosen] for values in vars(self).values()))

    def moved(self, by: Array) -> "Rows":
        """Add (y, x) to the coordinates."""
        return replace(self, centre=self.centre + by, position=self.position + by)


def measure_rows(
    frame: Frame,
    skies: Sequence[Sky],
    scene: Sources,
    found: Found,
    centres: Image,
    apertures: Sequence[float],
) -> Rows:
    """Measure ``found`` among the sources of ``scene``, with ``apertures`` in arcsec at ``centres``."""
    sources, seeing = found.sources, seeing_pixels(frame)
    pixels = [radius / np.sqrt(np.prod(pixel_arcsec(frame.wcs))) for radius in apertures]
    measured, circles, empty, flags = [], [], [], np.zeros(len(sources), int)
    for index, (band, sky) in enumerate(zip(frame.bands, skies, strict=True)):
        divided = Scene(frame, index, sky, scene)
        sums = divided.sums(sources)
        measured.append(Measured(sums, band.psf.stamps, divided.fractions(sources.position)))
        circles.append(aperture_fluxes(divided, frame.zoom, centres, pixels))
        flags |= pixel_faults(band, sources, seeing)
        flags[
            sums.neighbours[:, 2]
            > _BLENDED * np.maximum(sums.own[:, 2], LEAST_SNR * sums.covariance[:, 2, 2] ** 0.5)
        ] |= SourceFlag.BLENDED
        nearest = np.rint(sources.position).clip(0, np.subtract(band.flags.shape, 1)).astype(int)
        empty.append(
            ~holds(whole(band.flags.shape), sources.position) | (band.flags[*nearest.T] & Flag.NO_DATA != 0)
        )

    snr = observed_snr([each.sums for each in measured], sources, seeing)
    flux, error, chi_square, radius = total_fluxes(measured, snr, found.supported)
    floors = np.array([[error_floor(band.psf)] for band in frame.bands])
    totals = np.where(empty, np.nan, [flux, np.hypot(error, floors * flux)])
    for flag, where in (
        (SourceFlag.POOR_FIT, (chi_square > _POOR_CHI_SQUARE).any(axis=0)),
        (SourceFlag.EDGE, cut_off(frame.bands, skies, sources.position, radius[0])),
        (SourceFlag.UNSUPPORTED, ~found.supported),
        (SourceFlag.NO_SHAPE, np.isnan(found.moments[:, 0, 0, 0])),
        (SourceFlag.NO_DATA, np.any(empty, axis=0)),
    ):
        flags[where] |= flag
    by_source = (np.moveaxis(each, -1, 0) for each in (totals, np.stack(circles, axis=1)))
    snr[np.all(empty, axis=0)] = np.nan
    return Rows(centres, sources.position, found.moments, next(by_source), next(by_source), snr, flags)
