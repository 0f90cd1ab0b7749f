import galsim
import numpy as np
import pytest

from astro_fluxflow import measure, superresolve

from .. import fields

SHAPE = (96, 96)
STEP = fields.PIXEL / 3600
# The long axis points 30 degrees from west towards north.
IMAGE = fields.galaxy(SHAPE, 48.2, 47.6, 300, 1.0, 0.4, 30) + fields.noise(SHAPE)


def test_moments_agree_with_hsm(scale):
    result = superresolve(fields.hdus(IMAGE), scale=scale, psf=fields.psf())
    for (row,), pixels, zoom in (
        (measure(result), result.data, scale),
        (measure(fields.hdus(IMAGE), fwhm=1.1), IMAGE, 1),
    ):
        hsm = galsim.Image(np.float64(pixels)).FindAdaptiveMom()
        assert [row["e1"], row["e2"]] == pytest.approx([hsm.observed_e1, hsm.observed_e2], abs=0.01)
        assert row["size"].value == pytest.approx(hsm.moments_sigma * fields.PIXEL / zoom, rel=0.02)


@pytest.mark.parametrize(
    ("image", "cards"),
    [
        (IMAGE, {}),
        (IMAGE[:, ::-1], {"CD1_1": STEP}),
        (IMAGE.T, {"CD1_1": 0.0, "CD1_2": -STEP, "CD2_1": STEP, "CD2_2": 0.0}),
        (
            fields.galaxy(SHAPE, 48, 48, 300, 1.0, 0.4, 30 - 53.13) + fields.noise(SHAPE),
            {"CD1_1": -0.6 * STEP, "CD1_2": 0.8 * STEP, "CD2_1": 0.8 * STEP, "CD2_2": 0.6 * STEP},
        ),
    ],
    ids=["north up", "mirrored", "transposed", "rotated"],
)
def test_shapes_are_on_the_sky_however_the_image_lies(image, cards):
    (row,) = measure(superresolve(fields.hdus(image, fields.header(SHAPE, **cards)), psf=fields.psf()))
    distortion = (1 - 0.4**2) / (1 + 0.4**2) * np.exp(2j * np.radians(30))
    assert row["e1"] + 1j * row["e2"] == pytest.approx(distortion, abs=0.07)
