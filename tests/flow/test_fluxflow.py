import numpy as np
import pytest
import torch
from astropy.io import fits
from scipy import ndimage

from astro_fluxflow import InputError, superresolve
from astro_fluxflow.arrays import pyramid
from astro_fluxflow.flow.fluxflow import FluxFlow
from astro_fluxflow.flow.observation import Observation
from astro_fluxflow.optics.operator import FineOperator, Operator, gaussian_transfer

from .. import fields

UNIT = {"observed_range": (0, 1), "sharp_range": (0, 1)}


def test_bicubic_is_that_of_torch(scale):
    image = np.random.default_rng(0).random((1, 12, 14))
    expected = torch.nn.functional.interpolate(torch.tensor(image)[None], scale_factor=scale, mode="bicubic")
    inside = np.s_[..., 2 * scale : -2 * scale, 2 * scale : -2 * scale]
    np.testing.assert_allclose(pyramid.bicubic(image, scale)[inside], expected[0][inside], atol=1e-12)


def test_the_adjoint_is_strict(scale):
    rng, operator = np.random.default_rng(0), FineOperator(gaussian_transfer(2.0, (16 * scale,) * 2), scale)
    image, observed = rng.normal(size=(16 * scale,) * 2), rng.normal(size=(16, 16))
    assert np.vdot(operator.forward(image), observed) == pytest.approx(
        np.vdot(image, operator.adjoint(observed))
    )


@pytest.mark.parametrize("correction", ["wiener", "adjoint", "none"])
@pytest.mark.parametrize("bridge", [False, True])
def test_the_sampler_is_algorithm_1(correction, bridge, scale):
    rng, side = np.random.default_rng(0), 24 * scale
    data, noise = rng.normal(1, 2, (1, 24, 24)), rng.normal(size=(1, side, side))
    tuning = {"correction": correction, "bridge": bridge, "psf_sigma": 1.7, "snr": 30, "eta": 0.6}
    recipe = FluxFlow(observed_range=(-1, 3), sharp_range=(-0.5, 2), **tuning)
    observation = Observation(data, 1.0, np.ones_like(data), 1.0, Operator([], scale))

    def network(features):
        return np.sin(features[:, :1]) + features[:, 1:2] * features[:, 2:]

    result = recipe.sample(
        lambda operation, *planes: operation(*planes, observation=observation), network, 7, lambda: noise
    )

    y = (data[0].clip(-1, 3) + 1) / 4
    guide = pyramid.bicubic(y, scale)
    impulse = np.pad([[1.0]], (0, side - 1))
    blur = np.fft.fft2(ndimage.gaussian_filter(impulse, 1.7, mode="wrap", truncate=8))
    gain = {"wiener": blur.conj() / (abs(blur) ** 2 + 1 / 30), "adjoint": blur.conj(), "none": 0}[correction]
    x = guide + 0.4 * noise[0] if bridge else noise[0]
    for i in range(7):
        x = x + (np.sin(x) + guide * i / 7) / 7
        residual = fields.binned(np.fft.ifft2(blur * np.fft.fft2(x)).real, scale) / scale**2 - y
        lifted = np.kron(residual, np.ones((scale, scale))) / scale**2
        x = x - 0.6 * (1 - i / 7) * np.fft.ifft2(gain * np.fft.fft2(lifted)).real
    np.testing.assert_allclose(result[0], -0.5 + 2.5 * x, atol=1e-5)


def test_the_toy_model_has_the_closed_form_recovery_factors():
    point, frequency = np.pad([[1.0]], (0, 63)), 2 * np.pi * np.fft.fftfreq(64)
    power = np.exp(-4 * (frequency**2 + frequency[:, None] ** 2))
    observed = FineOperator(gaussian_transfer(2.0, point.shape), 1).forward(point)
    widths = {}
    for correction, rate in (("adjoint", power), ("wiener", power / (power + 1 / 50))):
        image = 0 * point
        for _ in range(10):
            image = FluxFlow(**UNIT, correction=correction).correct(image, observed, 0.5)
        np.testing.assert_allclose(np.fft.fft2(image), 1 - (1 - 0.5 * rate) ** 10, atol=1e-4)
        widths[correction] = np.count_nonzero(image > image.max() / 2)
    assert widths["wiener"] < widths["adjoint"]


@pytest.mark.parametrize("model", ["fluxflow", "firm"])
def test_a_packaged_method_sharpens_without_seams_and_says_what_it_is(model):
    image, places = fields.star_field((80, 120), 40, 3)
    whole, tiled = (superresolve(fields.hdus(image), model=model, fwhm=1.1, tile_size=n) for n in (120, 64))
    np.testing.assert_allclose(tiled.data, whole.data, rtol=1e-3, atol=0.1 * fields.NOISE / 4)
    for y, x in places:
        assert fields.aperture(whole.data, y, x, 0.4, 2)[0] > 1.5 * fields.aperture(image, y, x, 0.4)[0]
    header = whole.header
    assert (header["RECIPE"], header["FLUXCONS"], header["STEPS"]) == (
        model,
        False,
        2 if model == "firm" else 10,
    )
    assert "as published" in str(header["COMMENT"])


def test_the_correction_is_settable_and_recorded(run, field_file):
    options = "--model fluxflow --correction adjoint --psf-sigma 3 --snr 20 --eta 0.2 --steps 3"
    assert "clips bright sources" in run("superres", field_file, *options.split()).stderr
    header = fits.getheader("field_x2.fits")
    assert [header[key] for key in ("CORRECT", "MCFSSIG", "MCFSSNR", "MCFSETA")] == ["adjoint", 3, 20, 0.2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correction": "none"}, "only to a FluxFlow model"),
        ({"model": "fluxflow", "eta": -1}, "eta must be"),
        ({"model": "fluxflow", "scale": 4}, "scale 2 only"),
        ({"model": "fluxflow"}, "give zero_point"),
    ],
)
def test_impossible_requests_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        superresolve(fields.hdus(fields.noise((32, 32)), fields.header((32, 32), BUNIT="adu")), **options)
