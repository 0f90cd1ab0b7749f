"""Add artificial sources to a coadd, run the pipeline on it, and see what became of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from astropy import units
from astropy.table import QTable, hstack, vstack
from scipy import spatial
from tqdm import tqdm

from ..arrays.mesh import Mesh
from ..arrays.out_of_core import ImageLike, View, allocate_image
from ..arrays.types import Array, Image, Mask
from ..arrays.windows import Window, corner, cut, paste, shifted, square
from ..cautions import silencing_cautions
from ..errors import InputError, UsageError, argument, check_count
from ..io.fits_files import blaming
from ..io.images.calibration import NANOMAGGY, ZERO_POINT
from ..io.images.coadd import Coadd
from ..io.images.reader import name_of
from ..io.output.bands import Flag
from ..io.output.result import Result
from ..io.wcs import pixel_arcsec
from ..photometry.catalog import measure
from ..photometry.columns import add
from ..photometry.flags import SourceFlag
from ..superres.field import Field
from ..superres.options import Options, check_choice
from ..superres.pipeline import read_selection, scratch_for, sharpen
from ..superres.selection import Selection
from ..warning_filters import restoring_filters
from . import features
from .artificial import STAMP_SIDE, Population, Source
from .completeness import headline_figures

KINDS = ("star", "galaxy", "pair", "arc")
# In arcsec: the default range of separations, and the widest that `features` can judge.
_SEPARATIONS = {"pair": ((0.3, 1.5), (0.1, 2.4)), "arc": ((0.8, 2.2), (0.5, 3.0))}
# Nothing outside these is both unsaturated and detectable in a ground-based survey.
_MAGNITUDES = (10, 35)
_MOST_SOURCES = 100_000
# In arcsec, and in FWHM if that is more: so far apart, sources of like brightness do not blend.
_SPACING = {"star": 8, "galaxy": 10, "pair": 9, "arc": 12}
_SPACING_IN_FWHM = 7
# In FWHM: four times the error in position of a source of 5 sigma.
_MATCH = 0.6
# A grid that misses the data so many times running shows that there is next to none.
_MOST_EMPTY_GRIDS = 1000
_DEPTH_SIGMAS = 5


def _range(name: str, value: Any, unit: units.UnitBase, limits: tuple[float, float]) -> tuple[float, float]:
    try:
        low, high = sorted(units.Quantity(value, unit).value.tolist())
        if limits[0] <= low <= high <= limits[1]:
            return low, high
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{argument(name)} must be two numbers from {limits[0]} to {limits[1]}, not {value!r}.")


def _separations(kind: str, given: Any) -> tuple[float, float]:
    if kind in _SEPARATIONS:
        default, limits = _SEPARATIONS[kind]
        return default if given is None else _range("separations", given, units.arcsec, limits)
    if given is not None:
        raise UsageError(f"{argument('separations')} is only for pairs and arcs; leave it out.")
    return 0, 0


def _colours(given: Mapping[str, float] | None, bands: Sequence[str]) -> dict[str, float]:
    try:
        colours = {name.lower(): float(value) for name, value in dict(given or {}).items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"{argument('colors')} must give a number for each band, not {given!r}.") from error
    for name, value in colours.items():
        if name not in bands:
            raise InputError(f"it has no band {name}; leave that out of {argument('colors')}.")
        if not abs(value) < _MAGNITUDES[1] - _MAGNITUDES[0]:
            raise UsageError(f"{argument('colors')} gives {value} for band {name}; give a few magnitudes.")
    return colours


def _psf_at(field: Field, position: Image) -> Image:
    """Return a band's PSF at a (y, x) position on the coadd."""
    on_field = position[None] - corner(field.window)
    fractions = [Mesh(each, field.data.shape).sample(on_field)[0] for each in field.psf.fractions]
    return np.tensordot(fractions, field.psf.stamps, 1)


def _with_light(image: ImageLike, known: ImageLike, light: ImageLike, origin: Array) -> View:
    """Add the coadd's ``light`` to the known pixels of an image that starts at ``origin`` on the coadd."""

    def read(window: Window) -> Image:
        return image[window] + (known[window] > 0) * cut(light, shifted(window, origin))

    return View(image.shape, np.float32, read)


def _combined(result: Result) -> tuple[View, float]:
    """Return the weighted mean of the sharpened bands less their sky, and the noise of that in the input."""
    weights = np.array([band.noise**-2 for band in result.band_results])
    skies = [band.sky / result.scale**2 for band in result.band_results]

    def read(window: Window) -> Image:
        bands = [result.band_image(index)[window] - sky for index, sky in enumerate(skies)]
        return np.average(bands, axis=0, weights=weights)

    return View(result.shape[-2:], np.float32, read), weights.sum() ** -0.5


