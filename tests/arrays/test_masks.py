import numpy as np
import pytest
from scipy import ndimage

from astro_fluxflow.arrays import masks, parallel

SHAPE = (61, 83)


@pytest.fixture(autouse=True)
def narrow_strips(monkeypatch):
    monkeypatch.setattr(parallel, "_STRIP_PIXELS", 500)


@pytest.mark.parametrize("reach", [0, 1, 2, 5, 8, 100])
def test_growing_is_a_dilation_by_a_square(reach):
    mask = np.random.default_rng(0).random(SHAPE) < 0.002
    mask[0, -1] = True
    np.testing.assert_array_equal(masks.grow(mask, reach), ndimage.maximum_filter(mask, 2 * reach + 1))


@pytest.mark.parametrize("structure", [None, masks.TOUCHING])
@pytest.mark.parametrize("density", [0.01, 0.4])
def test_islands_are_the_labelled_regions_that_hold_a_seed(structure, density):
    rng = np.random.default_rng(0)
    mask = rng.random(SHAPE) < density
    seeds = rng.random(SHAPE) < 0.3
    labels, _ = ndimage.label(mask, structure)
    found = []
    for box, island in masks.islands(mask, seeds, 3, structure):
        (label,) = np.unique(labels[box][island])
        assert box == masks.widened_box(masks.bounds(labels == label), 3)
        np.testing.assert_array_equal(island, labels[box] == label)
        found.append(label)
    assert sorted(found) == np.unique(labels[seeds & mask]).tolist()


@pytest.mark.parametrize(("axes", "size"), [((0, 1), (3, 3)), ((0,), (3, 1)), ((1,), (1, 3))])
def test_opening_is_scipys(axes, size):
    mask = np.random.default_rng(0).random(SHAPE) < 0.7
    np.testing.assert_array_equal(masks.opened(mask, 1, axes), ndimage.grey_opening(mask, size))


def test_boxes_hold_the_margin_of_every_marked_pixel():
    mask = np.zeros((200, 300), bool)
    mask[[0, 63, 64, 199], [7, 150, 170, 299]] = True
    covered = np.zeros_like(mask)
    for box in masks.boxes_around(mask, 11):
        covered[box] = True
    assert covered[masks.grow(mask, 11)].all()
    assert covered.mean() < 0.1
