"""The simulated sky of each worked example, and the table that the example starts from.

``REDRAW_FIGURES=1 pytest docs/recipes`` also copies the pictures that the pages draw into the manual.
"""

import os
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from astropy.table import Table
from pytest_doctestplus.output_checker import OutputChecker

from tests.survey.server import SurveyServer
from tests.survey.sky import Source, simulated_targets


def _lenses(folder: Path) -> list[Source]:
    targets, sources = simulated_targets(6)
    targets["name", "ra", "dec"][[0, 1, 3, 5]].write(folder / "candidates.csv")
    return sources


def _transient(folder: Path) -> list[Source]:
    host = Source(150.1, 2.2, mag=18.5, colour=0.8, radius=2.0, axis_ratio=0.6, angle=40)
    transient = host.moved(-0.8, 0.9, mag=21.5, colour=0.0, radius=0.0)
    rows = [("transient", transient.ra, transient.dec), ("host", host.ra, host.dec)]
    Table(rows=rows, names=("name", "ra", "dec")).write(
        folder / "event.csv", formats={"ra": ".6f", "dec": ".6f"}
    )
    return [host, transient]


def _cluster(_: Path) -> list[Source]:
    random = np.random.default_rng(1)
    centre = Source(185.0, 12.0, mag=17.5, colour=1.5, radius=2.0, axis_ratio=0.8)
    members = []
    for mag in 23 - 4.5 * random.random(50) ** 1.3:
        member = centre.moved(
            *random.normal(0, 17, 2),
            mag=mag,
            colour=1.4 - 0.04 * (mag - 20) + random.normal(0, 0.04),
            radius=0.7 * 10 ** (0.1 * (20 - mag)),
            axis_ratio=random.uniform(0.5, 1),
            angle=random.uniform(0, 180),
        )
        members.append(member)
    return [centre, *members]


# In magnitudes or arcsec: how far a printed number may be from the page's, on another processor.
_TOLERANCE = 0.03
_SKIES = {"lenses": _lenses, "transient": _transient, "cluster": _cluster}


@pytest.fixture(autouse=True)
def _simulated_survey(request, doctest_namespace, monkeypatch, tmp_path):
    """Give a page the address of a ``server`` on this machine, and no other to download from."""
    page = request.node.path
    matplotlib.use("agg")
    monkeypatch.setattr(OutputChecker, "atol", _TOLERANCE)
    for name in ("VIEWER", "ARCHIVE"):
        monkeypatch.setattr(f"astro_fluxflow.survey.client.{name}", "")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with SurveyServer(_SKIES[page.stem](tmp_path)) as server:
        monkeypatch.setitem(doctest_namespace, "server", server.url)
        yield
    if os.environ.get("REDRAW_FIGURES"):
        shutil.copy(tmp_path / f"{page.stem}.png", page.parents[1] / "figures")
