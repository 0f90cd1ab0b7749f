import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner

from astro_fluxflow.cautions import collecting_cautions
from astro_fluxflow.cli import main

from . import fields

if not find_spec("torch"):
    collect_ignore = [
        path
        for path in Path(__file__).parent.rglob("test_*.py")
        if re.search("^import torch", path.read_text("utf-8"), re.MULTILINE)
    ]


@pytest.fixture(params=[2, 4], ids=["x2", "x4"])
def scale(request):
    return request.param


@pytest.fixture
def field_file(tmp_path):
    path = tmp_path / "field.fits"
    fields.hdus(fields.star_field()[0], invvar=fields.NOISE**-2).writeto(path)
    return path


@pytest.fixture
def cautions():
    """The text of each caution that the test has caused so far."""
    with collecting_cautions() as collected:
        yield collected


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command in the temporary folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        outcome = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
        assert outcome.exit_code == status, outcome.output
        return outcome

    return invoke


@pytest.fixture
def real_sky():
    folder = Path(__file__).parents[2] / "shared" / "sky"
    if not folder.is_dir():
        pytest.skip("the real survey files are not beside the checkout")
    return folder


@pytest.fixture(autouse=True)
def _no_real_server(monkeypatch):
    """Make a download that names no server fail before it connects, and keep the others off any proxy."""
    for name in ("VIEWER", "ARCHIVE"):
        monkeypatch.setattr(f"astro_fluxflow.survey.client.{name}", "")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
