import numpy as np
import pytest

from astro_fluxflow import InputError, compare, evaluate, superresolve
from astro_fluxflow.evaluation.alignment import align
from astro_fluxflow.evaluation.images import read_sky_image
from astro_fluxflow.evaluation.metrics import matched

from .. import fields

# East and north in arcsec, flux, and the two sigmas in arcsec along those axes.
SOURCES = [(-4, -3, 20, 0.4, 0.2), (3.5, 1, 6, 0.2, 0.3), (-1, 4.5, 3, 0.25, 0.25), (2, -4, 0.3, 0.15, 0.15)]


def draw(pixel, *, degrees=0.0, east=0.0, factor=1.0, noise=0.0, sources=SOURCES, **cards):
    size, turn = round(16 / pixel), np.exp(1j * np.radians(degrees))
    steps = (np.arange(size) - (size - 1) / 2) * pixel
    sky = (-steps + 1j * steps[:, None]) * turn - east
    image = sum(
        flux
        * pixel**2
        / (2 * np.pi * a * b)
        * np.exp(-(((sky.real - x) / a) ** 2 + ((sky.imag - y) / b) ** 2) / 2)
        for x, y, flux, a, b in sources
    )
    image += np.random.default_rng(size).normal(0, noise * pixel, image.shape)
    cos, sin = turn.real * pixel / 3600, turn.imag * pixel / 3600
    matrix = {"CD1_1": -cos, "CD1_2": -sin, "CD2_1": -sin, "CD2_2": cos}
    return fields.hdus(factor * image, fields.header(image.shape, **matrix, **cards))


HST = {"BUNIT": "ELECTRONS/S", "PHOTFLAM": 7.092e-20, "PHOTPLAM": 8045.5}


@pytest.mark.parametrize("pixel", [0.03, 0.0655, 0.1, 0.16])
def test_reprojection_conserves_flux_and_finds_the_offset(pixel):
    image, reference = (
        read_sky_image(each, band=None, zero_point=None, role="")
        for each in (draw(0.131), draw(pixel, degrees=25, east=0.2, factor=1 / 0.0422, noise=1e-3, **HST))
    )
    pair = align(image, reference, fit_offset=True)
    assert np.nansum(pair.reference) == pytest.approx(29.3, rel=0.004)
    np.testing.assert_allclose(pair.offset * 0.131, [0, -0.2], atol=0.01)


def test_residuals_are_those_of_the_paper():
    changed = [(-4, -3, 22, 0.4, 0.2), (3.5, 1, 6, 0.3, 0.3), *SOURCES[2:]]
    table = compare(draw(0.131, sources=changed), draw(0.03, east=0.1, factor=1 / 0.0422, noise=2e-3, **HST))
    table.sort("mag_ref")
    np.testing.assert_allclose(table["flux_ref"].value, [20, 6, 3], rtol=0.01)
    np.testing.assert_allclose(table["delta_mag"].value, [-2.5 * np.log10(1.1), 0, 0], atol=0.02)
    assert table["delta_mass"][0].value == pytest.approx(6, abs=0.2)
    np.testing.assert_allclose(table["e1_ref"], [0.6, -5 / 13, 0], atol=0.03)
    np.testing.assert_allclose(table["delta_shear"], [0, 5 / 13, 0], atol=0.09)
    assert [table.meta["OFFEAST"], table.meta["OFFNORTH"]] == pytest.approx([0.1, 0], abs=0.01)
    assert table.meta["DMAGMEAN"] == pytest.approx(np.abs(table["delta_mag"].value).mean())


@pytest.mark.parametrize(
    ("cards", "message"),
    [({"BUNIT": "adu"}, "give reference_zero_point"), ({"CRVAL2": 2.3}, "do not overlap")],
)
def test_an_unusable_reference_is_refused(cards, message):
    with pytest.raises(InputError, match=message):
        compare(draw(0.131), draw(0.06, noise=1e-3, **cards))


def test_metrics_count_what_is_missing_and_what_is_invented():
    truth = draw(0.131, noise=2e-3)
    same = evaluate(truth[0].data, truth[0].data)
    assert [same[name] for name in ("psnr", "ssim", "flux_l1", "f1")] == pytest.approx([np.inf, 1, 0, 1])
    image = draw(0.131, sources=[*SOURCES[:3], (6, 6, 1, 0.2, 0.2), (-6, 6, 1, 0.2, 0.2)])
    figures = evaluate(image, truth)
    assert [figures[name] for name in ("precision", "recall", "f1")] == pytest.approx([3 / 5, 3 / 4, 2 / 3])
    low, high = np.percentile(truth[0].data, [0.01, 99.99])
    error = (image[0].data.clip(low, high) - truth[0].data.clip(low, high)) / (high - low)
    assert figures["psnr"] == pytest.approx(-10 * np.log10(np.mean(error**2)), abs=0.01)
    assert figures["flux_l1"] == pytest.approx(0.3, abs=0.03)


def test_large_galaxies_and_fragments_score_one_against_themselves():
    rng = np.random.default_rng(0)
    faint = [(*rng.uniform(-7, 7, 2), flux, 0.1, 0.1) for flux in np.geomspace(0.002, 0.03, 30)]
    image = draw(0.0655, noise=0.01, sources=[(0, 0, 300, 1.5, 0.8), (-5, 5, 30, 0.6, 0.9), *faint])
    figures = evaluate(image, image)
    assert figures["true_sources"] > 5
    assert [figures[name] for name in ("precision", "recall", "f1")] == [1, 1, 1]


def test_an_invented_source_counts_however_small():
    truth = draw(0.131, noise=2e-3)[0].data
    image = truth.copy()
    image[10, 10] += 40 * 2e-3 * 0.131
    assert evaluate(image, truth)["precision"] == pytest.approx(4 / 5)


def test_matching_is_one_to_one_and_nearest_first():
    assert list(matched(np.array([[0, 0], [0, 9]]), np.array([[0, 8], [0, 18.5]]), 10)) == [False, True]


def test_a_real_pair_agrees(real_sky):
    pairs = real_sky / "pairs"
    table = compare(
        superresolve(pairs / "08_hsc_i.fits", psf=pairs / "08_hsc_i_psf.fits"), pairs / "08_hst.fits"
    )
    assert len(table) == 4
    assert table.meta["DMAGMED"] < 0.08
