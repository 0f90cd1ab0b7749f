"""Decide which peaks are stars, in all the bands of a field together."""

from collections.abc import Sequence

import numpy as np
from scipy import spatial

from ..arrays.types import Image, Mask
from ..optics.psf import SURVEY_PIXEL
from .peaks import Peaks
from .star_probability import Prior, weigh, widest_seeing
from .stellar_locus import stellar_locus

# So many precise peaks on the narrow edge of the sizes are a stellar locus.
_LOCUS_STARS = 8
# The log odds of a peak on a locus, where about one in twenty is a galaxy.
_LOCUS_ODDS = 3.0
# In pixels: a source's peaks in two bands lie closer than this.
_SAME_SOURCE = 2.0
# Above this S/N a width is known as well as stars agree.
_CLEAR_SNR = 80
# Stars are accepted if the seeing has this probability of lying within this fraction of their width.
# Most fields that pass are far surer, so that under 3% of them are 10% off.
_CONFIDENCE = 0.86
_TOLERANCE = 0.09
# The S/N that the stars must reach together, for a width good to 5%.
_LEAST_TOTAL_SNR = 30
# Most round peaks so bright are stars. On a galaxy's light, their wings are this uncertain or more.
_BRILLIANT_SNR = 300
_DISTURBED_WINGS = 0.007
# A bright galaxy's wings exceed a star's by this much, so a larger error hides the difference.
_HIDDEN_WINGS = 0.02


def _on_locus(peaks: Peaks) -> Mask | None:
    """Say which peaks are on the stellar locus, if the field has one."""
    if np.count_nonzero(peaks.starlike) < _LOCUS_STARS:
        return None
    chosen = peaks.starlike.copy()
    chosen[peaks.starlike] = stellar_locus(peaks[peaks.starlike])
    return chosen if np.count_nonzero(chosen & peaks.precise) >= _LOCUS_STARS else None


def _shared_odds(peaks: Peaks, bands: Sequence[Peaks], log_odds: Sequence[Image]) -> Image:
    """Average the log odds of each of ``peaks`` over the bands that show it, trusting the clearest most.

    They are not added, since a galaxy that looks like a star in one band does so in all. Only the
    noise is new, which on simulated cubes is worth the fourth root of their number.
    """
    total, weight, count = np.zeros((3, len(peaks)))
    for band, odds in zip(bands, log_odds, strict=True):
        distance, match = spatial.KDTree(band.position).query(peaks.position)
        matched = distance < _SAME_SOURCE
        clarity = np.minimum(band.snr[match[matched]], _CLEAR_SNR) ** 2
        total[matched] += clarity * odds[match[matched]]
        weight[matched] += clarity
        count += matched
    return total / weight * count**0.25


def _likely_stars(peaks: Peaks, prior: Prior, support: Image) -> Peaks | None:
    evidence = weigh(peaks, prior, support)
    # A star that a companion widens is a star, but does not show the PSF.
    narrow = peaks.width * np.exp(-2 * peaks.width_error) < widest_seeing(peaks)
    stars = peaks[peaks.starlike & narrow & (evidence.log_odds > 0)]
    if np.linalg.norm(stars.snr) < _LEAST_TOTAL_SNR:
        return None
    width = np.average(stars.width, weights=np.hypot(stars.width_error, 0.02) ** -2)
    return stars if evidence.probability_near(float(width), _TOLERANCE) > _CONFIDENCE else None


def _on_galaxy(peaks: Peaks) -> Mask:
    """Say which are very bright, starlike peaks on a galaxy, whose light spoils their shapes and wings."""
    return peaks.starlike & (peaks.snr > _BRILLIANT_SNR) & (peaks.wings_error > _DISTURBED_WINGS)


def _stars_on_light(peaks: Peaks) -> Peaks | None:
    """Return the peaks on a galaxy, which pass for stars unless another peak is surely narrower."""
    return peaks[_on_galaxy(peaks) & (peaks.width < widest_seeing(peaks))] or None


def is_doubtful(stars: Peaks) -> bool:
    """Say whether the only star lies on so much light that it cannot be told from a compact companion."""
    return len(stars) == 1 and bool(_on_galaxy(stars)[0] and stars.wings_error[0] > _HIDDEN_WINGS)


def _is_companion(stars: Peaks, prior: Prior) -> bool:
    """Say whether a doubtful star is also wider than five in six of the camera's PSFs."""
    return is_doubtful(stars) and stars.width[0] * SURVEY_PIXEL > prior.seeing * np.exp(prior.scatter)


def choose_stars(bands: Sequence[Peaks], priors: Sequence[Prior]) -> list[Peaks | None]:
    """Return the stars among each band's peaks, or None where the evidence is short.

    The peaks' positions share one grid.
    """
    loci = [_on_locus(peaks) for peaks in bands]
    log_odds = [
        weigh(peaks, prior).log_odds if locus is None else np.where(locus, _LOCUS_ODDS, -_LOCUS_ODDS)
        for peaks, prior, locus in zip(bands, priors, loci, strict=True)
    ]
    chosen: list[Peaks | None] = []
    for peaks, prior, locus, own in zip(bands, priors, loci, log_odds, strict=True):
        if locus is None:
            support = _shared_odds(peaks, bands, log_odds) - own
            # What one band shows to be a galaxy stays one, whatever it passes for in others.
            support[(own < -_LOCUS_ODDS) & (support > 0) & peaks.precise] = 0
            stars = _likely_stars(peaks, prior, support) or _stars_on_light(peaks)
            chosen.append(None if stars is None or _is_companion(stars, prior) else stars)
        else:
            chosen.append(peaks[locus])
    return chosen
