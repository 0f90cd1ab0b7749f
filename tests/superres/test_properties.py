"""Invariants over many shapes, masks, tilings and coordinate systems."""

from functools import partial

import numpy as np
from astropy.wcs import WCS
from hypothesis import example, given, settings
from hypothesis import strategies as st

from astro_fluxflow import Flag, InputError, measure, read_coadd, superresolve

from .. import fields

# Training turns subnormal numbers off for the whole process.
floats = partial(st.floats, allow_subnormal=False)


def quick(count):
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


@st.composite
def headers(draw):
    pixel, angle = draw(floats(0.08, 0.27)) / 3600, draw(floats(0, 2 * np.pi))
    steps = np.array([draw(st.sampled_from([-pixel, pixel])), pixel * draw(floats(0.9, 1))])
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    kind, projection = draw(st.sampled_from(["CD", "PC"])), draw(st.sampled_from(["TAN", "SIN", "TAN-SIP"]))
    axes = draw(st.sampled_from([("RA--", "DEC-"), ("GLON", "GLAT")]))
    values = draw(floats(0, 360)), draw(floats(-89.9, 89.9))
    cards = {"CD1_1": None, "CD2_2": None}
    for number, index in enumerate(draw(st.permutations([0, 1])), 1):
        cards |= {f"CTYPE{number}": f"{axes[index]}-{projection}", f"CRVAL{number}": values[index]}
        cards[f"CRPIX{number}"] = draw(floats(-2000, 2000))
    for (row, column), value in np.ndenumerate(turn * steps if kind == "CD" else turn):
        cards[f"{kind}{row + 1}_{column + 1}"] = value
    if kind == "PC":
        cards |= {"CDELT1": steps[0], "CDELT2": steps[1]}
    if projection.endswith("SIP"):
        cards |= {"A_ORDER": 2, "B_ORDER": 2, "A_1_1": draw(floats(-1e-6, 1e-6)), "B_2_0": 1e-6}
    return fields.header((1, 1), **cards)


@st.composite
def holed_images(draw, least):
    shape = draw(st.tuples(*[st.integers(least, 70)] * 2))
    places = st.tuples(*(st.integers(0, length - 1) for length in shape))
    image = fields.noise(shape) + fields.star(shape, *draw(places), draw(st.sampled_from([0, 5, 500])))
    for (y, x), (height, width) in draw(st.lists(st.tuples(places, places), max_size=3)):
        image[y : y + height + 1, x : x + width + 1] = np.nan
    image[np.random.default_rng(0).random(shape) < draw(st.sampled_from([0, 0, 0.02, 0.5]))] = np.nan
    return image


@quick(40)
@given(headers(), st.sampled_from([2, 4]))
def test_any_wcs_keeps_its_corners(cards, scale):
    image = fields.noise((45, 52))
    result = superresolve(fields.hdus(image, cards, 4e4), scale=scale, fwhm=1.1)
    before, after = (
        wcs.pixel_to_world(*np.meshgrid([-0.5, shape[1] - 0.5], [-0.5, shape[0] - 0.5]))
        for wcs, shape in ((WCS(cards), image.shape), (WCS(result.header), result.data.shape))
    )
    assert before.separation(after).mas.max() < 0.01


@quick(60)
@given(holed_images(1), st.sampled_from([None, fields.NOISE**-2]), st.sampled_from([0.262, 0.2]))
@example(fields.noise((1, 300)), 4e4, 0.262)
@example(fields.noise((300, 2)), 4e4, 0.262)
@example(fields.noise((3, 3)), None, 0.262)
def test_any_shape_and_mask_gives_an_image_and_a_catalogue_or_a_message(image, invvar, pixel):
    try:
        coadd = read_coadd(fields.hdus(image, fields.header(image.shape, pixel), invvar))
        result = superresolve(coadd, fwhm=1.1)
    except InputError as error:
        result = str(error)
    if isinstance(result, str):
        assert "no usable data" in result or (invvar is None and "give invvar" in result)
        assert np.isnan(image).any() or min(image.shape) < 25
        return
    known, empty = coadd.planes[0].known, result.mask & Flag.NO_DATA != 0
    assert np.isfinite(result.data).all()
    assert not result.data[empty].any()
    assert not empty[::2, ::2][known].any()
    assert result.mask[::2, ::2][~known].all()
    for table in (measure(result), measure(coadd, fwhm=1.1)):
        assert (table["flux_err"].value > 0).all()


@quick(10)
@given(holed_images(30), st.integers(16, 50), st.sampled_from([2, 4]))
def test_any_tile_size_gives_the_same_image(image, tile_size, scale):
    image[:10, :10] = fields.noise((10, 10))
    source = fields.hdus(image, invvar=fields.NOISE**-2)
    whole, tiled = (superresolve(source, scale=scale, fwhm=1.1, tile_size=n).data for n in (80, tile_size))
    np.testing.assert_allclose(tiled, whole, rtol=1e-3, atol=0.1 * fields.NOISE / scale**2)
