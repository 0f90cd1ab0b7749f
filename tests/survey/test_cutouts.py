from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import astro_fluxflow as aff
from astro_fluxflow.survey import client

from .server import Reply, fits_reply
from .sky import PIXEL, SATURATION, SEEING, Source

SOUTH, NORTH = (150.1, 2.2), (180.1, 50.0)
# Where four bricks meet, and where a brick's grid is turned from north by most of a degree.
CORNER, POLAR = (150.0, 0.125), (180.02, 79.9)


def fetched(server, place, **options):
    (outcome,) = aff.download(place, server=server.url, debug=True, **{"size": 20, **options})
    return outcome.output


@pytest.mark.parametrize(("place", "side"), [(SOUTH, "south"), (NORTH, "north")])
def test_a_cutout_without_stars_needs_no_option(place, side, server, download, run):
    galaxy = Source(*place, 19, radius=0.8, axis_ratio=0.6)
    server.sources = [galaxy]
    download("--center", *place, "--size", 24, "-o", "field.fits")
    run("superres", "field.fits")
    header = fits.getheader("field_x2.fits")
    assert header["BANDS"] == ",".join(SEEING[side])
    for index, fwhm in enumerate(SEEING[side].values()):
        assert header[f"PSFSRC{index}"] == "extension"
        assert header[f"FWHM{index}"] == pytest.approx(fwhm, rel=0.02)
    for image in ("field.fits", "field_x2.fits"):
        run("photometry", image, "--band", "r", "-o", "rows.ecsv", "--overwrite")
        rows = Table.read("rows.ecsv")
        row = rows[rows["flux"].argmax()]
        assert row["flux"] == pytest.approx(galaxy.flux("r"), rel=0.05)
        assert (
            SkyCoord(row["ra"], row["dec"], unit="deg").separation(SkyCoord(*place, unit="deg")).arcsec < 0.05
        )


def test_the_pixels_are_the_bricks_own_and_the_target_is_in_the_middle(server):
    path = fetched(server, SOUTH, size=0.5 * units.arcmin)
    sent = fits.HDUList.fromstring(server.usual_reply(server.requests[0]).body)
    with fits.open(path, checksum=True) as hdus:
        assert [hdu.name for hdu in hdus[1:]] == ["INVVAR", "MASKBITS", "PSF_G", "PSF_R", "PSF_I", "PSF_Z"]
        assert hdus[0].shape == hdus["INVVAR"].shape == (4, 115, 115)
        x, y = (int(sent[3].header[key] - hdus[0].header[key]) for key in ("CRPIX1", "CRPIX2"))
        np.testing.assert_array_equal(hdus[0].data[1], sent[3].data[y : y + 115, x : x + 115])
        np.testing.assert_allclose(WCS(hdus[0].header).celestial.wcs_world2pix(*SOUTH, 0), 57, atol=0.5)
    assert aff.read_coadd(path).unit == "nanomaggy"


def test_stars_keep_their_flux_and_place_across_four_bricks(server):
    centre = Source(*CORNER, 19)
    server.sources = [centre.moved(east, north) for east in (-35, 35) for north in (-35, 35)]
    coadd = aff.read_coadd(fetched(server, CORNER, size=90, bands="r"))
    sent = fits.HDUList.fromstring(server.usual_reply(server.requests[0]).body)
    assert len({hdu.header["BRICK"] for hdu in sent[1:]}) == 4
    assert coadd.planes[0].coverage > 0.99
    rows, columns = np.indices(coadd.shape)
    for star in server.sources:
        x, y = coadd.wcs.wcs_world2pix(star.ra, star.dec, 0)
        radius = np.hypot(columns - x, rows - y) * PIXEL
        assert coadd.data[radius < 5].sum() == pytest.approx(star.flux("r"), rel=0.02)
        core = coadd.data * np.exp(-(radius**2))
        np.testing.assert_allclose(
            [np.average(axis, weights=core) for axis in (columns, rows)], [x, y], atol=0.05
        )


@pytest.mark.parametrize("place", [SOUTH, POLAR])
def test_the_mask_lies_on_the_saturated_pixels(place, server):
    server.sources = [Source(*place, 13).moved(50, 50)]
    path = fetched(server, place, size=120, bands="r")
    saturated = fits.getdata(path) > SATURATION
    flagged = fits.getdata(path, "MASKBITS") & 8 != 0
    assert saturated.sum() > 30
    assert flagged.sum() == pytest.approx(saturated.sum(), rel=0.1)
    np.testing.assert_allclose(np.argwhere(flagged).mean(0), np.argwhere(saturated).mean(0), atol=0.55)
    assert np.asarray(aff.read_coadd(path).planes[0].saturated)[flagged].all()


