"""Lists of positions as people and programs write them."""

import gzip

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits, votable
from astropy.table import MaskedColumn, QTable, Table
from astropy.utils.masked import Masked

from astro_fluxflow import InputError, UsageError
from astro_fluxflow.io.tables.positions import read_position, read_positions

SKY = SkyCoord([150.125, 15.0], [2.5, -0.5], unit="deg")
RULE = "-" * 80
JOURNAL = f"""Title: Lenses
Authors:
Table: Candidates
{"=" * 80}
Byte-by-byte Description of file: table1.txt
{RULE}
   Bytes Format Units  Label  Explanations
{RULE}
   1-  3 A3     ---    Name   Identifier
   5-  6 I2     h      RAh    Hour of Right Ascension (J2000)
   8-  9 I2     min    RAm    Minute of Right Ascension (J2000)
  11- 14 F4.1   s      RAs    ? Second of Right Ascension (J2000)
      16 A1     ---    DE-    Sign of the Declination (J2000)
  17- 18 I2     deg    DEd    Degree of Declination (J2000)
  20- 21 I2     arcmin DEm    Arcminute of Declination (J2000)
  23- 24 I2     arcsec DEs    Arcsecond of Declination (J2000)
{RULE}
A   10 00 30.0 +02 30 00
B   01 00      -00 30 00
"""
SOURCE_EXTRACTOR = """#   1 NUMBER                 Running object number
#   2 FLUX_APER              Flux vector within fixed circular aperture(s)              [count]
#   4 ALPHA_J2000            Right ascension of barycenter (J2000)                      [deg]
#   5 DELTA_J2000            Declination of barycenter (J2000)                          [deg]
         7   1.5  2.5 150.1250000  +2.5000000
         8   1.5  2.5  15.0000000  -0.5000000
"""
DELUXETABLE = r"""\begin{deluxetable}{lcc}
\tablehead{\colhead{Name} & \colhead{R.A.} & \colhead{Decl.}}
\startdata
A & 10:00:30 & $+$02:30:00 \\
B & 01:00:00 & $-$00:30:00
\enddata
\end{deluxetable}
"""
TABULAR = r"""\begin{tabular}{lcc}
Name & $\alpha$ & $\delta$ \\
 & (deg) & (deg) \\
\hline
A & 150.125 & 2.5 \\
B & 15 & $-0.5$ \\
\end{tabular}
"""


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, columns=None, name="targets.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return read_positions(tmp_path / name, columns)

    return write_and_read


def assert_positions(targets, expected=SKY):
    assert len(targets.sky) == len(expected)
    assert targets.sky.separation(expected).mas.max() < 0.01


