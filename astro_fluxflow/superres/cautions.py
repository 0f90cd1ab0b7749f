"""What the user should know of a band before trusting its output."""

from collections.abc import Iterator

from ..io.calibration import NANOMAGGY
from ..io.record import BandRecord
from ..io.summary import PSF_ORIGINS
from ..runtime.card import ModelCard
from .field import Field

# In units of the noise: no subtracted sky is so far from zero.
_UNSUBTRACTED = 3
# Real fields give 0.3 to 0.8 with the right PSF.
_POOR_CHI_SQUARE = 1.5


def cautions(field: Field, card: ModelCard, unit: str | None) -> Iterator[str]:
    """Yield a warning of seeing, noise or a background that the model was not trained for."""
    if not card.suits_seeing(field.fwhm):
        yield 'the model was trained only for seeing of {:.1f}" to {:.1f}"'.format(*card.fwhm_range)
    if unit == NANOMAGGY and not card.noise_range[0] <= field.noise <= card.noise_range[1]:
        yield "the model was trained only for noise of {:g} to {:g} nanomaggies".format(*card.noise_range)
    if abs(field.sky_level) > _UNSUBTRACTED * field.noise:
        yield f"a background of {field.sky_level:.3g} a survey pixel stays in the image, as in the input"


def misfits(band: BandRecord) -> Iterator[str]:
    """Yield a warning if a PSF that was not fitted to the stars leaves the data poorly fitted."""
    if band.psf.source != "stars" and band.chi_square > _POOR_CHI_SQUARE:
        origin = PSF_ORIGINS[band.psf.source]
        yield f"the chi-square is {band.chi_square:.1f}; the PSF from {origin} may be wrong"
