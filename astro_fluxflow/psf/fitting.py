"""Fit each band's PSF, and its variation across the field, to the stars."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from ..arrays.fourier import radii, taper
from ..arrays.mesh import Mesh
from ..arrays.types import Array, Image, Mask, Shape
from ..arrays.windows import corner
from ..background.sky import SkySubtracted
from ..io.images.coadd import Band, Coadd
from ..io.legacy_surveys.headers import is_legacy, may_be_bass
from ..optics import psf
from ..optics.psf_field import PSFField
from .peaks import Peaks, find_peaks
from .stacking import StarStamps, cut_stars, denoise
from .star_probability import Prior
from .star_selection import is_doubtful
from .stellar_locus import nearest

# Only so many of the brightest stars are stacked, which bounds the time that a brick takes.
_MOST_STARS = 400
# The fewest stars in the stack at each node of the mesh.
_STARS_PER_NODE = 8
# The mesh is finer than the stars' spacing, so that a step in the seeing falls between two stars.
_NODES_PER_STAR = 3
_MOST_NODES = 16
# Stars whose log widths differ by more than this lie across a step, if so many share each width.
_LEAST_STEP = 0.04
_FEWEST_ALIKE = 3
#: Each stamp that a tile uses adds its own Fourier transforms to every correction.
MOST_STAMPS = 6
# The RMS difference between PSF cores, relative to their own RMS, that earns another stamp.
_TOLERANCE = 0.015
# Each stamp slows the sharpening, so none is spent on a smaller fraction of the field than this.
_IGNORED_NODES = 0.02
# Coadds have 3% to 5% of a star's light beyond 2.5 FWHM, as a Moffat profile of this index does.
# A few stars that show far more are contaminated.
_WING_BETA = 2.5
_HEAVIEST_WINGS = 0.07
_FEWEST_FOR_WINGS = 5

# The cores of the survey's coadds: DECam's and Mosaic's, and BASS's.
_LEGACY = Prior(seeing=1.15, scatter=0.25)
_BASS = Prior(seeing=1.55, scatter=0.2)
# The survey's psfsize is 20% to 32% larger than the core, and varies across a brick.
_PSFSIZE_SCATTER = 0.1
# The Galactic latitude of COSMOS, and the least that the survey reaches, in degrees.
_COSMOS_LATITUDE = 42
_LEAST_LATITUDE = 14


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
        if errors[worst] < allowed[worst] or len(stamps) == MOST_STAMPS:
            break
        kept.append(worst)
        stamps.append(denoise(*stars.stack(groups[worst]), stars.width))
    if not kept:
        return PSFField.uniform(stamps[0], "stars")
    amounts[amounts < 0.03 * amounts.sum(axis=1, keepdims=True)] = 0
    fractions = (amounts / amounts.sum(axis=1, keepdims=True)).T.reshape(-1, *cells)
    return PSFField(np.array(stamps), fractions, "stars")


def _with_typical_wings(stamp: Image) -> Image:
    """Keep only the core of a stamp whose wings hold, or have lost, the light of a galaxy."""
    width = psf.fwhm(stamp)
    typical = psf.moffat_stamp(width, _WING_BETA)
    core = taper(radii(psf.STAMP_SIZE), 0.5 * width, 1.2 * width)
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
    return replace(
        fitted, star_count=len(stars), bright_count=int(stars.precise.sum()), doubtful=is_doubtful(stars)
    )


def prior_for(coadd: Coadd, band: Band) -> Prior:
    """Return the seeing that a band's camera or ``psfsize`` map suggests, and how crowded its sky is."""
    camera = _LEGACY if is_legacy(coadd.header) else Prior()
    if may_be_bass(coadd.header, band.name, coadd.wcs):
        camera = _BASS
    if band.seeing is not None and band.seeing[1] == "psfsize":
        camera = Prior(seeing=band.seeing[0], scatter=_PSFSIZE_SCATTER)
    latitude = np.clip(abs(coadd.wcs.pixel_to_world(0, 0).galactic.b.deg), _LEAST_LATITUDE, _COSMOS_LATITUDE)
    # The Galaxy's disc is seen through a depth of 1 / sin(latitude), and counts grow faster than depth.
    depth = np.sin(np.radians(_COSMOS_LATITUDE)) / np.sin(np.radians(latitude))
    return replace(camera, crowding=float(depth**1.5))


def peaks_on_coadd(image: SkySubtracted, usable: Mask) -> Peaks:
    """Measure the peaks among an image's ``usable`` pixels, at their positions on the coadd."""
    significance = image.noise.sigma.applied(np.divide, image.data)
    significance[~usable] = 0
    peaks = find_peaks(significance, usable)
    return replace(peaks, position=peaks.position + corner(image.window))