def _positions(catalog: QTable, scale: int) -> Image:
    """Return a catalogue's (y, x) in survey pixels."""
    return (np.transpose([catalog["y"].value, catalog["x"].value]) + 0.5) / scale - 0.5


def _rows_of(catalog: QTable, index: Array) -> QTable:
    """Take rows of a catalogue. An index of -1 gives a row without measurements."""
    rows = QTable()
    for name in catalog.colnames:
        column = catalog[name]
        blank = np.full(1, np.nan if column.dtype.kind == "f" else 0, column.dtype)
        add(rows, name, np.append(np.asarray(column), blank)[index], column.unit, column.info.description)
    rows["flags"][index < 0] = SourceFlag.UNSUPPORTED
    return rows


@dataclass(frozen=True)
class _Sky:
    """A coadd with the PSF and the noise that were measured on it before anything was added.

    ``fields`` are those of its bands, and then of the ``others`` that only inform them.
    """

    coadd: Coadd
    fields: list[Field]
    others: tuple[str, ...]
    options: Options

    @property
    def pixel(self) -> float:
        return float(np.mean(pixel_arcsec(self.coadd.wcs)))

    @property
    def measured(self) -> list[Field]:
        return self.fields[: len(self.coadd.planes)]

    @property
    def fwhm(self) -> float:
        return float(np.median([np.median(field.fwhm) for field in self.measured]))

    def run(self) -> tuple[Result, QTable]:
        """Sharpen and measure."""
        selection = Selection(self.coadd, lambda: self.fields, self.others)
        result = sharpen(selection, self.options, output=None, overwrite=False)
        return result, measure(result, threads=self.options.resources.threads)

    def with_sources(self, sources: Sequence[Source], positions: Image) -> "_Sky":
        """Add sources at (y, x) positions."""
        lights = [allocate_image(self.coadd.shape) for _ in self.fields]
        for source, position in zip(sources, positions, strict=True):
            window = square(position, STAMP_SIDE)
            psfs = np.array([_psf_at(field, position) for field in self.fields])
            stamps = source.draw(psfs, position - corner(window), self.pixel)
            for light, stamp in zip(lights, stamps, strict=True):
                paste(light, window, cut(light, window) + stamp)
        planes = tuple(
            replace(band, data=_with_light(band.data, band.known, light, np.zeros(2)))
            for band, light in zip(self.coadd.planes, lights, strict=False)
        )
        fields = [
            replace(field, data=_with_light(field.data, field.weight, light, corner(field.window)))
            for field, light in zip(self.fields, lights, strict=True)
        ]
        return replace(self, coadd=replace(self.coadd, planes=planes), fields=fields)

    def grids(self, rng: np.random.Generator, kind: str, count: int, main: int) -> Iterator[Image]:
        """Yield ``count`` positions in all, on randomly placed grids, where the ``main`` band has data."""
        spacing = max(_SPACING[kind], _SPACING_IN_FWHM * self.fwhm) / self.pixel
        field = self.fields[main]
        flags = field.on_coadd(self.coadd.shape, field.flags, Flag.NO_DATA)
        # A source and its seeing lie wholly on the data.
        reach = {"pair": features.PAIR_REACH, "arc": features.RIDGE_REACH}.get(kind, 0)
        side = round(2 * max(reach, self.fwhm) / self.pixel)
        nodes = spacing * np.argwhere(np.ones(np.ceil(np.divide(self.coadd.shape, spacing)).astype(int)))
        empty = 0
        while count:
            grid = rng.permutation(nodes) + rng.uniform(0, spacing, 2) + rng.uniform(-1, 1, nodes.shape)
            gaps = [(cut(flags, square(each, side), Flag.NO_DATA) & Flag.NO_DATA).any() for each in grid]
            positions = grid[np.logical_not(gaps)][:count]
            empty = 0 if len(positions) else empty + 1
            if empty == _MOST_EMPTY_GRIDS:
                raise InputError("its data leave no room for such a source; give a larger image.")
            if len(positions):
                count -= len(positions)
                yield positions

    def depths(self, positions: Image, colours: Image) -> Image:
        """Return the magnitude of a star of these colours that a matched filter finds at 5 sigma."""
        information = np.zeros(len(positions))
        for field, colour in zip(self.measured, colours, strict=False):
            invvar = field.on_coadd(self.coadd.shape, field.invvar)
            for index, position in enumerate(positions):
                psf = _psf_at(field, position) * 10 ** (-0.4 * colour)
                information[index] += np.sum(psf**2 * cut(invvar, square(position, len(psf))))
        return ZERO_POINT - 2.5 * np.log10(_DEPTH_SIGMAS / np.sqrt(information))


