import pytest

from astro_fluxflow.training.scene_file import write_scenes


@pytest.fixture(scope="session")
def sky(tmp_path_factory):
    path = tmp_path_factory.mktemp("sky") / "sky.fits"
    write_scenes(path, count=2, seed=0)
    return path
