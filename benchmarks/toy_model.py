"""Fit the widths of FluxFlow's toy point source (Appendix E.4) after ten corrections of each kind.

Run ``python benchmarks/toy_model.py``. The paper's setting is a Gaussian of 2 pixels, a round band
limit of pi / 4, a step of 0.5 and an SNR of 50.
"""

import numpy as np
from scipy import optimize

from astro_fluxflow.flow.fluxflow import FluxFlow
from astro_fluxflow.optics.operator import FineOperator, gaussian_transfer

SIDE = 128


def recovered(correction):
    point = np.zeros((SIDE, SIDE))
    point[0, 0] = 1
    recipe = FluxFlow(observed_range=(0, 1), sharp_range=(0, 1), correction=correction)
    observed, image = FineOperator(gaussian_transfer(2.0, point.shape), 1).forward(point), 0 * point
    for _ in range(10):
        image = recipe.correct(image, observed, 0.5)
    return np.fft.fft2(image)


def width(modes):
    frequencies = 2 * np.pi * np.fft.fftfreq(SIDE)
    image = np.fft.ifft2(modes * (np.hypot(frequencies, frequencies[:, None]) <= np.pi / 4)).real
    offsets = np.fft.fftfreq(SIDE, 1 / SIDE)
    squares = (offsets**2 + offsets[:, None] ** 2).ravel()
    fit = optimize.curve_fit(
        lambda r2, peak, sigma: peak * np.exp(-r2 / 2 / sigma**2), squares, image.ravel(), [0.05, 2]
    )
    return abs(fit[0][1])


if __name__ == "__main__":
    print(f"band limit alone: {width(np.ones((SIDE, SIDE))):.2f}")
    for name in ("wiener", "adjoint"):
        print(f"{name}: {width(recovered(name)):.2f}")