def _is_new(catalog: QTable, original: QTable, scale: int, radius: float) -> Mask:
    """Say which rows owe most of their flux to what was added, and not to a source within ``radius``."""
    distance, nearest = spatial.KDTree(_positions(original, scale)).query(_positions(catalog, scale))
    before = np.append(np.asarray(original["flux"]), 0)[nearest]
    return (distance > radius) | (np.asarray(catalog["flux"]) > 2 * before)


def _matches(sky: _Sky, sources: Sequence[Source], positions: Image, found: Image) -> tuple[Array, Array]:
    """Return the index of each source's row among those ``found``, or -1, and how many rows lie on it."""
    sizes = np.array([source.galaxy.r_half if source.galaxy else abs(source.offset) for source in sources])
    radii = (_MATCH * sky.fwhm + sizes) / sky.pixel
    tree = spatial.KDTree(found)
    distance, nearest = tree.query(positions)
    return np.where(distance < radii, nearest, -1), tree.query_ball_point(
        positions, radii, return_length=True
    )


def _features_shown(result: Result, kind: str, sources: Sequence[Source], positions: Image) -> Mask:
    """Say where the image shows the pair or the arc that was added, or on a control any at all."""
    image, noise = _combined(result)
    pixel = float(np.mean(pixel_arcsec(result.coadd.wcs)))
    reach = features.PAIR_REACH if kind == "pair" else features.RIDGE_REACH
    shown = []
    for source, position in zip(sources, positions, strict=True):
        stamp, offsets = features.stamp_around(image, position, result.scale, reach, pixel)
        if kind == "pair":
            shown.append(features.shows_pair(stamp, offsets, source.offset))
        else:
            shown.append(features.shows_arc(stamp, offsets, noise, source.offset))
    return np.array(shown)


def _truth(result: Result, population: Population, sources: Sequence[Source], positions: Image) -> QTable:
    wcs = result.coadd.wcs
    mags = np.array([source.mags for source in sources])
    centres = wcs.pixel_to_world(*positions.T[::-1]).icrs
    y, x = ((positions + 0.5) * result.scale - 0.5).T
    table = QTable()
    add(table, "true_kind", [source.kind for source in sources], None, "What was added")
    add(table, "true_mag", mags[:, population.main_index], units.mag, "Its AB magnitude")
    for band, values in zip(population.bands, mags.T, strict=True):
        if len(population.bands) > 1:
            add(table, f"true_mag_{band}", values, units.mag, f"Its AB magnitude in {band}")
    add(table, "true_ra", centres.ra.deg, units.deg, "Its right ascension (ICRS)")
    add(table, "true_dec", centres.dec.deg, units.deg, "Its declination (ICRS)")
    add(table, "true_x", x, units.pix, "Its column in the sharpened image, from 0")
    add(table, "true_y", y, units.pix, "Its row in the sharpened image, from 0")
    if population.kind == "star":
        return table

    for name, attribute, unit, description in (
        ("true_r_half", "r_half", units.arcsec, "The galaxy's half-light radius along its major axis"),
        ("true_sersic_n", "index", None, "The galaxy's Sersic index"),
        ("true_axis_ratio", "axis_ratio", None, "The galaxy's minor over major axis"),
    ):
        add(table, name, [getattr(each.galaxy, attribute, np.nan) for each in sources], unit, description)
    offsets = np.array([source.offset for source in sources])
    axes = np.array([source.galaxy.angle if source.galaxy else np.nan for source in sources])
    angles = np.where(offsets == 0, axes, np.angle(offsets))
    ahead = wcs.pixel_to_world(positions[:, 1] + np.cos(angles), positions[:, 0] + np.sin(angles)).icrs
    period = [360 if source.kind == "arc" else 180 for source in sources]
    description = "Of the major axis, the pair, or the arc's middle, east of north"
    add(table, "true_position_angle", centres.position_angle(ahead).deg % period, units.deg, description)
    if population.kind in _SEPARATIONS:
        separations = abs(offsets) * (2 if population.kind == "pair" else 1)
        add(table, "true_separation", separations, units.arcsec, "Between the stars, or from lens to arc")
    return table


