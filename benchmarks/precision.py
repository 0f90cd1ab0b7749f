"""Measure what the network's arithmetic changes on simulated sky.

ONNX Runtime's CPU kernels would widen float16 again, so torch runs the network in that.
"""

from unittest import mock

import numpy as np
import torch
from colour import FIELDS, field, figures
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


def float16(run, scale):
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


def _both(run, hdus, **options):
    return [run(hdus, psf=hdus["PSF"].data, precision=each, **options) for each in ("int8", "float32")]


def int8_image(run, scale):
    """The RMS change of a lit pixel over its error, and the change of mean errors in percent."""
    for separate in (False, True):
        pixels = []
        errors = []
        for hdus in map(field, range(FIELDS)):
            rounded, exact = _both(run, hdus, separate=separate, std=True)
            pixels.append(((rounded.data - exact.data) / exact.std)[exact.data > exact.std])
            errors.append([figures(each.data, hdus, scale) for each in (rounded, exact)])
        row = {"bands": "alone" if separate else "together", "pixel": np.concatenate(pixels).std()}
        for name in ("galaxy pixels", "galaxy colour", "star colour"):
            after, before = (np.concatenate([pair[side][name] for pair in errors]).mean() for side in (0, 1))
            row[name] = 100 * (after / before - 1)
        yield row


def int8_catalogue(run, scale):
    """The percentage of rows that are lost, or whose r flux moves by so many errors."""
    other, table = map(aff.measure, _both(run, mock_coadd(1200, seed=SEED, bands="grz")))
    apart = np.hypot(*(table[axis].value[:, None] - other[axis].value for axis in "xy"))
    lost = apart.min(axis=1) > 2 * scale
    change = np.asarray(abs(other["flux_r"][apart.argmin(axis=1)] - table["flux_r"]) / table["flux_err_r"])
    for name, rows in {"unflagged": table["flags"] == 0, "flagged": table["flags"] != 0}.items():
        shares = {"lost": lost, "over 0.1": ~lost & (change > 0.1), "over 1": ~lost & (change > 1)}
        yield {
            "rows": name,
            "count": rows.sum(),
            **{key: 100 * each[rows].mean() for key, each in shares.items()},
        }


if __name__ == "__main__":
    main(__doc__, (int8_image, int8_catalogue, float16), {})
