import base64
import io
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from astropy.table import Table

import astro_fluxflow as aff

from .. import fields

SHAPE = (80, 80)
NAMES = ["J10 <b>Zoë</b> & 'co' {{ 1 }}", '=1+1, "two"', "J9 </script> λ\\β"]


def lens(bands="grz", galaxy_fluxes=(6, 25, 60), companion_fluxes=(1.5, 1, 1)):
    """A red galaxy in the middle, and a blue source 8 pixels above it."""
    cube = [
        fields.galaxy(SHAPE, 39.5, 39.5, flux, 1, 0.7, 30)
        + fields.star(SHAPE, 47.75, 39.75, companion)
        + fields.noise(SHAPE, seed)
        for seed, (_, flux, companion) in enumerate(zip(bands, galaxy_fluxes, companion_fluxes, strict=False))
    ]
    return fields.hdus(np.array(cube), fields.viewer_header(SHAPE, bands))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.texts = []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharp")
    for index, (name, fwhm) in enumerate(zip(NAMES, (1.1, 2.6, 1.0), strict=True)):
        aff.superresolve(lens(), fwhm=fwhm, cards={"OBJECT": name}, output=folder / f"{index}_x2.fits")
    return folder


def test_subtracting_the_central_galaxy_leaves_its_companion(scale):
    views = aff.gallery_views(aff.superresolve(lens(), fwhm=1.1, scale=scale))
    galaxy = np.s_[37 * scale : 43 * scale, 37 * scale : 43 * scale]
    companion = np.s_[47 * scale : 49 * scale, 39 * scale : 41 * scale]
    sky = views["output"][: 10 * scale].mean()
    red, _, blue = views["output"][galaxy].mean(axis=(0, 1))
    assert red > 1.5 * blue
    assert abs(views["subtracted"][galaxy].mean() - sky) < 0.3 * (views["output"][galaxy].mean() - sky)
    red, _, blue = views["subtracted"][companion].mean(axis=(0, 1))
    assert blue > max(1.5 * red, 4 * sky)
    # On blank sky the residual is the input's noise.
    assert views["residual"][:20].std() == pytest.approx(views["input"][:20].std(), rel=0.1)


def test_two_bands_are_in_colour():
    red, _, blue = aff.gallery_views(aff.superresolve(lens("gr"), fwhm=1.1))["input"][40, 40]
    assert red > 1.5 * blue


def test_a_centre_without_a_source_has_nothing_subtracted(folder):
    center = aff.Result.read(folder / "0_x2.fits").coadd.wcs.pixel_to_world(12, 12)
    assert list(aff.gallery_views(folder / "0_x2.fits", center=center, size=5)) == [
        "input",
        "output",
        "residual",
    ]


def test_the_page_holds_its_pictures_and_keeps_names_as_text(run, folder):
    run("gallery", folder, "-o", "page.html")
    page = Page("page.html")
    assert all(name in page.texts for name in NAMES)
    assert [tag for tag, _ in page.tags if tag in ("b", "script", "link", "a")] == ["script"]
    assert "150.10000 +2.20000" in page.texts
    assert any("g\xa02.60″" in text for text in page.texts)
    assert any("trained only for seeing" in text for text in page.texts)
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 12
    for source, view in zip(sources, aff.gallery_views(folder / "0_x2.fits").values(), strict=False):
        picture = PIL.Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/jpeg;base64,"))))
        assert abs(np.asarray(picture, float)[::-1] - view).mean() < 8


def test_a_bad_input_fails_alone_and_the_page_says_so(run, folder, field_file):
    errors = run(
        "gallery", folder / "0_x2.fits", field_file, "absent.fits", "-o", "page.html", status=1
    ).stderr
    assert "not a sharpened image" in errors
    page = Page("page.html")
    assert [tag for tag, _ in page.tags].count("article") == 1
    assert "Inputs that could not be shown: 2" in page.texts
    run("gallery", field_file, "-o", "empty.html", status=1)
    assert not Path("empty.html").exists()


def test_processes_draw_the_same_page(folder, tmp_path, monkeypatch):
    aff.gallery(folder, tmp_path / "page.html", threads=1)
    alone = (tmp_path / "page.html").read_bytes()
    monkeypatch.setattr("astro_fluxflow.batch.executors._process_count", lambda *_, **__: 2)
    outcomes = aff.gallery(folder, tmp_path / "page.html", threads=2, overwrite=True)
    assert [each.status for each in outcomes] == 3 * ["done"]
    assert (tmp_path / "page.html").read_bytes() == alone


def test_the_page_replaces_nothing_unasked(run, folder):
    Path("page.html").write_text("mine")
    assert "--overwrite" in run("gallery", folder, "-o", "page.html", status=1).stderr
    assert ".html" in run("gallery", folder, "-o", folder / "0_x2.fits", "--overwrite", status=2).stderr
    assert Path("page.html").read_text() == "mine"


def test_grades_are_given_kept_sorted_and_saved_in_a_browser(folder, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    aff.gallery(folder, tmp_path / "page.html")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        complaints = []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((tmp_path / "page.html").as_uri())
        for key in "1j3":
            page.keyboard.press(key)
        # A key grades no row that is off the screen.
        page.set_viewport_size({"width": 1200, "height": 250})
        page.evaluate("scrollTo(0, 0)")
        page.keyboard.press("0")
        page.reload()
        names = page.locator("article:not([hidden]) h2")
        page.select_option("#sort", "grade")
        assert names.all_text_contents() == [NAMES[2], NAMES[0], NAMES[1]]
        page.select_option("#show", "ungraded")
        assert names.all_text_contents() == [NAMES[1]]
        page.select_option("#show", "all")
        page.type("#search", "j10")
        assert names.all_text_contents() == [NAMES[0]]
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / "grades.csv")
    assert not complaints
    grades = Table.read(tmp_path / "grades.csv", encoding="utf-8")
    assert grades["name"].tolist() == [NAMES[0], "'" + NAMES[1], NAMES[2]]
    assert grades["grade"].tolist() == [1, None, 3]
    assert len(aff.measure(folder / "0_x2.fits", positions=tmp_path / "grades.csv")) == 3


def test_no_option_is_named_that_the_gallery_lacks(run):
    cards = fields.header(SHAPE)
    for key in ("BUNIT", "MAGZERO", "SURVEY"):
        cards.remove(key, ignore_missing=True)
    image = fields.star(SHAPE, 40, 40, 30) + fields.noise(SHAPE)
    aff.superresolve(fields.hdus(image, cards), psf=fields.psf()).write("raw_x2.fits")
    said = run("gallery", "raw_x2.fits", "-o", "page.html").stderr
    assert "no zero point" in said
    assert "--zero-point" not in said
