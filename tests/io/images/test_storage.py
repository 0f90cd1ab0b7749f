"""The same sky gives the same result however it is stored."""

import gzip

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData, InverseVariance, StdDevUncertainty, VarianceUncertainty
from astropy.wcs import WCS

from astro_fluxflow import InputError, measure, read_coadd, superresolve

from ... import fields

SHAPE = (64, 80)
IMAGE = np.float32(fields.star(SHAPE, 30, 41, 50) + fields.noise(SHAPE))
HOLE = np.broadcast_to(np.arange(80) < 12, SHAPE)
INVVAR = np.float32(np.where(HOLE, 0, np.linspace(3e4, 5e4, 80)))
CARDS = fields.header(SHAPE, FILTERX="r")
TABLE = fits.BinTableHDU.from_columns([fits.Column("a", "E", array=[1.0])])


def saved(tmp_path, *hdus, name="field.fits"):
    hdus = hdus if isinstance(hdus[0], fits.PrimaryHDU) else (fits.PrimaryHDU(), *hdus)
    fits.HDUList(list(hdus)).writeto(path := tmp_path / name)
    return path


def assert_same_sky(coadd, atol=0.0):
    assert (coadd.bands, coadd.unit) == (("r",), "nanomaggy")
    np.testing.assert_array_equal(coadd.planes[0].known, ~HOLE)
    np.testing.assert_allclose(coadd.data[~HOLE], IMAGE[~HOLE], rtol=1e-6, atol=atol)
    assert coadd.wcs.pixel_to_world(3, 70).separation(WCS(CARDS).pixel_to_world(3, 70)).mas < 1e-3


def integers(kind, step):
    raw = np.where(HOLE, np.iinfo(kind).min, np.rint((IMAGE - 0.5) / step)).astype(kind)
    hdu = fits.PrimaryHDU(raw, CARDS, do_not_scale_image_data=True)
    hdu.header.update(BSCALE=step, BZERO=0.5, BLANK=np.iinfo(kind).min)
    return hdu


