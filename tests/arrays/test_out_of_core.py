import pickle

import numpy as np
import pytest

from astro_fluxflow.arrays import out_of_core
from astro_fluxflow.arrays.out_of_core import DiskImage, TiledDiskImage


@pytest.mark.parametrize("kind", [DiskImage, TiledDiskImage])
@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_an_image_on_disk_acts_as_an_array(kind, dtype):
    rng, shape = np.random.default_rng(0), (40, 700)
    on_disk, expected = kind(shape, dtype), np.zeros(shape, dtype)

    def window():
        return tuple(slice(*sorted(rng.integers(0, length + 1, 2).tolist())) for length in shape)

    for _ in range(200):
        written, read = window(), window()
        on_disk[written] = expected[written] = rng.integers(1, 255, expected[written].shape)
        np.testing.assert_array_equal(on_disk[read], expected[read])
    np.testing.assert_array_equal(on_disk[:], expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(on_disk))[:], expected)


def test_images_go_to_disk_while_the_budget_is_spent(monkeypatch):
    monkeypatch.setattr(out_of_core, "_BUDGET_BYTES", 5000)
    values = np.arange(900, dtype=np.float32).reshape(3, 300)
    with out_of_core.memory_budget():
        first = out_of_core.allocate_image(values.shape)
        second = out_of_core.kept(values)
        assert isinstance(first, np.ndarray)
        assert not isinstance(second, np.ndarray)
        np.testing.assert_array_equal(second[:], values)
        del first
        assert out_of_core.kept(values) is values


def test_a_recycled_file_shows_nothing_of_its_last_image(monkeypatch):
    opened = []
    monkeypatch.setattr(out_of_core, "DiskImage", lambda *given: opened.append(given) or DiskImage(*given))
    with out_of_core.recycling_scratch():
        TiledDiskImage((20, 30), "f4", 8)[:, :] = np.ones((20, 30))
        image, other = (TiledDiskImage((20, 30), "f4", 8) for _ in range(2))
    expected = np.zeros((20, 30))
    for window in np.s_[3:6, 5:20], np.s_[10:12, 0:8]:
        expected[window] = 2
        image[window] = expected[window]
    np.testing.assert_array_equal(image[:, :], expected)
    assert not other[:, :].any()
    assert len(opened) == 2


def test_an_image_that_outlives_the_recycling_keeps_no_other_file():
    with out_of_core.recycling_scratch():
        survivor = TiledDiskImage((20, 30), "f4")
        other = TiledDiskImage((20, 30), "f4")
    file = other._columns._file
    del other
    assert file.closed
    assert not survivor[:, :].any()
