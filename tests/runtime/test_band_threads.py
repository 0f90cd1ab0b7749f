import threading

import numpy as np
import pytest

from astro_fluxflow import FluxFlowWarning, superresolve
from astro_fluxflow.arrays import out_of_core
from astro_fluxflow.cautions import caution, collecting_cautions
from astro_fluxflow.runtime.band_threads import map_bands, using_threads

from .. import fields


def test_bands_run_at_once_and_caution_in_order():
    second_is_done = threading.Event()

    def work(band):
        if band == "g":
            assert second_is_done.wait(30)
        caution(band)
        second_is_done.set()
        return band.upper()

    with using_threads(2), collecting_cautions() as collected, pytest.warns(FluxFlowWarning):
        assert map_bands(work, "gr") == ["G", "R"]
    assert collected == ["g", "r"]


def test_threads_and_a_spent_budget_change_no_pixel(monkeypatch):
    cube = np.array([fields.star_field()[0] * factor for factor in (1, 2, 3)])
    source = fields.hdus(cube, fields.viewer_header(cube.shape, "grz"))
    expected = superresolve(source, threads=1)
    monkeypatch.setattr(out_of_core, "_BUDGET_BYTES", cube.nbytes)
    found = superresolve(source, threads=2)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-4, atol=1e-7)
    np.testing.assert_array_equal(found.mask, expected.mask)
