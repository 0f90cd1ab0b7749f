"""Completeness, bias, resolution and the rate of invention, from the table of `inject`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.stats import binom_conf_interval, mad_std
from astropy.table import Table
from scipy import optimize, special

from ..arrays.types import Image, Mask
from ..errors import InputError

if TYPE_CHECKING:
    from ..plotting.figures import NotebookFigure

# So many sources give a fraction to 0.1 and a median to a quarter of the scatter.
_PER_BIN = 25
_MOST_BINS = 8
# A limit or a median needs so many sources, on each side of a limit.
_FEWEST = 5
_PLURALS = {"star": "stars", "galaxy": "galaxies", "pair": "pairs", "arc": "arcs"}
# By the last word of a column's name. The others are fractions.
_FORMATS = {"bias": "{:+.1%}", "scatter": "{:.1%}", "at": '{:.2f}"'}
_SEPARATION_NAMES = {"pair": "separation", "arc": "radius"}


def _values(table: Table, name: str) -> Image:
    """Return a column as numbers, whether or not a file has masked its NaN."""
    return np.ma.filled(Table(table[[name]])[name].data.astype(float), np.nan)


def half_point(values: Image, found: Mask) -> tuple[float, float]:
    """Return the value beyond which under half are ``found``, and its error, or NaN if the values miss it.

    A logistic curve is fitted. Its top is free, since some sources are lost however easy they are.
    """
    if len(values) < 2 * _FEWEST or not np.ptp(values):
        return np.nan, np.nan
    x = (values - values.min()) / np.ptp(values)

    def curve(middle: float, width: float, top: float) -> Image:
        return (top * special.expit((middle - x) / width)).clip(1e-3, 1 - 1e-3)

    def cost(parameters: Image) -> float:
        probability = curve(*parameters)
        return -np.log(np.where(found, probability, 1 - probability)).sum()

    start = found.mean(), 0.1, 0.95
    middle, width, top = optimize.minimize(cost, start, bounds=[(-1, 2), (0.01, 1), (0.51, 1)]).x
    half = middle - width * special.logit(0.5 / top)
    sides = found[x < half], ~found[x >= half]
    if not all(len(side) >= _FEWEST and side.mean() > 0.5 for side in sides):
        return np.nan, np.nan
    probability = curve(middle, width, top)
    slope = probability * (1 - probability / top) / width
    information = np.sum(slope**2 / (probability * (1 - probability)))
    # A curve that falls between two sources is known no better than the gap between them.
    error = max(information**-0.5, 1 / len(x))
    return values.min() + half * np.ptp(values), float(error * np.ptp(values))


def _added(table: Table) -> Table:
    """Return the rows that are not controls."""
    kind = table.meta.get("KIND")
    if kind not in _PLURALS:
        raise InputError("give a table from inject, or one read back from its FITS or ECSV file.")
    rows = table[table["true_kind"] == kind]
    if not len(rows):
        raise InputError(f"the table has no {_PLURALS[kind]} left; select more of its rows.")
    return rows


def _smallest_separation(rows: Table) -> tuple[float, float]:
    half, error = half_point(-_values(rows, "true_separation"), np.asarray(rows["recovered"]))
    return -half, error


def _brighter_half(rows: Table) -> Table:
    mags = _values(rows, "true_mag")
    return rows[mags <= np.median(mags)]


def headline_figures(table: Table) -> dict[str, float]:
    """Return the figures that the table's metadata holds. One that the sources do not fix is left out."""
    rows = _added(table)
    figures: dict[str, Any] = {"DEPTH": np.median(_values(table, "depth"))}
    figures["MAG50"], figures["MAG50ERR"] = half_point(
        _values(rows, "true_mag"), np.asarray(rows["recovered"])
    )
    if table.meta["KIND"] in _SEPARATION_NAMES:
        figures["SEP50"], figures["SEP50ERR"] = _smallest_separation(_brighter_half(rows))
        figures["CONTROLS"] = len(table) - len(rows)
        figures["INVENTED"] = np.count_nonzero(table["invented"])
    return {key: np.round(value, 3).item() for key, value in figures.items() if np.isfinite(value)}


def residuals(rows: Table) -> dict[str, Image]:
    """Return each row's measured over true flux, and a galaxy's half-light radius likewise, less one."""
    kind = rows.meta["KIND"]
    found: dict[str, Image] = {}
    if kind in ("star", "galaxy"):
        found["flux"] = 10 ** (0.4 * (_values(rows, "true_mag") - _values(rows, "mag"))) - 1
    if kind == "galaxy":
        found["size"] = _values(rows, "r_half") / _values(rows, "true_r_half") - 1
    return found


