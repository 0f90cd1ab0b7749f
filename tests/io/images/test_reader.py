import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData, Cutout2D, StdDevUncertainty
from astropy.wcs import WCS

from astro_fluxflow import InputError, read_coadd

from ... import fields

SHAPE = (64, 80)
IMAGE = np.float32(fields.star(SHAPE, 30, 41, 50) + fields.noise(SHAPE))


def test_a_brick_finds_its_invvar_and_maskbits(tmp_path):
    invvar, bits = np.full(SHAPE, 4e4, np.float32), np.zeros(SHAPE, np.int32)
    invvar[3, 3] = 0
    bits[5, 5], bits[7, 7], bits[9, 9], bits[11, 11] = 1 << 6, 1 << 3, 1 << 5, 1 << 12 | 1
    cards = fields.header(SHAPE, FILTERX="r", BANDS="g,r,z", BAND0="g")
    for name, values in (("image-r", IMAGE), ("invvar-r", invvar), ("maskbits", bits)):
        hdu = fits.CompImageHDU(values, cards, compression_type="GZIP_2", quantize_level=0)
        hdu.writeto(tmp_path / f"legacysurvey-1501p022-{name}.fits.fz")
    coadd = read_coadd(tmp_path / "legacysurvey-1501p022-image-r.fits.fz")
    assert (coadd.bands, coadd.unit, set(coadd.files)) == (
        ("r",),
        "nanomaggy",
        {"image", "invvar", "maskbits"},
    )
    np.testing.assert_array_equal(coadd.data, IMAGE)
    assert np.argwhere(~coadd.planes[0].known).tolist() == [[3, 3], [5, 5]]
    assert np.argwhere(coadd.planes[0].saturated).tolist() == [[7, 7]]


@pytest.mark.parametrize("pixel", [0.262, 0.2, 0.131, 0.06])
def test_viewer_flux_does_not_depend_on_the_pixel_scale(pixel):
    size = round(20 / pixel)
    # The viewer keeps values per native pixel.
    image = fields.star((size, size), size / 2, size / 3, 50, pixel=pixel) * (fields.PIXEL / pixel) ** 2
    image += fields.noise(image.shape) / 10
    cards = fields.viewer_header(image.shape, "i", pixel)
    coadd = read_coadd(fields.hdus(image, cards))
    assert coadd.unit == "nanomaggy"
    assert coadd.data.sum() == pytest.approx(50, rel=0.005)
    x, y = coadd.wcs.world_to_pixel(WCS(cards).pixel_to_world(size / 3, size / 2))
    np.testing.assert_allclose(fields.aperture(coadd.data, y, x, 3)[1], [y, x], atol=0.02)


def test_a_cube_keeps_the_bands_that_have_data(cautions):
    cube = np.stack([IMAGE, 0 * IMAGE, 2 * IMAGE])
    source = fields.hdus(cube, fields.viewer_header(SHAPE, "grz"), 4e4 * (cube != 0))
    assert read_coadd(source).bands == ("g", "z")
    assert "band r has no data" in "\n".join(cautions)
    np.testing.assert_allclose(read_coadd(source, band="Z").data, 2 * IMAGE, rtol=1e-6)
    with pytest.raises(InputError, match="choose one of g, r, z"):
        read_coadd(source, band="i")


@pytest.mark.parametrize(
    ("cards", "zero_point", "unit", "factor"),
    [({"MAGZERO": 30.0}, None, "nanomaggy", 1e-3), ({}, 25, "nanomaggy", 0.1), ({}, None, "ADU", 1)],
)
def test_units_are_converted_only_where_they_are_known(cards, zero_point, unit, factor):
    coadd = read_coadd(fields.hdus(IMAGE, fields.header(SHAPE, BUNIT="ADU", **cards)), zero_point=zero_point)
    assert coadd.unit == unit
    np.testing.assert_allclose(coadd.data, factor * IMAGE, rtol=1e-6)


def test_objects_in_memory_are_read_like_files():
    wcs, mask = WCS(fields.header(SHAPE)), np.eye(*SHAPE, dtype=bool)
    ccd = CCDData(IMAGE, unit="nanomaggy", wcs=wcs, mask=mask, uncertainty=StdDevUncertainty(0 * IMAGE + 0.5))
    coadd = read_coadd(ccd)
    assert coadd.unit == "nanomaggy"
    np.testing.assert_array_equal(coadd.planes[0].known, ~mask)
    np.testing.assert_allclose(coadd.planes[0].invvar, 4)
    np.testing.assert_array_equal(read_coadd(IMAGE, wcs=wcs).data, IMAGE)
    cutout = read_coadd(Cutout2D(IMAGE, (41, 30), 31, wcs=wcs))
    assert cutout.wcs.pixel_to_world(15, 15).separation(wcs.pixel_to_world(41, 30)).mas < 1e-3


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (fields.hdus(IMAGE, fields.header(SHAPE, 1.0)), {}, "too coarse.*pixscale=0.262"),
        (fields.hdus(IMAGE, fields.header(SHAPE, IMTYPE="invvar")), {}, "a weight map"),
        (fields.hdus(0 * IMAGE), {}, "no usable data"),
        (fields.hdus(IMAGE), {"invvar": np.ones((3, 3))}, "weight map has shape"),
        (fits.HDUList([fits.PrimaryHDU(), fits.BinTableHDU()]), {}, "a table"),
        (IMAGE, {}, "no celestial WCS.*with wcs"),
        (IMAGE[0], {}, "not an image"),
    ],
)
def test_unusable_input_names_its_cause(source, options, message):
    with pytest.raises(InputError, match=message):
        read_coadd(source, **options)
