import pytest

from astro_fluxflow.survey import client

from .server import SurveyServer


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serve an empty sky, to a client that works in the temporary folder and hardly pauses."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.001)
    with SurveyServer(crowded=False) as running:
        yield running


@pytest.fixture
def download(run, server):
    """Run the command against the loopback server."""
    return lambda *arguments, status=0: run("download", "--server", server.url, *arguments, status=status)