def _bins(values: Image) -> Iterator[tuple[float, float, Mask]]:
    """Yield the ends and the members of each equal bin that has any."""
    count = np.clip(len(values) // _PER_BIN, 1, _MOST_BINS)
    edges = np.linspace(values.min(), values.max(), count + 1)
    index = np.digitize(values, edges[1:-1])
    for each in np.unique(index):
        yield edges[each], edges[each + 1], index == each


def _median_and_scatter(values: Image) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    return (float(np.median(values)), mad_std(values)) if len(values) >= _FEWEST else (np.nan, np.nan)


def binned(rows: Table, name: str) -> Table:
    """Summarise rows in bins of the column ``name``, from ``low`` to ``high``."""
    kind = rows.meta["KIND"]
    lines = []
    for low, high, chosen in _bins(_values(rows, name)):
        members = rows[chosen]
        line = {"low": low, "high": high, "added": len(members), "recovered": members["recovered"].mean()}
        for quantity, values in residuals(members).items():
            line[f"{quantity} bias"], line[f"{quantity} scatter"] = _median_and_scatter(values)
        if kind in ("star", "galaxy"):
            p_star = _values(members, "p_star")[members["detected"]]
            line["called stars"] = np.mean(p_star > 0.5) if len(p_star) >= _FEWEST else np.nan
        if kind in _SEPARATION_NAMES and name == "true_mag":
            line["half resolved at"] = _smallest_separation(members)[0]
        if kind == "pair":
            line["listed as two"] = np.mean(members["row_count"] > 1)
        lines.append(line)
    return Table(lines)


def _text_of(bins: Table, title: str) -> Iterator[str]:
    text = Table({title: [f"{low:.2f} to {high:.2f}" for low, high in bins.iterrows("low", "high")]})
    text["added"] = bins["added"]
    for name in bins.colnames[3:]:
        form = _FORMATS.get(name.split()[-1], "{:.0%}")
        text[name] = ["-" if np.isnan(value) else form.format(value) for value in bins[name]]
    yield ""
    yield from text.pformat(max_lines=-1, max_width=-1)


def _headlines(table: Table) -> Iterator[str]:
    rows = _added(table)
    kind = table.meta["KIND"]
    figures = headline_figures(table)
    band = f" in {table.meta['BAND']}" if table.meta.get("BAND") else ""
    yield f"{np.count_nonzero(rows['recovered'])} of {len(rows)} {_PLURALS[kind]} were recovered."
    if "MAG50" in figures:
        yield f"Half are recovered at magnitude {figures['MAG50']:.2f} +- {figures['MAG50ERR']:.2f}{band}."
    else:
        yield "These sources do not show the magnitude at which half are recovered."
    yield f"A matched filter finds a star at 5 sigma at magnitude {figures['DEPTH']:.2f}{band}."
    if kind not in _SEPARATION_NAMES:
        return
    name = _SEPARATION_NAMES[kind]
    if "SEP50" in figures:
        faintest = _values(_brighter_half(rows), "true_mag").max()
        yield (
            f"Of those brighter than {faintest:.1f}, half are resolved at a {name} of "
            f'{figures["SEP50"]:.2f}" +- {figures["SEP50ERR"]:.2f}".'
        )
    else:
        yield f"These sources do not show the {name} at which half are resolved."
    for control in np.unique(np.asarray(table["true_kind"], str)):
        if control != kind:
            invented = table["invented"][table["true_kind"] == control]
            most = binom_conf_interval(invented.sum(), len(invented), 0.9)[1]
            yield (
                f"{invented.sum()} of {len(invented)} single {_PLURALS[control]} were shown as "
                f"{_PLURALS[kind]}: the rate is under {most:.1%}, at 95% confidence."
            )
    if kind == "pair":
        counts = table["row_count"][table["true_kind"] != kind]
        yield f"The catalogue lists {np.count_nonzero(counts > 1)} of these {len(counts)} singles as two."


def injection_summary(table: Table) -> str:
    """Describe the completeness, the bias, the resolution and the false pairs or arcs that `inject` found.

    Parameters
    ----------
    table : `~astropy.table.Table`
        From `inject`, or read back from its FITS or ECSV file. It may be a selection of the rows.

    Returns
    -------
    str
        A few sentences, and a table by magnitude. Pairs and arcs also have one by separation.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> table = aff.inject(demo, kind="star", mags=(20, 21), count=20)
    >>> "of 20 stars were recovered" in aff.injection_summary(table)
    True
    """
    rows = _added(table)
    lines = [*_headlines(table), *_text_of(binned(rows, "true_mag"), "magnitude")]
    if table.meta["KIND"] in _SEPARATION_NAMES:
        lines += _text_of(binned(rows, "true_separation"), f'{_SEPARATION_NAMES[table.meta["KIND"]]} (")')
    return "\n".join(lines)


def plot_injection(table: Table) -> "NotebookFigure":
    """Draw the completeness that `inject` found, beside the bias or the resolution.

    Parameters
    ----------
    table : `~astropy.table.Table`
        As for `injection_summary`.

    Returns
    -------
    `~matplotlib.figure.Figure`
        Two or three panels.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> demo = files("astro_fluxflow") / "data" / "demo.fits"
    >>> table = aff.inject(demo, kind="star", mags=(22, 26), count=20)
    >>> aff.plot_injection(table).savefig("stars.png")
    """
    from ..plotting import injection as panels

    rows = _added(table)
    kind = table.meta["KIND"]
    figures = headline_figures(table)
    mags = _values(rows, "true_mag")
    by_mag = binned(rows, "true_mag")
    errors = residuals(rows)
    label = f"True magnitude {table.meta.get('BAND') or ''}".strip()
    figure, (first, *others) = panels.new_figure(
        1 + (len(errors) or 2), f"{len(rows)} added {_PLURALS[kind]}"
    )
    marks = {"Half recovered": figures.get("MAG50"), "5 sigma star": figures["DEPTH"] if errors else None}
    panels.draw_fractions(first, by_mag, label, marks)
    if errors:
        for axes, (quantity, values) in zip(others, errors.items(), strict=True):
            panels.draw_bias(axes, mags, values, by_mag, label, quantity)
        return figure
    across = f"True {_SEPARATION_NAMES[kind]} (arcsec)"
    panels.draw_fractions(others[0], binned(rows, "true_separation"), across, {})
    panels.draw_outcomes(others[1], mags, _values(rows, "true_separation"), np.asarray(rows["recovered"]))
    others[1].set(xlabel=label, ylabel=across)
    figure.suptitle(
        f"{figure.get_suptitle()}; {figures['INVENTED']} invented in {figures['CONTROLS']} controls"
    )
    return figure
