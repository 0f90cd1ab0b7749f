"""Saturation and weights as the survey's viewer serves them."""

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import Flag, InputError, SourceFlag, measure, read_coadd, superresolve

from ... import fields

SHAPE = (96, 112)
WEIGHT = fields.NOISE**-2


def cutout(image, weights=None, bands="r", shift=0.4):
    def served(planes):
        cube = np.reshape(planes, (-1, *SHAPE))
        return np.squeeze([fields.resampled(plane, shift) for plane in cube])

    return fields.hdus(
        served(image), fields.viewer_header(SHAPE, bands), None if weights is None else served(weights)
    )


def saturated_star(flux, trail=0):
    """Draw a star whose pixels over 30 nanomaggies, and those of its trail, hold 10."""
    image = fields.star(SHAPE, 48, 56, flux) + fields.noise(SHAPE)
    full = image > 30
    full[47 : 47 + trail, 10:100] = True
    return np.where(full, 10, image), full


@pytest.mark.parametrize("shift", [0, 0.25, 0.5])
@pytest.mark.parametrize("factor", [1, 1e4])
@pytest.mark.parametrize(("flux", "trail"), [(1500, 0), (3e4, 0), (5000, 1), (5000, 4), (0, 3)])
def test_filled_cores_and_trails_are_found_in_any_unit(flux, trail, factor, shift):
    image, full = saturated_star(flux, trail)
    band = read_coadd(cutout(factor * image, shift=shift)).planes[0]
    assert band.saturated[full].all()
    assert not band.known[full].any()
    assert band.known.mean() > 0.88


@pytest.mark.parametrize("fwhm", [0.65, 0.8, 1.0, 1.6])
def test_bright_stars_pairs_and_nuclei_are_not_saturated(fwhm):
    places = ((20, 20.3), (20, 80), (22, 82.5), (70, 56))
    image = sum(fields.star(SHAPE, *place, 150, fwhm) for place in places) + fields.noise(SHAPE)
    image += fields.galaxy(SHAPE, 70, 56, 2000, 2, fwhm=fwhm)
    assert read_coadd(cutout(image, 1 / (1 / WEIGHT + image.clip(0) / 1000))).planes[0].known.all()


@pytest.mark.parametrize("weighted", [False, True])
def test_a_star_with_a_trail_is_one_flagged_source_without_a_moat(weighted):
    image, full = saturated_star(5000, 3)
    result = superresolve(cutout(image, WEIGHT * ~full if weighted else None), psf=fields.psf())
    (row,) = measure(result)
    assert row["flags"] & SourceFlag.SATURATED
    radius = np.hypot(*(np.indices(SHAPE) - np.reshape([48, 56], (2, 1, 1))))
    assert np.median(fields.binned(result.data, 2)[(radius > 12) & (radius < 18)]) > 0


def test_a_star_saturated_in_one_band_keeps_its_colour():
    red = saturated_star(3000)[0]
    cube = np.array([red, fields.star(SHAPE, 48, 56, 300, 1.4) + fields.noise(SHAPE, 1)])
    result = superresolve(cutout(cube, bands="rg"), fwhm={"r": 1.1, "g": 1.4})
    np.testing.assert_array_equal(*(result.mask & Flag.UNSHARPENED))
    assert not (result.mask[1] & Flag.SATURATED).any()
    bright = result.coadd.data[1] > 0.5
    np.testing.assert_allclose(
        fields.binned(result.data[1], 2)[bright], result.coadd.data[1][bright], rtol=0.15
    )


@pytest.mark.parametrize(
    ("side", "value", "shift"), [(1, 2, 0.5), (2, 0.5, 0.4), (2, -0.5, 0.2), (4, 5, 0.5)]
)
def test_holes_that_gained_weight_leak_no_source(side, value, shift):
    image = fields.noise(SHAPE)
    weights = np.full(SHAPE, WEIGHT)
    for y, x in fields.grid(SHAPE, 30).astype(int):
        image[y : y + side, x : x + side] = value
        weights[y : y + side, x : x + side] = 0
    band = read_coadd(cutout(image, weights, shift=shift)).planes[0]
    assert abs(band.data[band.known]).max() < 5 * fields.NOISE
    assert band.known.mean() > 0.88


def test_a_hole_whose_value_is_sound_is_not_widened():
    weights = np.full(SHAPE, WEIGHT)
    weights[:, 50] = 0
    assert (~read_coadd(cutout(fields.noise(SHAPE), weights, shift=0.1)).planes[0].known).sum(1).max() <= 1


def test_rounding_errors_around_zero_are_no_weight():
    empty = np.broadcast_to(np.arange(SHAPE[1]) < 70, SHAPE)
    weights = WEIGHT * ~empty + np.random.default_rng(3).uniform(-20, 20, SHAPE)
    known = read_coadd(fields.hdus(fields.noise(SHAPE), invvar=weights)).planes[0].known
    np.testing.assert_array_equal(known, ~empty)


@pytest.mark.parametrize("bands", ["r", "gr"])
def test_a_coadd_is_changed_only_through_a_copy(bands):
    coadd = read_coadd(cutout([fields.noise(SHAPE)] * len(bands), bands=bands))
    before = coadd.data.copy()
    with pytest.raises(ValueError, match="read-only"):
        coadd.data[..., 5, 5] = 1
    values = coadd.data + 1
    values[..., 5, 5] = np.nan
    changed = coadd.with_data(values)
    np.testing.assert_array_equal(changed.data, np.nan_to_num(values))
    assert np.argwhere(~changed.planes[-1].known).tolist() == [[5, 5]]
    values[:] = 0
    np.testing.assert_array_equal(coadd.data, before)
    assert changed.data.any()
    with pytest.raises(InputError, match="shape"):
        coadd.with_data(values.T)


def test_a_rubin_mask_is_read_by_the_names_of_its_planes(tmp_path):
    image, full = saturated_star(3000)
    # The pipeline interpolates over faults, so their pixels and their variance look sound.
    image[full] = fields.star(SHAPE, 48, 56, 1200, fwhm=1.6)[full]
    mask = np.where(full, 2, 32).astype(np.int32)
    mask[10] = 1
    mask[:, :5] = 256
    mask[80, 80] = 8
    planes = {"MP_BAD": 0, "MP_SAT": 1, "MP_CR": 3, "HIERARCH MP_NO_DATA": 8}
    hdus = fields.hdus(image, fields.header(SHAPE), invvar=WEIGHT)
    hdus.append(fits.ImageHDU(mask, fits.Header(planes), name="MASK"))
    hdus.writeto(tmp_path / "calexp.fits")
    band = read_coadd(tmp_path / "calexp.fits").planes[0]
    assert np.array_equal(band.known, np.isin(mask, (8, 32)))
    assert np.array_equal(band.saturated, full)
