"""Say in words what was found in an input, and how well the output fits it."""

import math
from collections.abc import Iterator

from ..io.calibration import NANOMAGGY
from ..io.record import BandRecord, Record
from ..runtime.card import ModelCard
from .field import Field

# In units of the noise: no subtracted sky is so far from zero.
_UNSUBTRACTED = 3
# Real fields give 0.3 to 0.8 with the right PSF.
_POOR_CHI_SQUARE = 1.5
_ORIGINS = {"file": "--psf", "fwhm": "--fwhm", "header": "the SEEING card", "psfsize": "the psfsize map"}


def seeing_text(band: Field | BandRecord) -> str:
    """Give the seeing, and where it came from."""
    least, greatest, psf = min(band.fwhm), max(band.fwhm), band.psf
    width = f'{least:.2f}"' if greatest - least < 0.005 else f'{least:.2f}" to {greatest:.2f}"'
    if psf.source != "stars":
        return f"{width} from {_ORIGINS[psf.source]}"
    return f"{width} fitted to {'one star' if psf.star_count == 1 else f'{psf.star_count} stars'}"


def noise_text(band: Field | BandRecord) -> str:
    """Give the noise, and where it came from."""
    ratio = "" if band.noise_ratio is None else f", {band.noise_ratio:.2g} of the invvar's"
    return f"{band.noise:.3g} (measured{ratio})"


def cautions(field: Field, card: ModelCard, unit: str | None) -> Iterator[str]:
    """Yield what the user should know of a band before trusting its output."""
    if not card.suits_seeing(field.fwhm):
        yield 'the model was trained only for seeing of {:.1f}" to {:.1f}"'.format(*card.fwhm_range)
    if unit == NANOMAGGY and not card.noise_range[0] <= field.noise <= card.noise_range[1]:
        yield "the model was trained only for noise of {:g} to {:g} nanomaggies".format(*card.noise_range)
    if abs(field.sky_level) > _UNSUBTRACTED * field.noise:
        yield f"a background of {field.sky_level:.3g} a survey pixel stays in the image, as in the input"


def misfits(band: BandRecord) -> Iterator[str]:
    """Yield a warning if a PSF that was not fitted to the stars leaves the data poorly fitted."""
    if band.psf.source != "stars" and band.chi_square > _POOR_CHI_SQUARE:
        origin = _ORIGINS[band.psf.source]
        yield f"the chi-square is {band.chi_square:.1f}; the PSF from {origin} may be wrong"


def summary_lines(record: Record) -> Iterator[str]:
    """Describe a result, and then each of its bands."""
    size = " x ".join(map(str, record.shape[:-3:-1]))
    samples = f", {record.sample_count} samples" if record.sample_count else ""
    unit = record.coadd.unit or "the input's units"
    yield f"{size} pixels in {unit}, x{record.scale} on {record.device}{samples}"
    for name, band in zip(record.coadd.bands, record.band_records, strict=True):
        label = f"band {name}: " if name else ""
        yield f"  {label}seeing {seeing_text(band)}; noise {noise_text(band)}"
        fit = f"chi-square {band.chi_square:.2f} a pixel"
        fit = "no unflagged pixel for a chi-square" if math.isnan(band.chi_square) else fit
        yield f"  {label}output/input flux {band.flux_ratio:.3f}; {fit}"
        counts = ", ".join(f"{count} {flag}" for flag, count in band.flag_counts().items() if count)
        yield f"  {label}flagged survey pixels: {counts or 'none'}"
