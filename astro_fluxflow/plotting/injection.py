"""The panels that show what became of artificial sources. ``bins`` is a table with a row for each bin."""

from collections.abc import Mapping

import numpy as np
from astropy.stats import binom_conf_interval
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ..arrays.types import Image, Mask
from .figures import NotebookFigure


def new_figure(count: int, title: str) -> tuple[NotebookFigure, list[Axes]]:
    """Start a row of panels."""
    figure = NotebookFigure((4.5 * count, 4.2), layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subplots(1, count))


def _middles(bins: Table) -> Image:
    return np.asarray(bins["low"] + bins["high"]) / 2


def draw_fractions(axes: Axes, bins: Table, label: str, marks: Mapping[str, float | None]) -> None:
    """Draw the fraction recovered with its 68% interval, and a vertical line for each known mark."""
    fractions = np.asarray(bins["recovered"])
    interval = binom_conf_interval(np.rint(fractions * bins["added"]), bins["added"])
    axes.errorbar(_middles(bins), fractions, abs(interval - fractions), fmt="o-", label="Recovered")
    if "listed as two" in bins.colnames:
        axes.plot(_middles(bins), bins["listed as two"], "s:", label="Two rows in the catalogue")
    for (name, value), style in zip(marks.items(), ("--", ":"), strict=False):
        if value is not None:
            axes.axvline(value, color="0.3", linestyle=style, label=f"{name}: {value:.2f}")
    axes.set(xlabel=label, ylabel="Fraction of those added", ylim=(-0.03, 1.03))
    axes.legend(fontsize="small")


def draw_bias(axes: Axes, mags: Image, errors: Image, bins: Table, label: str, quantity: str) -> None:
    """Draw each source's fractional error in ``quantity``, with each bin's median and scatter."""
    axes.axhline(0, color="0.6", linewidth=1)
    axes.plot(mags, errors, ".", color="0.7", markersize=3)
    bias = bins[f"{quantity} bias"]
    axes.errorbar(_middles(bins), bias, bins[f"{quantity} scatter"], fmt="o", label="Median and scatter")
    axes.set(xlabel=label, ylabel=f"Error in {quantity}", ylim=(-1, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(fontsize="small")


def draw_outcomes(axes: Axes, mags: Image, separations: Image, recovered: Mask) -> None:
    """Mark each source as recovered or not."""
    axes.plot(mags[recovered], separations[recovered], "o", markersize=4, label="Recovered")
    axes.plot(mags[~recovered], separations[~recovered], "x", color="0.6", markersize=4, label="Missed")
    axes.legend(fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
