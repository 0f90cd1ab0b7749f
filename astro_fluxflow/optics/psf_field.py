"""The PSF across a field, as a blend of a few stamps."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from . import psf
from .arrays import Image, Mask, Shape, radii, taper
from .locus import nearest
from .mesh import Mesh
from .stacking import StarStamps, cut_stars, denoise
from .stars import find_stars

_MOST_STARS = 400
_STARS_PER_NODE = 8
_MOST_NODES = 10
_MOST_STAMPS = 6
# The RMS difference between PSF cores, relative to their own RMS, that earns another stamp.
_TOLERANCE = 0.015
# Coadds have 3% to 5% of a star's light beyond 2.5 FWHM, as a Moffat profile of this index does.
# A few stars that show far more are contaminated.
_WING_BETA, _HEAVIEST_WINGS, _FEWEST_FOR_WINGS = 2.5, 0.07, 5


@dataclass(frozen=True)
class PSFField:
    """Standard stamps, the share of each on a mesh over the field, and where they came from.

    ``source`` is ``stars``, ``file``, ``fwhm``, ``header``, ``psfsize`` or ``assumed``.
    """

    stamps: Image
    shares: Image
    source: str
    star_count: int = 0

    @classmethod
    def uniform(cls, stamp: Image, source: str, star_count: int = 0) -> "PSFField":
        """Use one stamp everywhere."""
        return cls(stamp[None], np.ones((1, 1, 1)), source, star_count)

    def used_in(self, window: tuple[slice, slice], shape: Shape) -> list[int]:
        """Index the stamps that have a share in a window of the field, whose size is ``shape``."""
        cells = []
        for span, count, length in zip(window, self.shares.shape[1:], shape, strict=True):
            first, last = np.clip(np.array([span.start, span.stop]) * count / length - 0.5, 0, count - 1)
            cells.append(slice(int(first), int(last) + 2))
        return np.flatnonzero(self.shares[:, *cells].any(axis=(1, 2))).tolist()

    def fwhm_arcsec(self) -> Image:
        """Return the FWHM at each node of the mesh."""
        blends = np.tensordot(self.shares.reshape(len(self.stamps), -1).T, self.stamps, 1)
        return np.array([psf.fwhm(blend) for blend in blends]) * psf.SURVEY_PIXEL


def _blend(cores: Image, basis: Image) -> tuple[Image, Image]:
    """Fit each core as a positive blend of ``basis``; return the amounts and squared errors."""
    amounts, errors = zip(*(optimize.nnls(basis.T, core) for core in cores), strict=True)
    return np.array(amounts), np.array(errors) ** 2


def _varying(stars: StarStamps, positions: Image, shape: Shape) -> PSFField:
    """Stack the stars nearest each node, and keep as stamps the stacks that the others are blends of."""
    spacing = np.sqrt(np.prod(shape) * _STARS_PER_NODE / 2 / len(positions))
    cells = [int(np.clip(round(length / spacing), 1, _MOST_NODES)) for length in shape]
    nodes = (np.indices(cells).reshape(2, -1).T + 0.5) * np.array(shape) / cells
    count = max(_STARS_PER_NODE, len(positions) // 25)
    stacks = [stars.stack(chosen) for chosen in nearest(positions, nodes, count)]
    core = radii(psf.STAMP_SIZE) < 1.5 * stars.width
    cores = np.array([stack[core] for stack, _ in stacks])
    # A node's noise counts twice: in its own stack, and in the stamp that it is compared with.
    allowed = _TOLERANCE**2 * (cores**2).sum(axis=1) + 2 * np.array([(e[core] ** 2).sum() for _, e in stacks])

    stamps = [denoise(*stars.stack(), stars.width)]
    kept: list[int] = []
    while True:
        amounts, errors = _blend(cores, np.array(stamps)[:, core])
        errors[kept] = 0
        worst = int((errors / allowed).argmax())
        if errors[worst] < allowed[worst] or len(stamps) == _MOST_STAMPS:
            break
        kept.append(worst)
        stamps.append(denoise(*stacks[worst], stars.width))
    if not kept:
        return PSFField.uniform(stamps[0], "stars", len(positions))
    amounts[amounts < 0.03 * amounts.sum(axis=1, keepdims=True)] = 0
    shares = (amounts / amounts.sum(axis=1, keepdims=True)).T.reshape(-1, *cells)
    return PSFField(np.array(stamps), shares, "stars", len(positions))


def _with_typical_wings(stamp: Image) -> Image:
    """Keep only the core of a stamp whose wings hold, or have lost, the light of a galaxy."""
    width = psf.fwhm(stamp)
    typical, core = (
        psf.moffat_stamp(width, _WING_BETA),
        taper(radii(psf.STAMP_SIZE), 0.5 * width, 1.2 * width),
    )
    blend = core * stamp / stamp.max() + (1 - core) * typical / typical.max()
    return blend / blend.sum()


def fit_psf(data: Image, usable: Mask, sigma: Mesh) -> PSFField | None:
    """Fit the PSF to the stars of a sky-subtracted image, if it has any."""
    noise = sigma.full()
    stars = find_stars(np.where(usable, data / noise, 0), usable)
    if stars is None:
        return None
    stars = stars[np.argsort(-stars.snr)[:_MOST_STARS]]
    stamps = cut_stars(data, usable, stars, noise[tuple(np.rint(stars.position).astype(int).T)])
    if len(stars) < 2 * _STARS_PER_NODE:
        stamp = denoise(*stamps.stack(), stamps.width)
        wings = stamp[radii(psf.STAMP_SIZE) > 2.5 * psf.fwhm(stamp)].sum()
        if len(stars) < _FEWEST_FOR_WINGS and (wings > _HEAVIEST_WINGS or stamps.on_light.all()):
            stamp = _with_typical_wings(stamp)
        return PSFField.uniform(stamp, "stars", len(stars))
    return _varying(stamps, stars.position, data.shape)
