"""Headers that would give a wrong number if they were taken at their word."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData, Cutout2D
from astropy.wcs import WCS

from astro_fluxflow import InputError, compare, measure, read_coadd, superresolve

from ... import fields

SHAPE = (64, 80)
IMAGE = np.float32(fields.star(SHAPE, 30, 41, 50) + fields.noise(SHAPE))
VIEWER = fields.viewer_header(SHAPE, "grz")
STERADIANS = np.radians(fields.PIXEL / 3600) ** 2


def read(image=IMAGE, cards=None, **options):
    return read_coadd(fields.hdus(image, cards), **options)


@pytest.mark.parametrize(
    ("unit", "nanomaggy"),
    [
        ("nanomaggies/pixel", 1),
        ("nmgy per pix", 1),
        ("nanomaggy/arcsec^2", fields.PIXEL**-2),
        ("uJy", 3.631),
        ("mJy", 3.631e-3),
        ("JY/PIXEL", 3.631e-6),
        ("nanomaggy/arcmin2", (fields.PIXEL / 60) ** -2),
        ("nJy per square degree", 3631 * (fields.PIXEL / 3600) ** -2),
        ("10.0*nanoJansky", 363.1),
        ("maggies", 1e-9),
        ("1e-32 erg/s/cm2/Hz", 3.631e3),
        ("MJy sr-1", 3.631e-12 / STERADIANS),
    ],
)
def test_physical_units_become_nanomaggies(unit, nanomaggy):
    coadd = read(IMAGE * nanomaggy, fields.header(SHAPE, BUNIT=unit))
    assert coadd.unit == "nanomaggy"
    np.testing.assert_allclose(coadd.data, IMAGE, rtol=2e-4)


@pytest.mark.parametrize(("unit", "kept"), [("counts/s", "counts/s"), ("adu/arcsec2", "adu"), (None, None)])
def test_other_units_are_kept_as_a_flux_a_pixel(unit, kept):
    assert read(cards=fields.header(SHAPE, BUNIT=unit, ZEROPT=25.0)).unit == kept


@pytest.mark.parametrize("factor", [1e-3, 100, 1e4])
@pytest.mark.parametrize("extra", [{}, {"BUNIT": "nanomaggy", "MAGZERO": 22.5}], ids=["viewer", "brick"])
def test_rescaled_pixels_under_a_legacy_header_claim_no_zero_point(factor, extra, cautions):
    source = fields.hdus(factor * IMAGE, VIEWER + fits.Header(extra))
    assert not {"BUNIT", "MAGZERO"} & set(superresolve(source).header)
    assert "give zero_point" in "\n".join(cautions)
    calibrated = read_coadd(source, zero_point=22.5 + 2.5 * np.log10(factor))
    np.testing.assert_allclose(calibrated.data, IMAGE, rtol=1e-5)


def test_a_fine_cutout_that_was_given_a_unit_is_ambiguous():
    cards = fields.viewer_header(SHAPE, "r", fields.PIXEL / 2) + fits.Header({"BUNIT": "nanomaggy"})
    with pytest.raises(InputError, match="give flux_per="):
        read(cards=cards)
    for flux_per, share in (("survey-pixel", 0.25), ("pixel", 1)):
        assert read(cards=cards, flux_per=flux_per).data.sum() == pytest.approx(share * IMAGE.sum(), rel=1e-4)


def test_a_cutout_resaved_by_astropy_keeps_its_flux():
    original = fields.viewer_header(SHAPE, "r", 0.1)
    resaved = WCS(original).to_header() + fits.Header({"SURVEY": "DECaLS"})
    np.testing.assert_allclose(read(cards=resaved).data, read(cards=original).data, rtol=1e-5)
    assert read(cards=WCS(original).to_header()).unit is None


def test_a_nearly_native_pixel_is_not_resampled():
    assert read(cards=fields.viewer_header(SHAPE, "r", 0.26367)).shape == SHAPE


def test_a_plane_cut_from_a_cube_has_no_band_and_the_right_wcs():
    stale = VIEWER + fits.Header({"CD3_3": 1.0, "WCSDIM": 3, "WCSAXES": 3, "LTV3": -1.0, "CTYPE3": "LINEAR"})
    coadd = read(cards=stale)
    assert (coadd.bands, coadd.unit, read(cards=stale, band="r").bands) == (("",), "nanomaggy", ("r",))
    assert coadd.wcs.pixel_to_world(0, 0).separation(WCS(VIEWER).pixel_to_world(0, 0)).mas < 1e-3


def test_planes_that_the_cards_do_not_name_are_numbered():
    cube = np.stack([IMAGE, 2 * IMAGE])
    with pytest.raises(InputError, match="choose one of 0, 1"):
        read(cube, VIEWER, band="r")
    np.testing.assert_allclose(read(cube, VIEWER, band="1").data, 2 * IMAGE, rtol=1e-6)


def test_leftover_sip_terms_are_ignored_in_a_header_and_in_a_wcs(cautions):
    cards = fields.header(SHAPE, A_ORDER=2, B_ORDER=2, A_2_0=1e-3, B_0_2=1e-3)
    expected = WCS(fields.header(SHAPE)).pixel_to_world(0, 0)
    for coadd in (read(cards=cards), read_coadd(IMAGE, wcs=WCS(cards))):
        assert coadd.wcs.pixel_to_world(0, 0).separation(expected).mas < 1e-3
    assert "SIP terms" in "\n".join(cautions)


def test_a_seeing_card_in_pixels_is_not_taken_for_arcsec():
    cards = fields.header(SHAPE)
    cards["SEEING"] = 2.9, "FWHM [pixels]"
    assert read(cards=cards).planes[0].seeing is None


@pytest.mark.parametrize(
    ("factor", "cards", "message"),
    [
        (1, {"MAGZERO": 30.0}, "BUNIT means a zero point of 22.5.* zero_point"),
        (1, {"BUNIT": None, "MAGZERO": 30.0, "PHOTZP": 29.0}, "MAGZERO means.*PHOTZP gives 29"),
        (1, {"BUNIT": None, "FLUXMAG0": 1e12, "MAGZERO": 28.0, "EXPTIME": 30}, "FLUXMAG0 means.*MAGZERO"),
        (1, {"BUNIT": "mag/arcsec2"}, "magnitudes"),
        (1, {"BUNIT": "nanomaggy/arcsec"}, "no flux over an area"),
        (1, {"PC1_1": -7.278e-5, "PC2_2": 7.278e-5, "PC1_2": 1e-7}, "CD and PC matrices disagree"),
        (1, {"PC001001": -1.0, "PC002002": 1.0, "CDELT1": 7e-5, "CDELT2": 7e-5}, "CD and PC"),
        (1, {"CPDIS1": "Lookup"}, "lookup-table"),
        (1, {"BSOFTEN": 80.0}, "asinh"),
        (1e-20, {"BUNIT": "erg"}, "out of range.* zero_point"),
        (1, {"CTYPE1": "RA---TNX", "CTYPE2": "DEC--TNX"}, "IRAF's distortions"),
        (1, {"CRVAL2": None}, "no CRVAL2"),
        (1, {"CD2_2": 0.0, "CD2_1": 7e-5, "CD1_2": 1e-12}, "WCS"),
        (1, {"CTYPE1": "XXLN-TAN", "CTYPE2": "XXLT-TAN"}, "unknown frame"),
        (1, {"CD1_1": -2.75 / 3600, "CD2_2": 2.75 / 3600, "SURVEY": "DECaLS"}, "too coarse"),
        *((1, {"IMTYPE": kind}, name) for kind, name in (("nexp", "exposure counts"), ("psfsize", "seeing"))),
    ],
)
def test_a_header_that_cannot_be_trusted_is_refused(factor, cards, message):
    with pytest.raises(InputError, match=message):
        read(factor * IMAGE, fields.header(SHAPE, **cards))


@pytest.mark.parametrize(
    ("values", "cards", "message"),
    [
        (np.ones((64, 81)), {}, r"shape \(64, 81\)"),
        (np.ones(SHAPE), {"CRVAL1": 150.1001}, "other sky"),
        (np.ones(SHAPE), {"FILTERX": "g"}, "band g"),
        (np.ones(SHAPE), {"IMTYPE": "nexp"}, "exposure counts"),
        (IMAGE, {}, "negative values"),
    ],
)
def test_a_weight_map_of_something_else_is_refused(values, cards, message, tmp_path):
    fields.hdus(values, fields.header(SHAPE, **cards)).writeto(tmp_path / "map.fits")
    with pytest.raises(InputError, match=message):
        read(cards=fields.header(SHAPE, FILTERX="r"), invvar=tmp_path / "map.fits")


def test_an_output_is_refused_in_every_form(field_file, tmp_path):
    result = superresolve(field_file, output=tmp_path / "out.fits")
    with fits.open(tmp_path / "out.fits") as hdus:
        for source in (result, result.to_ccddata(), hdus, hdus[0], tmp_path / "out.fits"):
            with pytest.raises(InputError, match="already an output"):
                superresolve(source)


def test_another_survey_with_band_cards_is_not_the_viewer():
    cards = fields.header(SHAPE, 0.168, BUNIT=None, SURVEY="HSC", BANDS="i", BAND0="i", MAGZERO=22.5)
    assert read(cards=cards).data.sum() == pytest.approx(IMAGE.sum(), rel=1e-4)


def test_a_ccddata_in_janskys_under_a_viewer_header_is_converted():
    ccd = CCDData(3.631 * IMAGE, unit="uJy", meta=VIEWER, wcs=WCS(VIEWER))
    np.testing.assert_allclose(read_coadd(ccd).data, IMAGE, rtol=2e-4)


def test_an_output_can_be_calibrated_and_moved_afterwards(tmp_path):
    expected = measure(superresolve(fields.hdus(IMAGE, VIEWER)))[0]
    superresolve(fields.hdus(1e4 * IMAGE, VIEWER), output=(path := tmp_path / "out.fits"))
    assert measure(path, zero_point=32.5)["mag"][0].value == pytest.approx(expected["mag"].value, abs=1e-3)
    residuals = compare(path, read(cards=VIEWER), zero_point=32.5, fit_offset=False)
    assert abs(residuals["delta_mag"][0].value) < 0.1
    fits.setval(path, "CRVAL2", value=2.201)
    fits.setval(path, "MAGZERO", value=32.5)
    row = measure(path)[0]
    assert (row["dec"] - expected["dec"]).value == pytest.approx(0.001, abs=1e-6)
    assert row["mag"].value == pytest.approx(expected["mag"].value, abs=1e-3)


@pytest.mark.parametrize(
    ("factor", "cards", "message"),
    [
        (1e4, VIEWER, "give reference_zero_point"),
        (1, fields.header(SHAPE, 0.1, SURVEY="DECaLS"), "delete BUNIT"),
        (0, fields.header(SHAPE), "no data in common"),
    ],
)
def test_a_doubtful_reference_is_refused_with_its_own_remedy(factor, cards, message):
    with pytest.raises(InputError, match=message):
        compare(fields.hdus(IMAGE), fields.hdus(factor * IMAGE, cards))


PER_SECOND = 30 - 2.5 * np.log10(40)


@pytest.mark.parametrize(
    ("cards", "known"),
    [
        ({"PHOTZP": 30.0}, True),
        ({"FLUXMAG0": 1e12, "MAGZERO": 30.0}, True),
        ({"FLUXMAG0": 1e12, "MAGZERO": PER_SECOND}, True),
        ({"MAGZERO": (30.0, "Magnitudes/s"), "BUNIT": "electrons"}, True),
        ({"MAGZERO": PER_SECOND, "MAGZERO_RMS": 0.02}, False),
        ({"MAGZERO": (30.0, "Vega")}, False),
        ({"SURVEY": "DES"}, False),
    ],
)
@pytest.mark.filterwarnings("ignore:Keyword name")
def test_a_zero_point_is_claimed_only_on_evidence(cards, known):
    header = fields.header(SHAPE, BUNIT=None, EXPTIME=40.0)
    header.update(cards)
    coadd = read(1000 * IMAGE, header)
    assert (coadd.unit == "nanomaggy") == known
    np.testing.assert_allclose(coadd.data, IMAGE if known else 1000 * IMAGE, rtol=1e-5)


@pytest.mark.parametrize("pixel", [0.262, 0.168])
def test_each_layer_of_the_viewer_has_its_own_units(pixel, cautions):
    cards = fields.header(SHAPE, pixel, BUNIT=None, BANDS="r", BAND0="r", IMAGETYP="IMAGE")
    hsc = IMAGE * 10 ** (0.4 * 4.5) * (0.168 / pixel) ** 2
    assert read(hsc, cards).unit is None
    assert "27 if it is of HSC" in "\n".join(cautions)
    for coadd in (
        read(hsc, cards, zero_point=27),
        read(IMAGE * (0.263 / pixel) ** 2, cards + fits.Header({"SURVEY": "DES"})),
        read(IMAGE * (0.262 / pixel) ** 2, cards, zero_point=22.5),
    ):
        assert coadd.unit == "nanomaggy"
        assert coadd.data.sum() == pytest.approx(IMAGE.sum(), rel=1e-4)


def test_a_cutout_without_survey_that_is_deeper_than_hsc_is_in_nanomaggies():
    cards = fields.header(SHAPE, BUNIT=None, BANDS="r", BAND0="r")
    assert read(IMAGE / 2, cards).unit == "nanomaggy"


@pytest.mark.parametrize(
    "cards",
    [
        {"PC1_1": -1.0, "PC2_2": 1.0, "CDELT1": 7.27778e-5, "CDELT2": 7.27778e-5},
        {"NDRIZIM": 4, "CPDIS1": "Lookup", "D2IMDIS2": "Lookup", "A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-3},
        {"ORIENTAT": 0.0, "CPDIS1": "Lookup"},
    ],
)
def test_cards_that_change_no_position_are_harmless(cards, cautions):
    corner = read(cards=fields.header(SHAPE, **cards)).wcs.pixel_to_world(0, 0)
    assert corner.separation(WCS(fields.header(SHAPE)).pixel_to_world(0, 0)).mas < 0.01
    assert not cautions


@pytest.mark.parametrize(
    ("factor", "cards", "right"),
    [
        (3.631, {"BUNIT": "uJy", "MAGZERO": 23.9}, True),
        (1000, {"BUNIT": "adu", "MAGZERO": 30.0}, True),
        (0.131**-2, {"BUNIT": "nanomaggy/arcsec2"}, True),
        (1.1, {}, False),
        (1, {"BUNIT": "uJy", "MAGZERO": 23.9}, False),
        (3.631, {"BUNIT": "uJy"}, False),
    ],
)
def test_a_rescaled_output_is_measured_rightly_or_refused(factor, cards, right, tmp_path):
    before = measure(superresolve(fields.hdus(IMAGE), output=tmp_path / "out.fits"))
    with fits.open(tmp_path / "out.fits") as hdus:
        hdus[0].data = hdus[0].data * np.float32(factor)
        hdus[0].header.update(cards)
        if right:
            for column in ("flux", "flux_err", "flux_aper_1"):
                np.testing.assert_allclose(measure(hdus)[column], before[column], rtol=1e-3)
        else:
            with pytest.raises(InputError, match="cards"):
                measure(hdus)


def test_an_output_cut_out_with_its_wcs_alone_is_refused(field_file, scale):
    result = superresolve(field_file, scale=scale)
    with pytest.raises(InputError, match="copy of an output"):
        measure(Cutout2D(result.data, (40 * scale, 40 * scale), 60 * scale, wcs=result.wcs))


def test_another_zero_point_card_shows_that_a_viewer_cutout_was_rescaled():
    cards = fields.viewer_header(SHAPE, "r")
    assert read(IMAGE, cards + fits.Header({"MAGZP": 22.5})).unit == "nanomaggy"
    rescaled = cards + fits.Header({"MAGZP": 23.9})
    with pytest.raises(InputError, match=r"MAGZP gives 23\.90"):
        read(3.631 * IMAGE, rescaled)
    assert read(3.631 * IMAGE, rescaled, zero_point=23.9).data == pytest.approx(IMAGE, rel=1e-3)
