import threading
from contextlib import ExitStack

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow.arrays.parallel import in_threads, with_threads
from astro_fluxflow.io.fits_files import hdu_planes, open_fits


@pytest.mark.parametrize("codec", ["RICE_1", "HCOMPRESS_1", "PLIO_1", "GZIP_2"])
def test_two_compressed_files_can_be_read_at_once(codec, tmp_path):
    images = np.random.default_rng(0).integers(0, 1000, (2, 600, 600), np.int16)
    both = threading.Barrier(2, timeout=20)

    def read(plane):
        both.wait()
        return plane[:, :]

    with ExitStack() as stack, with_threads(2):
        planes = []
        for index, image in enumerate(images):
            path = tmp_path / f"{index}.fits.fz"
            fits.CompImageHDU(image, compression_type=codec, tile_shape=(200, 600)).writeto(path)
            planes += hdu_planes(stack.enter_context(open_fits(path))[1], lazy=True)
        for _ in range(3):
            np.testing.assert_array_equal(list(in_threads(read, planes)), images)
