"""The input, the output and the residual side by side."""

import numpy as np
from matplotlib.figure import Figure

from ..optics.arrays import Image


def comparison_figure(observed: Image, sharp: Image, residual: Image, noise: float) -> Figure:
    """Draw one band before and after at one stretch of surface brightness, and its residual."""
    figure = Figure(figsize=(13.5, 4.8), layout="constrained")
    before, after, misfit = figure.subplots(1, 3)
    sky = np.median(observed)
    for axes, image, title in ((before, observed, "Input"), (after, sharp, "Output (model-generated)")):
        brightness = (image * image.size / observed.size - sky) / noise
        axes.imshow(np.arcsinh(brightness / 3), origin="lower", cmap="gray", vmin=-0.6, vmax=5.5)
        axes.set_title(title)
    misfit.imshow(residual, origin="lower", cmap="RdBu_r", vmin=-5, vmax=5)
    misfit.set_title("Residual, -5 to 5 sigma")
    for axes in (before, after, misfit):
        axes.set_axis_off()
    return figure
