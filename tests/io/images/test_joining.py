import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import Flag, InputError, OutputError, measure, read_coadd, superresolve

from ... import fields

SHAPE = (64, 80)
IMAGE = np.float32(fields.star(SHAPE, 30, 41, 50) + fields.noise(SHAPE))


def band(name, image=IMAGE, **cards):
    return fields.hdus(image, fields.header(image.shape, FILTER=name, **cards))


@pytest.fixture
def bricks(tmp_path):
    for number, name in enumerate("grz", 1):
        band(name, number * IMAGE).writeto(tmp_path / f"legacysurvey-1501p022-image-{name}.fits")
        weights = np.full(SHAPE, (number * fields.NOISE) ** -2)
        fits.writeto(tmp_path / f"legacysurvey-1501p022-invvar-{name}.fits", weights)
    return sorted(tmp_path.glob("*image*"))


def test_bricks_become_a_cube_each_with_its_own_weights(bricks):
    coadd = read_coadd(bricks)
    assert (coadd.bands, coadd.is_cube) == (("g", "r", "z"), True)
    for path, plane in zip(bricks, coadd.planes, strict=True):
        alone = read_coadd(path).planes[0]
        np.testing.assert_array_equal(plane.data, alone.data)
        np.testing.assert_array_equal(plane.invvar, alone.invvar)
    np.testing.assert_array_equal(read_coadd(bricks, band="r").data, 2 * IMAGE)


def test_a_joined_cube_is_sharpened_measured_and_never_written_over_its_files(bricks, tmp_path):
    result = superresolve(bricks, psf=fields.psf(), output=tmp_path / "out.fits")
    assert (result.header["IMGFILE"], result.header["IM2FILE"]) == (bricks[0].name, bricks[2].name)
    for (row,) in (measure(tmp_path / "out.fits"), measure(bricks, psf=fields.psf())):
        assert [row[f"flux_{name}"].value for name in "grz"] == pytest.approx([50, 100, 150], rel=0.02)
    assert superresolve(bricks, fwhm=1.1, center=(150.1, 2.2), size=8).data.shape[0] == 3
    with pytest.raises(OutputError):
        result.write(bricks[2], overwrite=True)


def test_each_image_has_its_own_zero_point_and_an_empty_one_is_left_out(cautions):
    sources = [band("g", 1000 * IMAGE, BUNIT=None), band("r", 0 * IMAGE), band("z")]
    with pytest.raises(InputError, match="differ in unit"):
        read_coadd(sources)
    coadd = read_coadd(sources, zero_point=[30, None, None])
    assert coadd.bands == ("g", "z")
    assert "image 1 has no data" in "\n".join(cautions)
    np.testing.assert_allclose(coadd.data, [IMAGE, IMAGE], rtol=1e-5)


def test_saturation_in_one_file_leaves_the_others_unsharpened():
    bright = (fields.star(SHAPE, 30, 41, 5000) + fields.noise(SHAPE)).clip(max=10)
    mask = superresolve([band("g"), band("r", bright)], fwhm=1.1).mask
    assert (mask[:, 60, 82] & Flag.UNSHARPENED).all()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (band("g"), "image 1: it repeats band g"),
        (band(None), "FILTER card"),
        (band("r", CRVAL1=151.0), "other sky"),
        (band("r", CRPIX1=40.8), "not on the first image's grid"),
        (band("r", IMAGE[:60]), "not on the first image's grid"),
        (band("r", CD1_1=fields.PIXEL / 3600), "not on the first image's grid"),
    ],
)
def test_what_is_not_one_sky_on_one_grid_is_refused(other, message):
    with pytest.raises(InputError, match=message):
        read_coadd([band("g"), other])


def test_a_list_of_arrays_is_still_one_cube():
    assert read_coadd([IMAGE, IMAGE], wcs=fields.header(SHAPE)).data.shape == (2, *SHAPE)
