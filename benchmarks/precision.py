"""Measure what float16 changes on a simulated field.

ONNX Runtime's CPU kernels would widen the arithmetic again, so torch runs the network here.
"""

from unittest import mock

import numpy as np
import torch
from drawing import SEED, SIGMA
from running import main

import astro_fluxflow as aff
from astro_fluxflow.flow.recipes import build_recipe
from astro_fluxflow.runtime.model import Model
from astro_fluxflow.simulation.mock import mock_coadd
from astro_fluxflow.training.network import UNet
from astro_fluxflow.training.weights import load_exported


def in_float16(model, features):
    card = model.card
    recipe = build_recipe(card.recipe, card.parameters)
    network = UNet(*recipe.channels(card.scale), card.widths, joint=recipe.joint).eval()
    load_exported(network, model)
    with torch.no_grad(), torch.autocast("cpu", torch.float16):
        return network(torch.from_numpy(features)).numpy()


def precision(run, scale):
    """The largest changes, in percent, of a pixel above the noise and of a catalogue's fluxes and sizes."""
    hdus = mock_coadd(384, seed=SEED, enriched=True)
    single = run(hdus)
    with mock.patch.object(Model, "__call__", in_float16):
        half = run(hdus)
    lit, table = single.data * scale**2 > SIGMA, aff.measure(single)
    other = aff.measure(half, positions=table)
    row = {
        "pixel": abs(half.data / single.data - 1)[lit],
        **{name: abs(other[name] / table[name] - 1) for name in ("flux", "size")},
    }
    yield {
        f"{name} {kind.__name__[3:]}": 100 * float(kind(change))
        for name, change in row.items()
        for kind in (np.nanmedian, np.nanmax)
    }


if __name__ == "__main__":
    main(__doc__, (precision,), {})
