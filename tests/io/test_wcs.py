import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from astro_fluxflow import InputError, read_coadd, superresolve

from .. import fields

SHAPE = (40, 56)
STEP = fields.PIXEL / 3600
NO_CD = {"CD1_1": None, "CD2_2": None, "CDELT1": -STEP, "CDELT2": STEP}
FORMS = {
    "CD": {},
    "CDELT": NO_CD,
    "PC": {**NO_CD, "PC1_1": 0.8, "PC1_2": -0.6, "PC2_1": 0.6, "PC2_2": 0.8},
    "CROTA": {**NO_CD, "CROTA2": 33.0},
    "rotated": {"CD1_1": -0.6 * STEP, "CD1_2": 0.8 * STEP, "CD2_1": 0.8 * STEP, "CD2_2": 0.6 * STEP},
    "mirrored": {"CD1_1": STEP},
    "polar": {"CRVAL2": 89.999},
    "galactic": {"CTYPE1": "GLON-TAN", "CTYPE2": "GLAT-TAN"},
    "SIP": {
        **{"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "CRPIX1": -300.0, "A_ORDER": 3, "B_ORDER": 3},
        **{"A_2_0": 2e-5, "A_1_1": -1e-5, "A_3_0": 1e-8, "B_0_2": 3e-5, "B_2_1": 2e-8},
    },
    "TPV": {
        "CTYPE1": "RA---TPV",
        "CTYPE2": "DEC--TPV",
        "PV1_1": 1.0,
        "PV1_4": 2.0,
        "PV2_1": 1.0,
        "PV2_5": 3.0,
    },
}


def corners(wcs, shape):
    return wcs.pixel_to_world(*np.meshgrid([-0.5, shape[1] - 0.5], [-0.5, shape[0] - 0.5]))


@pytest.mark.parametrize("form", FORMS)
def test_the_output_has_the_corners_of_the_input(form, scale, tmp_path):
    cards = fields.header(SHAPE, **FORMS[form])
    result = superresolve(fields.hdus(fields.noise(SHAPE), cards), scale=scale, fwhm=1.1)
    result.write(tmp_path / "out.fits")
    expected = corners(WCS(cards), SHAPE)
    assert corners(result.wcs, result.data.shape).separation(expected).mas.max() < 0.001
    with fits.open(tmp_path / "out.fits") as hdus:
        for hdu in (hdus[0], hdus["MASK"], hdus["RESID"]):
            assert corners(WCS(hdu.header), hdu.shape).separation(expected).mas.max() < 0.001


TEXT = fields.header(SHAPE, **FORMS["rotated"]).tostring("\n", padding=False)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        fields.header(SHAPE, **FORMS["rotated"]).tostring(),
        "\n".join(" ".join(line.split()) for line in TEXT.splitlines()),
    ],
    ids=["lines", "windows", "blocks", "typed"],
)
def test_a_text_header_replaces_the_wcs(content, tmp_path):
    (tmp_path / "wcs.txt").write_bytes(content.encode())
    coadd = read_coadd(fields.hdus(fields.noise(SHAPE)), wcs=tmp_path / "wcs.txt")
    expected = corners(WCS(fields.header(SHAPE, **FORMS["rotated"])), SHAPE)
    assert corners(coadd.wcs, SHAPE).separation(expected).mas.max() < 0.001


@pytest.mark.parametrize(("old", "new"), [("150.1", "150,1"), ("150.1", "'10:00:24'"), ("CRPIX2", "COMMENT")])
def test_a_damaged_text_header_is_refused(old, new, tmp_path):
    (tmp_path / "wcs.txt").write_text(TEXT.replace(old, new))
    with pytest.raises(InputError, match=r"wcs\.txt.*(CRVAL1|CRPIX2)"):
        read_coadd(fields.noise(SHAPE), wcs=tmp_path / "wcs.txt")
