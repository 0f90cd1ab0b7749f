import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import QTable, Table
from astropy.wcs import WCS

from astro_fluxflow import InputError, SourceFlag, measure, superresolve
from astro_fluxflow.io.positions import read_positions

from .. import fields

SKY = SkyCoord([150.125, 15.0], [2.5, -0.5], unit="deg")


@pytest.mark.parametrize(
    "text",
    [
        "ra,dec\n150.125,2.5\n15,-0.5\n",
        "\ufeffName;RA (deg);Dec (deg)\r\na;150.125;2.5\r\nb;15;\N{MINUS SIGN}0.5\r\n;;\r\n",
        "sep=;\nLens candidates, 2024;\nra;dec\n150.125;2.5\n15;-0.5\n",
        "# ra dec\n150.125 2.5\n15 -0.5\n",
        "150.125 2.5\n15 -0.5\n",
        "# my targets\n# ra dec\n150.125 2.5\n15 -0.5\n",
        "10:00:30 +02:30:00\n01:00:00 -00:30:00\n",
        "RAJ2000,DEJ2000\n10:00:30,+02:30:00\n01:00:00,-00:30:00\n",
        "ra\tdec\n10 00 30\t2 30 00\n1h0m0s\t-0d30m\n",
        "ra_hours,dec\n10.00833333333,2.5\n1,-0.5\n",
    ],
)
def test_tables_as_users_write_them(text, tmp_path):
    (tmp_path / "targets.csv").write_bytes(text.encode())
    assert read_positions(tmp_path / "targets.csv").sky.separation(SKY).mas.max() < 0.01


@pytest.mark.parametrize(
    ("name", "kind"), [("t.fits", "fits"), ("t.ecsv", None), ("t.vot", "votable"), ("t.tbl", "ipac")]
)
def test_tables_with_units(name, kind, tmp_path):
    QTable({"RA": SKY.ra.to("rad"), "DEC": SKY.dec.to("arcmin")}).write(tmp_path / name, format=kind)
    assert read_positions(tmp_path / name).sky.separation(SKY).mas.max() < 0.01


def test_a_csv_file_with_an_ecsv_header_keeps_its_units(tmp_path):
    table = QTable({"ra": SKY.ra.to("rad"), "dec": SKY.dec.to("rad")})
    table.write(tmp_path / "targets.csv", format="ascii.ecsv", delimiter=",")
    assert read_positions(tmp_path / "targets.csv").sky.separation(SKY).mas.max() < 0.01


def test_sexagesimal_in_six_columns_is_refused():
    names = "ra_h", "ra_m", "ra_s", "dec_deg", "dec_m", "dec_s"
    with pytest.raises(InputError, match="join them"):
        read_positions(Table(rows=[(10, 0, 24, 2, 12, 0)], names=names))


def test_other_frames_are_converted():
    for source in (SKY.galactic, Table({"coord": SKY.galactic})):
        assert read_positions(source).sky.separation(SKY).mas.max() < 0.01


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n", "columns are x, y.*ra and dec"),
        ("ra,dec\n1,2\n3,\n", "row 2 has dec"),
        ("ra,dec\n2.2,150.1\n", "row 1 has dec = '150.1'"),
        ("ra;dec\n150,1;2,2\n", "row 1 has ra = '150,1'"),
        ("", "not a table"),
    ],
)
def test_unusable_tables_name_the_fault(text, message, tmp_path):
    (tmp_path / "targets.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_positions(tmp_path / "targets.csv")


@pytest.mark.parametrize("sharpened", [False, True])
def test_every_position_gets_a_row_and_non_detections_are_unbiased(sharpened):
    shape, flux = (240, 240), 0.06
    places = fields.grid(shape, 24)
    image = sum(fields.star(shape, y, x, flux) for y, x in places[1:]) + fields.noise(shape)
    source = fields.hdus(image + fields.galaxy(shape, *places[0], 5, 0.5))
    sky = WCS(fields.header(shape)).pixel_to_world(*places.T[::-1])
    targets = {"ra": [*sky.ra.deg, 330.0, 150.11], "dec": [*sky.dec.deg, -2.0, 2.2], "name": list(range(102))}
    if sharpened:
        table = measure(superresolve(source, psf=fields.psf()), positions=targets)
    else:
        table = measure(source, positions=targets, psf=fields.psf())

    np.testing.assert_allclose(table["ra"].to_value(units.deg), targets["ra"], rtol=1e-12)
    assert list(table["name"]) == [str(each) for each in targets["name"]]
    assert table["flux"][0].value == pytest.approx(5, rel=0.08)
    assert np.isnan(table["flux"][100:]).all()
    assert (table["flags"][100:] & SourceFlag.NO_DATA).all()
    faint = table[1:100]
    pull = (faint["flux"].value - flux) / faint["flux_err"].value
    assert abs(pull.mean()) < 0.3
    assert 0.8 < pull.std() < 1.2
    assert np.isnan(faint["mag"][faint["flux"] < 0]).sum() > 0
    assert np.mean(faint["flags"] & SourceFlag.UNSUPPORTED != 0) > 0.95