HOLED = np.where(HOLE, np.float32(np.nan), IMAGE)
SHOUTED = fields.header(SHAPE, FILTERX="R", BUNIT="NanoMaggies", CTYPE1="ra---tan", CTYPE2="dec--tan")
SHOUTED.update(CUNIT1="DEG", CUNIT2="Degree", RADESYS="icrs", IMTYPE="IMAGE")
FORMS = {
    "a b/galáxia ñ.FITS": lambda: [fits.PrimaryHDU(HOLED, CARDS)],
    "a.fits.gz": lambda: [fits.PrimaryHDU(HOLED, CARDS)],
    "a.fits.bz2": lambda: [fits.PrimaryHDU(HOLED, CARDS)],
    "a.fits.fz": lambda: [fits.CompImageHDU(HOLED, CARDS, quantize_level=-5e-5)],
    "double.fits": lambda: [fits.PrimaryHDU(np.float64(HOLED), CARDS)],
    "short.fits": lambda: [integers(np.int16, 1e-4)],
    "long.fits": lambda: [integers(np.int32, 1e-6)],
    "axes.fits": lambda: [fits.PrimaryHDU(HOLED[None, None], CARDS)],
    "third.fits": lambda: [fits.PrimaryHDU(np.ones((8, 8))), TABLE, fits.ImageHDU(HOLED, CARDS)],
    "inherited.fits": lambda: [fits.PrimaryHDU(header=CARDS), fits.ImageHDU(HOLED)],
    "named.fits": lambda: [fits.ImageHDU(0 * IMAGE + 1, CARDS, "CTX"), fits.ImageHDU(HOLED, CARDS, "sci")],
    "case.fits": lambda: [fits.PrimaryHDU(HOLED, SHOUTED)],
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_file_gives_the_same_sky(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    assert_same_sky(read_coadd(saved(tmp_path, *FORMS[name](), name=name), band="R"), atol=1e-4)


@pytest.mark.parametrize("invvar", [None, fields.NOISE**-2])
@pytest.mark.parametrize("marker", [0, np.nan, np.inf, -np.inf, -9999, -1e30, 3.4e38, -0.0123])
def test_each_marker_of_missing_data_is_understood(marker, invvar):
    assert_same_sky(read_coadd(fields.hdus(np.where(HOLE, marker, IMAGE), CARDS, invvar)))


def test_a_lone_marker_is_missing_but_coarse_integers_are_not():
    image = IMAGE.copy()
    image[5, 6] = -999
    assert np.argwhere(~read_coadd(fields.hdus(image)).planes[0].known).tolist() == [[5, 6]]
    counts = np.rint(IMAGE / fields.NOISE / 2) + 100
    assert read_coadd(fields.hdus(counts, fields.header(SHAPE, BUNIT="adu"))).planes[0].known.all()


def uncertainty(power):
    with np.errstate(divide="ignore"):
        return INVVAR ** (1 / power)


@pytest.mark.parametrize("apart", [False, True], ids=["extension", "file"])
@pytest.mark.parametrize(
    ("cards", "values"),
    [
        ({"IMAGETYP": "invvar"}, uncertainty(1)),
        ({"EXTNAME": "Wht"}, uncertainty(1)),
        ({"BUNIT": "1/nanomaggy^2"}, uncertainty(1)),
        ({"EXTTYPE": "VARIANCE"}, uncertainty(-1)),
        ({"EXTNAME": "VAR", "IMTYPE": "invvar"}, np.nan_to_num(uncertainty(-1), posinf=0)),
        ({"BUNIT": "nanomaggy**2"}, uncertainty(-1)),
        ({"EXTNAME": "rms"}, np.nan_to_num(uncertainty(-2), posinf=1e10)),
        ({"EXTNAME": "SIGMA"}, np.nan_to_num(uncertainty(-2), posinf=-1)),
    ],
)
def test_each_kind_of_weight_map_gives_the_same_weights(cards, values, apart, tmp_path):
    image, weights = fits.PrimaryHDU(IMAGE, CARDS), fits.ImageHDU(values, fits.Header(cards))
    if apart:
        coadd = read_coadd(saved(tmp_path, image), invvar=saved(tmp_path, weights, name="map.fits"))
    else:
        coadd = read_coadd(saved(tmp_path, image, weights))
    assert_same_sky(coadd)
    np.testing.assert_allclose(coadd.planes[0].invvar, INVVAR, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "power"), [(InverseVariance, 1), (VarianceUncertainty, -1), (StdDevUncertainty, -2)]
)
def test_a_ccddata_is_read_alike_in_memory_and_saved(kind, power, tmp_path):
    values = np.where(HOLE, 1, uncertainty(power))
    ccd = CCDData(IMAGE, kind(values), HOLE, wcs=WCS(CARDS), unit="nanomaggy", meta={"FILTER": "r"})
    ccd.write(tmp_path / "ccd.fits")
    for coadd in map(read_coadd, (ccd, tmp_path / "ccd.fits")):
        assert_same_sky(coadd)
        np.testing.assert_allclose(coadd.planes[0].invvar[~HOLE], INVVAR[~HOLE], rtol=1e-5)


@pytest.mark.parametrize(("kind", "power"), [("variance", -1), ("rms", -2)])
def test_an_unlabelled_map_of_another_kind_names_the_option(kind, power):
    source = fields.hdus(IMAGE, CARDS)
    with pytest.raises(InputError, match=f"give weight_kind='{kind}'"):
        read_coadd(source, invvar=uncertainty(power))
    coadd = read_coadd(source, invvar=uncertainty(power), weight_kind=kind)
    np.testing.assert_allclose(coadd.planes[0].invvar, INVVAR, rtol=1e-5)


@pytest.mark.parametrize("factor", [1e-5, 1e-2, 1e4])
def test_weights_on_a_scale_of_their_own_give_the_same_errors(factor):
    plain, other = (measure(fields.hdus(IMAGE, CARDS, INVVAR * each))[0] for each in (1, factor))
    assert other["flux_aper_err_2"].value == pytest.approx(plain["flux_aper_err_2"].value, rel=1e-3)


def test_a_simulation_without_noise_takes_its_noise_from_the_weights():
    clean = fields.hdus(fields.star(SHAPE, 30, 41, 50), invvar=fields.NOISE**-2)
    assert superresolve(clean, fwhm=1.1).header["NOISE0"] == pytest.approx(fields.NOISE, rel=0.35)


def test_several_images_need_a_choice(tmp_path, cautions):
    path = saved(tmp_path, fits.ImageHDU(2 * HOLED, CARDS, "A"), fits.ImageHDU(HOLED, CARDS, "B"))
    with pytest.raises(InputError, match=r"several images \(HDU 1 A, 2 B\).*with hdu"):
        read_coadd(path)
    for choice in (2, "2", "b"):
        assert_same_sky(read_coadd(path, hdu=choice))
    with pytest.raises(InputError, match="does not name one image"):
        read_coadd(path, hdu=0)
    assert_same_sky(read_coadd(fits.HDUList([fits.PrimaryHDU(HOLED, CARDS), fits.ImageHDU(IMAGE, CARDS)])))
    assert "with hdu" in "\n".join(cautions)


def test_a_brick_finds_its_maps_in_any_letter_case(tmp_path):
    saved(tmp_path, fits.PrimaryHDU(INVVAR), name="LegacySurvey-1501P022-INVVAR-R.FITS.gz")
    brick = saved(tmp_path, fits.PrimaryHDU(IMAGE, CARDS), name="legacysurvey-1501p022-image-r.fits")
    assert_same_sky(read_coadd(brick))


def test_the_viewer_layout_gives_each_band_its_weights_and_mask():
    bits = np.zeros(SHAPE, np.int32)
    bits[5, 50] = 1 << 5
    source = fields.hdus(np.stack([IMAGE, IMAGE]), fields.viewer_header(SHAPE, "gr"), [INVVAR + 1, INVVAR])
    source.append(fits.ImageHDU(bits, fits.Header({"IMAGETYP": "MASKBITS"})))
    assert_same_sky(read_coadd(source, band="r"))
    assert_same_sky(read_coadd(source, band="r", invvar=INVVAR))
    assert np.argwhere(~read_coadd(source, band="g").planes[0].known).tolist() == [[5, 50]]


def subimage(brick, shape, **grid):
    cards = fields.header(shape, BUNIT=None, BRICK=brick, **grid)
    hdus, seed = [], int(brick)
    for band, flux in (("g", 20), ("r", 40)):
        image = fields.noise(shape, seed)
        for place in ((20, 15), (40, 44), (25, 70)):
            x, y = WCS(cards).world_to_pixel(WCS(CARDS).pixel_to_world(*place[::-1]))
            image += fields.star(shape, y, x, flux)
        for kind, values in (("image", image), ("invvar", 0 * image + fields.NOISE**-2)):
            hdus.append(fits.ImageHDU(values, cards + fits.Header({"BAND": band, "IMAGETYP": kind})))
    return hdus


@pytest.mark.parametrize("bricks", [1, 2])
def test_the_subimage_layout_is_joined_into_one_cube(bricks, tmp_path):
    pieces = subimage("1", SHAPE)
    if bricks == 2:
        far = {"CRVAL1": 150.1 - 1000.4 * fields.PIXEL / 3600, "CRPIX1": 1000.0, "CRPIX2": 32.2}
        pieces = subimage("2", (64, 40), **far) + subimage("1", (64, 46), CRPIX1=40.5)
    table = measure(superresolve(saved(tmp_path, *pieces), psf=fields.psf()))
    table.sort("x")
    np.testing.assert_allclose([table["flux_g"].value, table["flux_r"].value / 2], 20, rtol=0.015)
    truth = WCS(CARDS).pixel_to_world([15, 44, 70], [20, 40, 25])
    assert max(abs(table["ra"] - truth.ra).arcsec.max(), abs(table["dec"] - truth.dec).arcsec.max()) < 0.02


@pytest.mark.parametrize("packing", ["gz", "fz"])
def test_a_compressed_output_gives_the_same_catalogue(packing, field_file, tmp_path):
    result = superresolve(field_file, output=tmp_path / "out.fits")
    packed = tmp_path / f"out.fits.{packing}"
    if packing == "gz":
        packed.write_bytes(gzip.compress((tmp_path / "out.fits").read_bytes()))
    else:
        with fits.open(tmp_path / "out.fits") as hdus:
            exact = {"compression_type": "GZIP_2", "quantize_level": 0}
            saved(
                tmp_path,
                *(fits.CompImageHDU(each.data, each.header, **exact) for each in hdus),
                name=packed.name,
            )
    np.testing.assert_allclose(measure(packed)["flux"], measure(result)["flux"], rtol=1e-5)
    with pytest.raises(InputError, match="already an output"):
        superresolve(packed)


@pytest.mark.parametrize("weighted", [False, True])
def test_padding_survives_the_dithering_of_fpack(weighted, tmp_path):
    layers = {"SCI": IMAGE, "INVVAR": INVVAR * (1 + 20 * fields.noise(SHAPE, 1))}
    dithered = {"quantize_level": 4, "quantize_method": 1, "dither_seed": 1}
    hdus = [
        fits.CompImageHDU(np.float32(~HOLE * each), CARDS, name, **dithered) for name, each in layers.items()
    ]
    path = saved(tmp_path, *hdus[: 1 + weighted])
    with fits.open(path) as opened:
        for known in (read_coadd(source).planes[0].known for source in (path, opened)):
            assert not known[HOLE].any()
            assert known[~HOLE].mean() > 0.99


def test_a_thin_border_of_one_value_is_padding():
    image = IMAGE.copy()
    image[:, -2:] = -0.3
    assert read_coadd(fields.hdus(image)).planes[0].known.all(axis=0).tolist() == [True] * 78 + [False] * 2


def test_each_band_takes_the_weights_of_its_own_filter():
    def hdu(values, name, band):
        return fits.ImageHDU(values, fields.header(SHAPE, FILTER=band), name)

    images = [hdu(IMAGE, band, band) for band in "gr"]
    source = fits.HDUList(
        [fits.PrimaryHDU(), *images, hdu(INVVAR + 1, "INVVAR", "g"), hdu(INVVAR, "INVVAR", "r")]
    )
    assert_same_sky(read_coadd(source, hdu="r"))


def test_maps_that_look_like_something_else_are_refused(tmp_path):
    with pytest.raises(InputError, match="weight map's"):
        read_coadd(saved(tmp_path, fits.PrimaryHDU(INVVAR, CARDS), name="a_wht.fits"))
    good = fits.ImageHDU(np.uint8(~HOLE), name="MASK")
    with pytest.raises(InputError, match="invert"):
        read_coadd(fits.HDUList([fits.PrimaryHDU(IMAGE, CARDS), good]))


def test_zeros_of_tiles_with_different_steps_are_data():
    steps = np.linspace(3e-4, 4e-4, 64)[:, None]
    assert_same_sky(read_coadd(fields.hdus(np.rint(IMAGE / steps) * steps * ~HOLE, CARDS)), atol=2e-4)


@pytest.mark.parametrize("name", ["DES_{}_{}", "{1}_{0}"])
def test_each_image_of_a_bundle_takes_its_own_rms(name):
    hdus = fits.HDUList([fits.PrimaryHDU()])
    for band, rms in (("G", np.ones(SHAPE)), ("R", uncertainty(-2))):
        hdus.insert(1, fits.ImageHDU(rms, name=name.format(band, "RMS")))
        hdus.append(fits.ImageHDU(IMAGE, CARDS, name.format(band, "SCI")))
        hdus.append(fits.ImageHDU(fields.psf(), name=name.format(band, "PSF")))
    assert_same_sky(read_coadd(hdus, hdu=name.format("R", "SCI")))
    with pytest.raises(InputError, match="an RMS map, not a sky image"):
        read_coadd(hdus, hdu=name.format("R", "RMS"))
    del hdus[name.format("R", "RMS")]
    assert read_coadd(hdus, hdu=name.format("R", "SCI")).weight_kind is None


def test_a_gzip_is_not_read_beyond_its_last_hdu(tmp_path):
    content = saved(tmp_path, fits.PrimaryHDU(HOLED, CARDS), TABLE).read_bytes()
    # Reading on to the broken end would raise.
    (tmp_path / "padded.fits.gz").write_bytes(gzip.compress(content + bytes(20_000_000))[:-100])
    assert_same_sky(read_coadd(tmp_path / "padded.fits.gz"))
    (tmp_path / "short.fits.gz").write_bytes(gzip.compress(content[:9000]))
    with pytest.raises(InputError, match="truncated"):
        read_coadd(tmp_path / "short.fits.gz")
