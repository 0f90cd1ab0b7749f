"""Residuals against a reference, by the reference's magnitude."""

import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure

_PANELS = {
    "delta_mag": "Magnitude less the reference's",
    "delta_mass": "Mass proxy less the reference's (nanomaggies)",
    "delta_shear": "Ellipticity error",
}


def residual_figure(table: Table) -> Figure:
    """Draw the table that `astro_fluxflow.compare` returns."""
    figure = Figure(figsize=(13.5, 4.2), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3, sharex=True), _PANELS.items(), strict=True):
        axes.axhline(0, color="0.6", linewidth=1)
        axes.plot(np.asarray(table["mag_ref"]), np.asarray(table[name]), ".")
        axes.set(xlabel="Reference magnitude (AB)", title=title)
        if name == "delta_mass":
            axes.set_yscale("symlog", linthresh=1)
    return figure
