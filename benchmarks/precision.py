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


def _catalogue_changes(rounded, exact):
    table = aff.measure(exact)
    other = aff.measure(rounded)
    apart = np.hypot(*(table[axis].value[:, None] - other[axis].value for axis in "xy"))
    matched = other[apart.argmin(axis=1)]
    found = apart.min(axis=1) < 1
    change = abs(matched["flux_r"] - table["flux_r"]) / table["flux_err_r"]
    return np.asarray(change)[found & np.isfinite(np.asarray(change))], len(table), np.count_nonzero(~found)


def int8(run, scale):
    """Changes from float32: of pixels and r fluxes over their errors, and of mean errors in percent."""
    for separate in (False, True):
        pixels, fluxes, errors, rows, lost = [], [], [], 0, 0
        for hdus in map(field, range(FIELDS)):
            options = {"psf": hdus["PSF"].data, "separate": separate, "std": True}
            rounded, exact = (run(hdus, precision=each, **options) for each in ("int8", "float32"))
            pixels.append(((rounded.data - exact.data) / exact.std)[exact.data > exact.std].ravel())
            errors.append([figures(each.data, hdus, scale) for each in (rounded, exact)])
            changes, count, missing = _catalogue_changes(rounded, exact)
            fluxes.append(changes)
            rows += count
            lost += missing

        def percent(name, errors=errors):
            after, before = (np.concatenate([pair[side][name] for pair in errors]).mean() for side in (0, 1))
            return 100 * (after / before - 1)

        yield {
            "bands": "alone" if separate else "together",
            "pixel rms": np.concatenate(pixels).std(),
            **{name: percent(name) for name in ("galaxy pixels", "galaxy colour", "star colour")},
            "rows": rows,
            "rows lost": lost,
            "flux median": np.median(np.concatenate(fluxes)),
            "flux 99%": np.quantile(np.concatenate(fluxes), 0.99),
        }


if __name__ == "__main__":
    main(__doc__, (int8, float16), {})