@pytest.mark.parametrize(
    "text",
    [
        "ra,dec\n150.125,2.5\n15,-0.5\n",
        "dec,ra\r2.5,150.125\r-0.5,15\r",
        "ra,dec\n150.125,2.5\n\n#140,2\n# a note, with a comma\n15,-0.5\n,\n",
        "sep=;\nLens candidates, 2024;\nra;dec\n150.125;2.5\n15;-0.5\n",
        "RA and Dec of lenses\nra,dec\n150.125,2.5\n15,-0.5\n",
        "# ra, dec, and notes\n# dec ra\n2.5 150.125\n-0.5 15\n",
        "#\xa0ra\xa0dec\n150.125\xa02.5\n15 \t-0.5\n",
        "ra,dec\n10\xa000\xa030,+02\u200930\u200900\n01 00 00,-00 30 00\n",
        "ra;dec\n150,125;2,5\n15;-0,5\n",
        'ra,dec\n"150,125","2,5"\n15,"-0,5"\n',
        'ra,dec,"a;b"\n150.125,2.5,"two\nlines"\n15,-0.5\n',
        "# ra dec\n150.125 2.5\n15 -0.5\n",
        "# ra dec\n150.125\t2.5\n15\t-0.5\n",
        "# ra, dec\n150.125 2.5\n15 -0.5\n",
        "# columns: dec ra\n2.5 150.125\n-0.5 15\n",
        "# dec ra\n# deg deg\n2.5 150.125\n-0.5 15\n",
        "# RA(h) Dec(deg)\n#--------\n10.00833333333 2.5\n1 -0.5\n",
        "RA [hours]   Dec [deg]\n10.00833333333 2.5\n1 -0.5\n",
        "# mag ra dec\n#  h  deg\n20 10.00833333333 2.5\n20 1 -0.5\n",
        "ra,dec\n(hr),(deg)\n10.00833333333,2.5\n1,-0.5\n",
        "ra_hours,dec\n10.00833333333,2.5\n1,-0.5\n",
        f"ra_rad,dec_rad\n{SKY.ra.rad[0]},{SKY.dec.rad[0]}\n{SKY.ra.rad[1]},{SKY.dec.rad[1]}\n",
        "150.125 2.5\n15 -0.5\n",
        "# my targets\n150.125,2.5,\n15,-0.5,\n",
        "# my targets\n# ra dec\n150.125 2.5\n15 -0.5\n",
        "10:00:30 +02:30:00\n01:00:00 -00:30:00\n",
        "RAJ2000,DEJ2000\n10:00:30,'+02:30:00\n00:59:60,'-00:30:00\n",
        "ra\tdec\n10 00 30\t2 30 00\n1h0m0s\t-0d30m\n",
        "RA (deg),Dec\n150:07:30,2\N{DEGREE SIGN}30'00\"\n15:00:00,\N{EN DASH}00:30:00\n",
        "ira,idec\n150.125,2.5\n15,-0.5\n",
        "g_ra,g_dec,coord_ra,coord_dec\n1,1,150.125,2.5\n1,1,15,-0.5\n",
        "RAB1950,DEB1950,RA_ICRS,DE_ICRS\n1,1,150.125,2.5\n1,1,15,-0.5\n",
        "ra_err,pmra,target_ra,RA,dec_err,pmdec,DEC\n1,1,1,150.125,1,1,2.5\n1,1,1,15,1,1,-0.5\n",
        "RAh,RAm,RAs,DE-,DEd,DEm,DEs\n10,0,30,,2,30,0\n1,0,0,-,0,30,0\n",
    ],
)
def test_tables_as_users_write_them(read, text):
    assert_positions(read(text))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("\ufeffName;RA (deg);Dec (deg)\r\né;150.125;2.5\r\n;;\r\nb;15;\N{MINUS SIGN}0.5\r\n;;\r\n", "é b"),
        ("name,ra,dec\n#1,150.125,2.5\n#2,15,-0.5\n", "#1 #2"),
        ("#name ra dec\n#1 150.125 2.5\n# left out 1\n#2 15 -0.5\n", "#1 #2"),
        ("#,ra,dec\n007,150.125,2.5\n1e3,15,-0.5\n", "007 1e3"),
        (",ra,dec\n0,150.125,2.5\n1,15,-0.5\n", "0 1"),
        (",Unnamed: 0,id,ra,dec\n0,0,A,150.125,2.5\n1,1,B,15,-0.5\n", "A B"),
        (",RADeg,decDeg,,\nA,150.125,2.5,X,later\nB,15,-0.5,,\n", "A B"),
        (
            "#INFO\n\n_RAJ2000\t_DE\tID\ndeg\tdeg\t \n---\t---\t--\n150.125\t+02.5\tA\n015\t-00.5\tB\n\n",
            "A B",
        ),
        (
            'Name|RAJ2000|DEJ2000\n |"h:m:s"|"d:m:s"\n-|----|----\nA|10 00 30|+02 30 00\nB|01 00 00|-00 30\n',
            "A B",
        ),
        ("| name | ra | dec |\n|---|---|---|\n| A | 150.125 | 2.5 |\n| B | 15 | -0.5 |\n", "A B"),
        (
            "name    ra    dec\n        deg   deg\n---- ------- ----\n   A 150.125  2.5\n   B      15 -0.5\n",
            "A B",
        ),
        (JOURNAL, "A B"),
        (SOURCE_EXTRACTOR, "7 8"),
        (DELUXETABLE, "A B"),
        (TABULAR, "A B"),
    ],
)
def test_each_row_keeps_its_name(read, text, names):
    targets = read(text)
    assert_positions(targets)
    assert list(targets.names) == names.split()


@pytest.mark.parametrize("kind", ["fits", "ecsv", "votable", "ipac"])
@pytest.mark.parametrize("packed", [False, True])
def test_tables_with_units_under_any_name(kind, packed, tmp_path):
    path = tmp_path / "targets.csv"
    table = QTable({"RA": SKY.ra.to("rad"), "DEC": SKY.dec.to("arcmin")})
    table.write(path, format=kind if kind in ("fits", "votable") else f"ascii.{kind}")
    if packed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert_positions(read_positions(path))


@pytest.mark.parametrize(
    "kind", ["rst", "rdb", "tab", "fixed_width", "fixed_width_two_line", "mrt", "aastex"]
)
def test_the_text_that_astropy_writes(kind, tmp_path):
    table = Table({"name": ["NGC 1", "B"], "ra": SKY.ra.deg, "dec": SKY.dec.deg})
    table.write(tmp_path / "targets.txt", format=f"ascii.{kind}")
    targets = read_positions(tmp_path / "targets.txt")
    assert_positions(targets)
    assert list(targets.names) == ["NGC 1", "B"]


