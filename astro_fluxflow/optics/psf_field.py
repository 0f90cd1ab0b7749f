"""The PSF across a field, as a blend of a few stamps."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from . import psf
from .arrays import Array, Image, Mask, Shape, radii, taper
from .locus import nearest
from .mesh import Mesh
from .stacking import StarStamps, cut_stars, denoise
from .stars import Peaks

_MOST_STARS = 400
_STARS_PER_NODE = 8
# The mesh is finer than the stars' spacing, so that a step in the seeing falls between two stars.
_NODES_PER_STAR, _MOST_NODES = 3, 16
# Stars whose log widths differ by more than this lie across a step, if so many share each width.
_LEAST_STEP, _FEWEST_ALIKE = 0.04, 3
_MOST_STAMPS = 6
# The RMS difference between PSF cores, relative to their own RMS, that earns another stamp.
_TOLERANCE = 0.015
# Each stamp slows the sharpening, so none is spent on a smaller share of the field than this.
_IGNORED_NODES = 0.02
# Coadds have 3% to 5% of a star's light beyond 2.5 FWHM, as a Moffat profile of this index does.
# A few stars that show far more are contaminated.
_WING_BETA, _HEAVIEST_WINGS, _FEWEST_FOR_WINGS = 2.5, 0.07, 5


@dataclass(frozen=True)
class PSFField:
    """Standard stamps, the share of each on a mesh over the field, and where they came from.

    ``source`` is ``stars``, ``file``, ``extension``, ``fwhm``, ``header``, ``psfsize`` or ``assumed``.
    ``bright_count`` counts those of the stars whose widths are precise.
    """

    stamps: Image
    shares: Image
    source: str
    star_count: int = 0
    bright_count: int = 0

    @classmethod
    def uniform(cls, stamp: Image, source: str) -> "PSFField":
        """Use one stamp everywhere."""
        return cls(stamp[None], np.ones((1, 1, 1)), source)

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


def _neighbourhoods(stars: Peaks, nodes: Image) -> list[Array]:
    """Index the stars nearest each node, leaving out those beyond a step in the seeing."""
    count = max(_STARS_PER_NODE, len(stars) // 25)
    near = nearest(stars.position, nodes, 2 * count)
    size = np.log(stars.width)[near]
    error = stars.width_error[near]
    allowed = _LEAST_STEP + 2 * np.hypot(error[:, :, None], error[:, None])
    alike = abs(size[:, :, None] - size[:, None]) < allowed
    precise = stars.precise[near]
    # The nearest star sets the seeing, unless it is too faint to show a step or has no others like it.
    trusted = precise & ((alike & precise[:, None])[:, :, :count].sum(axis=2) >= _FEWEST_ALIKE)
    same_side = alike[np.arange(len(nodes)), trusted.argmax(axis=1)] | ~trusted.any(axis=1, keepdims=True)
    return [indices[chosen][:count] for indices, chosen in zip(near, same_side, strict=True)]


def _varying(stars: StarStamps, peaks: Peaks, shape: Shape) -> PSFField:
    """Stack the stars nearest each node, and keep as stamps the stacks that the others are blends of."""
    spacing = np.sqrt(np.prod(shape) / _NODES_PER_STAR / len(peaks))
    cells = [int(np.clip(round(length / spacing), 1, _MOST_NODES)) for length in shape]
    nodes = (np.indices(cells).reshape(2, -1).T + 0.5) * np.array(shape) / cells
    groups = _neighbourhoods(peaks, nodes)
    core = radii(psf.STAMP_SIZE) < 1.5 * stars.width
    star_cores = replace(stars, images=stars.images[:, core], weights=stars.weights[:, core])
    cores, noise = np.swapaxes([star_cores.stack(group) for group in groups], 0, 1)
    # A node's noise counts twice: in its own stack, and in the stamp that it is compared with.
    allowed = _TOLERANCE**2 * (cores**2).sum(axis=1) + 2 * (noise**2).sum(axis=1)

    stamps = [denoise(*stars.stack(), stars.width)]
    kept: list[int] = []
    while True:
        amounts, errors = _blend(cores, np.array(stamps)[:, core])
        errors[kept] = 0
        worst = int(np.argsort(-errors / allowed)[int(_IGNORED_NODES * len(nodes))])
        if errors[worst] < allowed[worst] or len(stamps) == _MOST_STAMPS:
            break
        kept.append(worst)
        stamps.append(denoise(*stars.stack(groups[worst]), stars.width))
    if not kept:
        return PSFField.uniform(stamps[0], "stars")
    amounts[amounts < 0.03 * amounts.sum(axis=1, keepdims=True)] = 0
    shares = (amounts / amounts.sum(axis=1, keepdims=True)).T.reshape(-1, *cells)
    return PSFField(np.array(stamps), shares, "stars")


def _with_typical_wings(stamp: Image) -> Image:
    """Keep only the core of a stamp whose wings hold, or have lost, the light of a galaxy."""
    width = psf.fwhm(stamp)
    typical, core = (
        psf.moffat_stamp(width, _WING_BETA),
        taper(radii(psf.STAMP_SIZE), 0.5 * width, 1.2 * width),
    )
    blend = core * stamp / stamp.max() + (1 - core) * typical / typical.max()
    return blend / blend.sum()


def _constant(stamps: StarStamps) -> PSFField:
    stamp = denoise(*stamps.stack(), stamps.width)
    wings = stamp[radii(psf.STAMP_SIZE) > 2.5 * psf.fwhm(stamp)].sum()
    if len(stamps.images) < _FEWEST_FOR_WINGS and (wings > _HEAVIEST_WINGS or stamps.on_light.all()):
        stamp = _with_typical_wings(stamp)
    return PSFField.uniform(stamp, "stars")


def fit_psf(data: Image, usable: Mask, sigma: Mesh, stars: Peaks) -> PSFField:
    """Fit the PSF to the ``stars`` of a sky-subtracted image."""
    stars = stars[np.argsort(-stars.snr)[:_MOST_STARS]]
    stamps = cut_stars(data, usable, stars, sigma.sample(stars.position))
    few = len(stars) < 2 * _STARS_PER_NODE and stars.precise.sum() < _STARS_PER_NODE
    fitted = _constant(stamps) if few else _varying(stamps, stars, data.shape)
    return replace(fitted, star_count=len(stars), bright_count=int(stars.precise.sum()))
