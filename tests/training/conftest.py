import pytest

from astro_fluxflow.simulation.scenes import simulate_scenes


@pytest.fixture(scope="session")
def sky(tmp_path_factory):
    path = tmp_path_factory.mktemp("sky") / "sky.npz"
    simulate_scenes(path, count=2, psf_count=2, seed=0)
    return path