@pytest.mark.parametrize("unit", ["h", "hours", "hourangle"])
def test_a_fits_column_in_hours(unit, tmp_path):
    columns = [
        fits.Column("ra", "D", unit, array=SKY.ra.hour),
        fits.Column("dec", "D", "Degrees", array=SKY.dec.deg),
    ]
    fits.BinTableHDU.from_columns(columns).writeto(tmp_path / "t.fits")
    assert_positions(read_positions(tmp_path / "t.fits"))


def test_every_table_of_positions_in_a_file_is_read(tmp_path):
    chips = [Table({"ALPHA_J2000": [each.ra.deg], "DELTA_J2000": [each.dec.deg]}) for each in SKY]
    notes = Table({"Field Header Card": ["SIMPLE"]})
    hdus = fits.HDUList([fits.PrimaryHDU(), *map(fits.BinTableHDU, (notes, chips[0], notes, chips[1]))])
    hdus.writeto(tmp_path / "ldac.cat")
    assert_positions(read_positions(tmp_path / "ldac.cat"))
    document = votable.from_table(chips[0])
    document.resources.extend(votable.from_table(Table({"ra": [1.0], "dec": [1.0]})).resources)
    document.to_xml(str(tmp_path / "two.vot"))
    with pytest.raises(InputError, match="2 different tables"):
        read_positions(tmp_path / "two.vot")


def test_ds9_regions(read):
    galactic = SKY[1].galactic
    text = (
        'icrs\ncircle(10:00:30,+2:30:00,3") # text={lens A}\n'
        f"galactic;point({galactic.l.deg},{galactic.b.deg})\n"
    )
    for targets in (read(text, name="ds9.reg"), read(f"# Region file format: DS9 version 4.1\n{text}")):
        assert_positions(targets)
        assert list(targets.names) == ["lens A", ""]


@pytest.mark.parametrize(
    "region",
    [
        "image;circle(5,5,3)",
        "physical;circle(5,5,3)",
        "circle(5,5,3i)",
        "polygon(1,1,2,2,1,2)",
        "panda(1,1,0,360,4,1,2,1)",
    ],
)
def test_no_ds9_region_is_skipped(read, region):
    with pytest.raises(InputError, match="save only circles"):
        read(f'icrs\ncircle(150,2,3")\n{region}\n', name="ds9.reg")


def test_other_frames_are_converted(tmp_path):
    old = SKY.fk4
    QTable({"sky": SKY.galactic}).write(tmp_path / "t.ecsv")
    for source in (SKY.galactic, Table({"coord": SKY.galactic}), tmp_path / "t.ecsv"):
        assert_positions(read_positions(source))
    assert_positions(read_positions({"GLON": SKY.galactic.l, "GLAT": SKY.galactic.b}, "GLON,GLAT"))
    for table in (
        Table({"RA (B1950)": old.ra.deg, "Dec (B1950)": old.dec.deg}),
        Table({"ra": old.ra.deg, "dec": old.dec.deg}, meta={"EQUINOX": 1950.0}),
    ):
        assert read_positions(table).sky.separation(SKY).mas.max() < 10


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("ra,dec,RA host,Dec host\n1,1,150.125,2.5\n1,1,15,-0.5\n", "RA host, Dec host"),
        ("Title\nLat;Lon\n2,5;150,125\n-0,5;15\n", ("lon", "lat")),
        ("# lens_hours lens_deg\n10.00833333333 2.5\n1 -0.5\n", "lens_hours,lens_deg"),
        ("A 2.5 150.125 20\nB -0.5 15 21\n", (3, 2)),
        ("u,v,w\nA,150.125,2.5\nB,15,-0.5\n", "2,3"),
        ("ra,dec,ra,dec\n1,1,150.125,2.5\n1,1,15,-0.5\n", "3,4"),
    ],
)
def test_chosen_columns(read, text, columns):
    assert_positions(read(text, columns))


@pytest.mark.parametrize("blank", [",", "nan,NaN", "150.1,", "NA,NA", "--,--", "#N/A,#N/A", "null,None"])
@pytest.mark.parametrize("name", ["B", "#2"])
def test_a_blank_position_keeps_its_row(read, name, blank):
    targets = read(f"name,ra,dec\n{name},{blank}\nA,150.125,2.5\n")
    assert list(targets.names) == [name, "A"]
    assert list(targets.blank) == [True, False]


def test_blanks_keep_their_rows_without_names(read):
    assert list(read("ra,dec\n1,2\n,\n3,4\n").blank) == [False, True, False]
    table = Table({"ra": MaskedColumn([1.0, 0], mask=[False, True], unit="deg"), "dec": [1, 0] * units.deg})
    masked_sky = SkyCoord(Masked([1, 0] * units.deg, [False, True]), [1, 0] * units.deg)
    for source in (table, QTable(table), masked_sky, {"ra": [1, np.nan], "dec": [1, 0]}):
        assert list(read_positions(source).blank) == [False, True]