def _trial(
    sky: _Sky, original: QTable, population: Population, sources: Sequence[Source], positions: Image
) -> QTable:
    """Run the pipeline once, and return a row for each source."""
    result, catalog = sky.with_sources(sources, positions).run()
    catalog = catalog[_is_new(catalog, original, result.scale, _MATCH * sky.fwhm / sky.pixel)]
    index, counts = _matches(sky, sources, positions, _positions(catalog, result.scale))
    detected = index >= 0
    table = _truth(result, population, sources, positions)
    add(table, "recovered", detected, None, "It was found as what it is")
    add(table, "detected", detected, None, "The catalogue has a row for it")
    add(table, "row_count", counts.astype(np.int16), None, "How many new rows of the catalogue lie on it")
    if population.kind in _SEPARATIONS:
        shown = _features_shown(result, population.kind, sources, positions) & detected
        is_control = table["true_kind"] != population.kind
        table["recovered"][:] = np.where(is_control, detected & ~shown, shown)
        add(
            table,
            "invented",
            is_control & shown,
            None,
            "It is a control, shown as a pair or arc",
        )
    depths = sky.depths(positions, population.in_bands(0))
    add(table, "depth", depths, units.mag, "Magnitude of a star that a matched filter finds at 5 sigma here")
    return hstack([table, _rows_of(catalog, index)])


def _trials(sky: _Sky, original: QTable, population: Population, count: int) -> QTable:
    """Add ``count`` sources, in as many runs as it takes. ``original`` is the catalogue without any."""
    seed = int(sky.options.method.seed)
    rng = np.random.default_rng(seed)
    sources = iter(population.sample(rng, count))
    grids = list(sky.grids(rng, population.kind, count, population.main_index))
    bar = tqdm(grids, unit="run", leave=False, disable=None if sky.options.resources.progress else True)
    # The original field has given its cautions, which each run would repeat.
    with silencing_cautions(True):
        runs = [_trial(sky, original, population, list(islice(sources, len(grid))), grid) for grid in bar]
    table = vstack(runs)
    table["id"][:] = np.arange(1, count + 1)
    table.meta = original.meta | {"AFFTABLE": "injection", "KIND": population.kind}
    table.meta |= {"SEED": seed, "RUNS": len(runs)}
    return table


@restoring_filters()
def inject(
    source: Any,
    *,
    kind: str,
    mags: Any,
    count: int = 500,
    separations: Any = None,
    colors: Mapping[str, float] | None = None,
    **options: Any,
) -> QTable:
    """Add artificial sources to a coadd through its own PSF, and sharpen and measure it.

    The PSF and the noise are those of the image before anything is added. The sources are set well
    apart, so a small image is run several times.

    Parameters
    ----------
    source : `Coadd`, or anything that `read_coadd` takes
        The image or cube. It needs a zero point.
    kind : {"star", "galaxy", "pair", "arc"}
        What to add. Among pairs and arcs, every fourth source is a single star or galaxy, as a control.
    mags : (float, float)
        The range of AB magnitudes, which is covered evenly. A pair's is that of both stars together,
        and an arc's is without its lens. In a cube it is in the band of the catalogue's ``mag``.
    count : int
        How many sources to add.
    separations : (float, float) or `~astropy.units.Quantity`, optional
        The range in arcsec between a pair's stars, by default 0.3 to 1.5, or of an arc's radius, by
        default 0.8 to 2.2.
    colors : dict, optional
        Magnitudes to add in some bands, as ``{"g": 1.2, "z": -0.6}``. By default all colours are zero.
    **options
        Passed to `superresolve`. Its ``seed`` also chooses the sources and their positions.

    Returns
    -------
    `~astropy.table.QTable`
        A row for each source, with its ``true_mag`` and other true values, whether it was
        ``recovered``, and the columns of `measure`. `injection_summary` and `plot_injection` take it.

    Raises
    ------
    InputError
        If the input or a setting cannot be used.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> table = aff.inject(demo, kind="star", mags=(20, 21), count=20)
    >>> len(table), bool(table["recovered"].mean() > 0.8)
    (20, True)
    """
    settings = Options.from_keywords(options)
    check_choice("kind", kind, KINDS)
    check_count("count", count, 1, _MOST_SOURCES)
    mags = _range("mags", mags, units.mag, _MAGNITUDES)
    separations = _separations(kind, separations)
    with scratch_for(settings, None):
        selection = read_selection(source, settings)
        with blaming(name_of(source)):
            coadd = selection.coadd
            if coadd.unit != NANOMAGGY:
                raise InputError(f"it has no zero point for the magnitudes; give {argument('zero_point')}.")
            bands = (*(name or str(index) for index, name in enumerate(coadd.bands)), *selection.others)
            colours = _colours(colors, bands)
            sky = _Sky(coadd, selection.fields(), selection.others, settings)
            original = sky.run()[1]
            main = coadd.bands.index(original.meta["BAND"])
            population = Population(
                kind=kind, mags=mags, separations=separations, colours=colours, bands=bands, main_index=main
            )
            table = _trials(sky, original, population, count)
    table.meta |= headline_figures(table)
    return table
