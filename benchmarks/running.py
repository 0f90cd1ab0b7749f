"""The command line that the model's benchmarks share."""

import argparse
import warnings
from functools import partial
from pathlib import Path

from astropy.table import Table
from matplotlib.figure import Figure

import astro_fluxflow as aff


def plot(table, x, ys, lines, path):
    """Draw a panel for each of ``ys`` against ``x``, with a colour for each value of ``lines``."""
    down, across = -(-len(ys) // 3), min(len(ys), 3)
    figure = Figure((3.3 * across + 2, 3.1 * down), layout="constrained")
    names = list(dict.fromkeys(table[lines]))
    for axes, y in zip(figure.subplots(down, across, squeeze=False).flat, ys, strict=True):
        for rows in table.group_by([lines, "scale"]).groups:
            name, scale, rows = rows[lines][0], rows["scale"][0], rows[rows.argsort(x)]
            label = str(name) if scale == table["scale"].min() else None
            axes.plot(rows[x], rows[y], ".-" if scale == 2 else ".:", c=f"C{names.index(name)}", label=label)
        axes.set(xlabel=x, ylabel=y, xscale="log" if x == "S/N" else "linear")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), title=lines, loc="outside right center")
    figure.suptitle("Simulated sky. Solid lines are x2, and dotted lines x4.", fontsize="medium")
    figure.savefig(path, dpi=80)


def main(description, measures, figures):
    """Print the rows that each measure yields at each scale, and plot those that ``figures`` describes."""
    named = {each.__name__: each for each in measures}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scales", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--model", default="default", help="an ONNX file, in whose name {} is the scale")
    parser.add_argument("--only", nargs="+", choices=named, default=named)
    parser.add_argument("--figures", type=Path, help="a folder for the plots")
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", aff.FluxFlowWarning)
    runs = {
        scale: partial(aff.superresolve, scale=scale, model=chosen.model.format(scale))
        for scale in chosen.scales
    }
    for name in chosen.only:
        rows = [{"scale": scale, **row} for scale, run in runs.items() for row in named[name](run, scale)]
        table = Table(rows)
        table.round(3)
        print(named[name].__doc__, *table.pformat(max_lines=-1, max_width=-1), "", sep="\n", flush=True)
        if chosen.figures and name in figures:
            plot(table, *figures[name], chosen.figures / f"{name}.png")