def test_a_data_frame():
    frame = pytest.importorskip("pandas").DataFrame({"id": [4, 5], "ra": SKY.ra.deg, "dec": SKY.dec.deg})
    assert_positions(read_positions(frame))


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("x,y\n1,2\n", None, "columns are x, y, without ra and dec"),
        ("pmra,pmdec\n1,2\n", None, "without ra and dec"),
        ("A 150 2\n", None, "columns are col1, col2, col3"),
        ("ra,dec\n1,2\n", "a,b", "columns are ra, dec, without a and b"),
        ("ra,dec\n1,2\n", "dec,ra", "swaps the axes"),
        ("ra,dec\n1,2\n", "ra", "two names or numbers"),
        ("ra,dec,RA,DEC\n1,2,3,4\n", None, "several columns are named ra"),
        ("# first Dec, and then RA\n2 15\n", None, "line 2 has 2 cells|do not name each column"),
        ("# l b\n2 15\n", None, "do not name each column"),
        ("ra,dec\n2.2,150.1\n", None, "row 1 has dec = '150.1'"),
        ("ra_h,dec\n150.1,2\n", None, "row 1 has ra_h = '150.1'"),
        ("+02:30:00 10:00:30\n", None, "not a right ascension"),
        ("ra,dec\n1,2\n1,tbd\n", None, "row 2 has dec = 'tbd'"),
        ("ra_hms,dec_dms\n000012.3,000030\n", None, "row 1 has ra_hms"),
        ("ra,dec\n150,1,2,2\n", None, "line 2 has 4 cells for 2 columns"),
        ("name ra dec\nNGC 12 15.1 2.2\n", None, "line 2 has 4 cells for 3 columns"),
        ("name\tra\tdec\tmag\n15.1\t2.2\t20\n", None, "line 2 has 3 cells for 4 columns"),
        ('ra,dec,note\n1,2,"big\n3,4,x\n', None, "line 2 has an unmatched quotation mark"),
        ('ra,dec,note\n1,2,"big\n3,4,5"\n', None, "line 2 has an unmatched quotation mark"),
        ("1,2\nra,dec\n3,4\n", None, "line 1 has a position above the column names"),
        ("ra_h,ra_m,ra_s,dec_deg,dec_m,dec_s\n10,0,24,-0,12,0\n", None, "join them"),
        ("", None, "not a table"),
    ],
)
def test_unusable_tables_name_the_fault(read, text, columns, message):
    with pytest.raises(InputError, match=message):
        read(text, columns)


def test_a_column_that_is_no_angle_is_refused():
    with pytest.raises(InputError, match="x is in pix"):
        read_positions({"x": [1] * units.pix, "y": [1] * units.pix}, "x,y")


@pytest.mark.parametrize("center", [("nan", 2), ("", ""), ("deg", "deg"), SKY, "150", (150, 91)])
def test_a_centre_is_one_position(center):
    with pytest.raises(UsageError, match="one position"):
        read_position(center)


@pytest.mark.parametrize("kind", ["ecsv", "rdb"])
def test_astropys_own_formats_keep_a_row_named_with_a_hash(tmp_path, kind):
    table = Table({"name": ["#1", "B"], "ra": SKY.ra.deg, "dec": SKY.dec.deg}, meta={"comments": ["a note"]})
    table.write(tmp_path / "list.txt", format=f"ascii.{kind}")
    targets = read_positions(tmp_path / "list.txt")
    assert targets.names.tolist() == ["#1", "B"]
    assert targets.sky.separation(SKY).max() < 1 * units.mas


def test_a_failed_look_up_in_the_first_column_is_a_blank_row(tmp_path):
    (tmp_path / "list.csv").write_text("ra,dec,name\n#N/A,#N/A,A\n150.1,2.2,B\n")
    targets = read_positions(tmp_path / "list.csv")
    assert targets.names.tolist() == ["A", "B"]
    assert targets.blank.tolist() == [True, False]


def test_a_column_gives_the_equinox():
    old = SKY.fk4
    rows = {"ra": old.ra.deg, "dec": old.dec.deg}
    assert read_positions({**rows, "Equinox": ["B1950", "1950.0"]}).sky.separation(SKY).max() < 1 * units.mas
    assert read_positions({**rows, "Equinox": [2000, 2000]}).sky.ra.deg == pytest.approx(old.ra.deg)
    with pytest.raises(InputError, match="mixes B1950"):
        read_positions({**rows, "Equinox": [1950, 2000]})
