"""An image beside its reference, and their residuals by the reference's magnitude."""

import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure, SubFigure

from ..arrays.types import Image
from ..arrays.windows import overlap, square

_PANELS = {
    "delta_mag": "Magnitude less the reference's",
    "delta_mass": "Mass proxy less the reference's (nanomaggies)",
    "delta_shear": "Ellipticity error",
}
# In pixels: a panel cannot show the detail of a wider image.
_WIDEST = 600


def _draw_images(figure: SubFigure, images: dict[str, Image]) -> None:
    """Show the same part of each image, less its sky, at one stretch that the last one sets."""
    *_, reference = images.values()
    known = np.isfinite(reference)
    middle = [np.median(np.flatnonzero(known.any(axis=axis))) for axis in (1, 0)]
    window = overlap(square(np.array(middle), _WIDEST), reference.shape)[0]
    low, level, high = np.quantile(reference[known], [0.16, 0.5, 0.9995])
    softening = max(3 * (level - low), (high - level) / 300) or 1
    brightest = np.arcsinh(max((high - level) / softening, 1))
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        stretched = np.arcsinh((image[window] - np.nanmedian(image)) / softening)
        axes.imshow(stretched, origin="lower", cmap="gray", vmin=-0.7, vmax=brightest)
        axes.set(title=title, xticks=[], yticks=[])


def residual_figure(table: Table, images: dict[str, Image]) -> Figure:
    """Draw the table that `astro_fluxflow.compare` returns, under images that end with the reference."""
    figure = Figure(figsize=(13.5, 8.8), layout="constrained")
    rows = figure.add_gridspec(2)
    above = figure.add_subfigure(rows[0])
    below = figure.add_subfigure(rows[1])
    _draw_images(above, images)
    for axes, (name, title) in zip(below.subplots(1, 3, sharex=True), _PANELS.items(), strict=True):
        axes.axhline(0, color="0.6", linewidth=1)
        axes.plot(np.asarray(table["mag_ref"]), np.asarray(table[name]), ".")
        axes.set(xlabel="Reference magnitude (AB)", title=title)
        if name == "delta_mass":
            axes.set_yscale("symlog", linthresh=1)
    return figure
