"""The manual's page of header cards lists those that are written, and no others."""

import re
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import astro_fluxflow as aff

from ... import fields

PAGE = Path(__file__).parents[3] / "docs" / "header.rst"
COPIED = ("OBJECT", "TELESCOP", "INSTRUME", "SURVEY", "BRICK", "BRICKNAM", "MJD_MEAN")


def listed_cards():
    """Return the names that start the rows of the page's tables, with a pattern for each."""
    starts = re.findall(r"^(?:``\w+`` {2,})+", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    names = set(re.findall(r"\w+", " ".join(starts)))
    return {name: re.compile(re.sub("[a-z]", r"\\d+", name)) for name in names}


def write_brick(folder, band):
    image = fields.star_field((48, 48))[0]
    header = fields.header(image.shape, FILTER=band, **dict.fromkeys(COPIED, "text"))
    maps = {
        "maskbits": np.zeros(image.shape, np.int16),
        f"invvar-{band}": np.full(image.shape, fields.NOISE**-2),
        f"psfsize-{band}": np.full(image.shape, 1.4),
        f"image-{band}": image,
    }
    for kind, values in maps.items():
        path = folder / f"legacysurvey-1501p022-{kind}.fits"
        fits.writeto(path, values, header if "image" in kind else fields.header(image.shape), overwrite=True)
    return path


@pytest.fixture(scope="module")
def written_cards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cards")
    bricks = [write_brick(folder, band) for band in "gr"]
    psf = folder / "psf.fits"
    fits.writeto(psf, fields.psf())
    aff.superresolve_many(
        bricks, join=True, samples=2, wcs=bricks[0], psf=psf, output=folder / "cube_x2.fits", debug=True
    )
    with fits.open(bricks[0]) as blue, fits.open(bricks[1]) as red:
        aff.superresolve([blue, red], band="r", fwhm={"g": 1.1, "r": 1.1}, output=folder / "band_x2.fits")
    for model in ("fluxflow", "firm"):
        aff.superresolve(bricks[0], model=model, steps=1, output=folder / f"{model}_x2.fits")
    keys = set()
    for path in folder.glob("*_x2.fits"):
        with fits.open(path) as hdus:
            keys.update(*(hdu.header for hdu in hdus))
    return keys


def test_every_written_card_is_on_the_page(written_cards):
    patterns = listed_cards().values()
    assert {key for key in written_cards if not any(each.fullmatch(key) for each in patterns)} == set()


def test_every_card_on_the_page_is_written(written_cards):
    unused = {name for name, each in listed_cards().items() if not any(map(each.fullmatch, written_cards))}
    assert unused == set()
