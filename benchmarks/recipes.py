"""Score each recipe's model beside two classical methods.

``python benchmarks/recipes.py`` scores the packaged models. With ``FOLDER MINUTES``, it first trains each
recipe on the same scenes for the same time, and reuses files already in the folder. Needs the ``train``
extra. The test field is simulated, and its truth gets HST-like noise. The second table is FluxFlow's
Appendix G: each of its settings in turn, on a quarter of the field.
"""

import os
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from drawing import SEED, SIGMA
from scipy import ndimage
from skimage.restoration import richardson_lucy

import astro_fluxflow as aff
from astro_fluxflow.arrays.pyramid import bicubic, bin_pixels
from astro_fluxflow.simulation.mock import mock_coadd

SHARED = "--data sky.npz --noise 0.004 0.008 --threads 1"
RECIPES = {
    "fluxflow": "--widths 8 --batch-size 4 --crop 32 --optimiser muon --learning-rate 0.004 "
    "--latest-time 0.92 --clip-percent 0.7 0.3",
    "firm": "--batch-size 2 --optimiser muon --learning-rate 0.002",
    "default": "",
}
SWEEPS = {"psf_sigma": (1, 2, 4, 6), "snr": (10, 100), "eta": (0.1, 1), "steps": (5, 20)}
METRICS = ("psnr", "ssim", "flux_l1", "precision", "recall", "f1")
# In nanomaggies an output pixel.
TRUTH_NOISE = 0.0006


def make(name, line):
    if not Path(name).exists():
        subprocess.run(["astro-fluxflow", *line.split(), "-o", name], check=True)


def interpolated(hdus):
    return bicubic(hdus[0].data, 2) / 4


def lucy(hdus):
    """Run thirty iterations on a pedestal, which keeps the noise positive."""
    psf = ndimage.zoom(hdus["PSF"].data, 125 / 63).clip(0)
    padded = np.pad(interpolated(hdus) + SIGMA, 64, mode="wrap").clip(1e-6)
    return richardson_lucy(padded, psf / psf.sum(), 30, clip=False)[64:-64, 64:-64] - SIGMA


def sharpened(hdus, model, **options):
    return aff.superresolve(hdus, model=model, psf=hdus["PSF"].data, threads=1, **options).data


def table(side, methods):
    hdus = mock_coadd(side, seed=SEED, fwhm=1.15)
    clean = bin_pixels(hdus["TRUTH"].data, 2)
    truth = clean + np.random.default_rng(SEED).normal(0, TRUTH_NOISE, clean.shape)
    print(f"{'':26}" + "".join(f"{name:>10}" for name in (*METRICS, "flux", "seconds")))
    for name, method in methods.items():
        start = time.perf_counter()
        image = method(hdus)
        seconds, figures = time.perf_counter() - start, aff.evaluate(image, truth)
        values = *(figures[each] for each in METRICS), image.sum() / clean.sum(), seconds
        print(f"{name:26}" + "".join(f"{value:10.3f}" for value in values), flush=True)


def trained(folder, minutes):
    os.chdir(folder)
    make("sky.npz", "simulate --scenes 2000 --psfs 500 --seeing 0.9 1.4")
    for recipe, options in RECIPES.items():
        make(f"{recipe}.pt", f"train --recipe {recipe} --minutes {minutes} {SHARED} {options}")
        make(f"{recipe}.onnx", f"export {recipe}.pt")
    return [f"{recipe}.onnx" for recipe in RECIPES]


if __name__ == "__main__":
    warnings.simplefilter("ignore", aff.FluxFlowWarning)
    models = trained(*sys.argv[1:]) if sys.argv[1:] else RECIPES
    fluxflow, firm, default = (partial(sharpened, model=name) for name in models)
    table(
        768,
        {
            "bicubic": interpolated,
            "Richardson-Lucy": lucy,
            **{
                f"FluxFlow, {each}": partial(fluxflow, correction=each)
                for each in ("none", "adjoint", "wiener")
            },
            **{f"FIRM, {steps} steps": partial(firm, steps=steps) for steps in (1, 2, 4)},
            "default": default,
        },
    )
    table(384, {f"{key} {each}": partial(fluxflow, **{key: each}) for key in SWEEPS for each in SWEEPS[key]})