@pytest.mark.parametrize(
    ("place", "layer", "bands", "asked", "written"),
    [
        ((180, 32.37), "ls-dr10", None, "ls-dr10-south", "griz"),
        ((180, 32.38), "ls-dr10", None, "ls-dr9-north", "grz"),
        ((10, 33), "ls-dr10", None, "ls-dr10-south", "griz"),
        ((180, 31), "ls-dr9-north", "z,g", "ls-dr9-north", "gz"),
        (SOUTH, "ls-dr11", "i", "ls-dr11-south-griz", "i"),
        (NORTH, "ls-dr11", ["i", "r"], "ls-dr11-north", "r"),
    ],
)
def test_one_side_is_asked_for_and_recorded(place, layer, bands, asked, written, server):
    path = fetched(server, place, layer=layer, bands=bands)
    assert {request.query["layer"] for request in server.requests} == {asked}
    assert asked.upper().startswith("LS-" + fits.getval(path, "VERSION").upper())
    assert "".join(aff.read_coadd(path).bands) == written


def test_a_band_without_data_or_a_psf_is_left_out_and_named(server, download):
    def without_z(request):
        if request.kind == "psf":
            return fits_reply(fits.HDUList.fromstring(server.usual_reply(request).body)[:-1])
        return None

    server.missing_bands = "g"
    server.intercept = without_z
    assert "no data or PSF in gz" in download("--center", *SOUTH, "--size", 10, "-o", "a.fits").output
    assert aff.read_coadd("a.fits").bands == ("r", "i")


def test_names_stay_text_and_files_stay_in_the_folder(server, download, run):
    names = ["../../up", "Ωmega Cen", "007", "CON", ".hidden", "a-psf.fits", "x" * 300, "=A1"]
    Table({"name": names, "ra": 150 + np.arange(8) / 10, "dec": [2.2] * 8}).write("targets.ecsv")
    download("--targets", "targets.ecsv", "--size", 8, "--bands", "r", "--output-dir", "new/cutouts")
    assert {path.parent for path in Path().rglob("*.fits")} == {Path("new/cutouts")}
    run("superres", "new/cutouts", "--output-dir", "sharp", "--threads", 1)
    kept = [fits.getval(path, "OBJECT").encode().decode("unicode_escape") for path in Path("sharp").iterdir()]
    assert sorted(kept) == sorted(names)


def test_targets_of_one_name_or_none_get_their_own_files(server):
    alike = Table({"name": ["A", "a"], "ra": [150, 151], "dec": [2, 2]})
    unnamed = SkyCoord([150, 151], [2, -2], unit="deg")
    outcomes = [each for t in (alike, unnamed) for each in aff.download(targets=t, size=5, server=server.url)]
    assert [each.output.name.split("_")[1] for each in outcomes] == [
        "1-A",
        "2-a",
        "150.0000+2.0000",
        "151.0000-2.0000",
    ]


def test_it_names_itself_and_keeps_a_password_out_of_the_file(server):
    (outcome,) = aff.download(SOUTH, size=5, server=server.url.replace("//", "//me:secret@") + "/")
    assert [request.kind for request in server.requests] == ["image", "psf", "mask"]
    assert all(request.agent.startswith("astro-fluxflow/") for request in server.requests)
    assert fits.getval(outcome.output, "SERVER") == server.url


def test_cutouts_default_to_the_viewer_and_bricks_to_the_archive(server, monkeypatch):
    monkeypatch.setattr(client, "VIEWER", f"{server.url}/viewer")
    monkeypatch.setattr(client, "ARCHIVE", f"{server.url}/archive")
    aff.download(SOUTH)
    aff.download(brick="1501p022", bands="r")
    assert [request.path.split("/")[1] for request in server.requests] == ["viewer", "archive"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give one of"),
        ("--center 150 2 --brick 1501p022", "give one of"),
        ("--center 150 200", "one position"),
        ("--center 150 2 --size 800", "from 5 to 600"),
        ("--center 150 2 --size nan", "from 5 to 600"),
        ("--center 150 2 --layer hsc-dr3", "no layer"),
        ("--center 150 2 --bands gy", "choose from griz"),
        ("--center 150 2 --bands i --layer ls-dr9", "choose from grz"),
        ("--center 150 2 --server localhost", "an address like"),
        ("--center 150 2 -o a.fits --output-dir b", "one cutout"),
        ("--brick 1501p022 --size 30", "comes whole"),
        ("--brick ../1501p022", "not a brick's name"),
        ("--brick 1502p022", "is 1503p022"),
    ],
)
def test_a_wrong_option_is_refused_before_any_request(arguments, message, server, download):
    assert message in download(*arguments.split(), status=2).output
    assert not server.requests
    assert not list(Path().iterdir())


def test_real_replies_give_a_file_that_needs_no_option(server, real_sky):
    replies = {
        kind: Reply(200, (real_sky / "colour" / f"{name}_59.1067_-30.4848.fits").read_bytes())
        for kind, name in (("image", "cutout"), ("psf", "copsf"))
    }
    server.intercept = lambda request: replies.get(request.kind)
    result = aff.superresolve(fetched(server, (59.1067, -30.4848), layer="ls-dr9", size=30))
    assert [result.header[f"FWHM{index}"] for index in range(3)] == pytest.approx(
        [1.05, 0.95, 0.91], abs=0.01
    )
    assert all(result.header[f"CHISQ{index}"] < 1.1 for index in range(3))
