"""Say in words what was found in an input, and how well the output fits it."""

import math
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from ...errors import argument
from ...optics.psf_field import PSFField

if TYPE_CHECKING:
    from .result import Result


_PSF_ORIGINS = {
    "extension": "the PSF extension",
    "header": "the SEEING card",
    "psfsize": "the psfsize map",
}


def psf_origin(psf: PSFField) -> str:
    """Name the source of a PSF that was not fitted to the stars."""
    given = {"file": argument("psf"), "fwhm": argument("fwhm")}
    return (_PSF_ORIGINS | given)[psf.source]


def seeing_text(fwhm: Collection[float], psf: PSFField) -> str:
    """Give the range of the seeing, and where it came from."""
    least = min(fwhm)
    greatest = max(fwhm)
    width = f'{least:.2f}"' if greatest - least < 0.005 else f'{least:.2f}" to {greatest:.2f}"'
    if psf.source != "stars":
        return f"{width} from {psf_origin(psf)}"
    return f"{width} fitted to {'one star' if psf.star_count == 1 else f'{psf.star_count} stars'}"


def noise_text(noise: float, noise_ratio: float | None) -> str:
    """Give the noise, and where it came from."""
    ratio = "" if noise_ratio is None else f", {noise_ratio:.2g} of the invvar's"
    return f"{noise:.3g} (measured{ratio})"


def summary_lines(result: "Result") -> Iterator[str]:
    """Describe a result, and then each of its bands."""
    size = " x ".join(map(str, result.shape[:-3:-1]))
    samples = f", {result.sample_count} samples" if result.sample_count else ""
    unit = result.coadd.unit or "the input's units"
    yield f"{size} pixels in {unit}, x{result.scale} on {result.device}{samples}"
    for name, band in zip(result.coadd.bands, result.band_results, strict=True):
        label = f"band {name}: " if name else ""
        seeing = seeing_text(band.fwhm, band.psf)
        yield f"  {label}seeing {seeing}; noise {noise_text(band.noise, band.noise_ratio)}"
        fit = f"chi-square {band.chi_square:.2f} a pixel"
        fit = "no unflagged pixel for a chi-square" if math.isnan(band.chi_square) else fit
        yield f"  {label}output/input flux {band.flux_ratio:.3f}; {fit}"
        counts = ", ".join(f"{count} {flag}" for flag, count in band.flag_counts().items() if count)
        yield f"  {label}flagged survey pixels: {counts or 'none'}"
