from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from matplotlib.figure import Figure

from astro_fluxflow import InputError, measure, superresolve
from astro_fluxflow.plotting import comparison

from .. import fields


def pictures(figure):
    return [np.asarray(axes.images[0].get_array(), float) for axes in figure.axes[:3]]


def test_input_and_output_share_one_stretch_and_one_sky(scale):
    shape = (96, 96)
    result = superresolve(
        fields.hdus(fields.galaxy(shape, 48, 48, 900, 4) + fields.noise(shape)), scale=scale, fwhm=1.1
    )
    figure = result.plot()
    before, after, _ = pictures(figure)
    assert after[30 * scale : 40 * scale, 30 * scale : 60 * scale].mean() == pytest.approx(
        before[30:40, 30:60].mean(), abs=2.5
    )
    first, *others = (axes.wcs.pixel_to_world(-0.5, -0.5) for axes in figure.axes[:3])
    assert all(first.separation(each).arcsec < 1e-6 for each in others)
    assert result._repr_png_().startswith(b"\x89PNG")
    assert "chi-square" in repr(result)


def test_three_bands_are_in_colour_by_wavelength():
    shape = (64, 64)
    cube = np.array(
        [fields.galaxy(shape, 32, 32, flux, 1) + fields.noise(shape, flux) for flux in (1, 90, 2)]
    )
    result = superresolve(fields.hdus(cube, fields.viewer_header(shape, "rzg")), fwhm=1.1)
    red, green, blue = pictures(result.plot())[1][64, 64]
    assert red > 3 * max(green, blue)


def test_a_large_image_shows_a_cutout_with_data_or_the_one_asked_for(monkeypatch):
    monkeypatch.setattr(comparison, "_WIDEST", 64 * fields.PIXEL)
    image = fields.noise((64, 320))
    image[:, 100:260] = np.nan
    result = superresolve(fields.hdus(image), fwhm=1.1)
    assert np.mean(pictures(result.plot())[2] != 0) > 0.5
    figure = result.plot(center=(place := result.coadd.wcs.pixel_to_world(30, 30)), size=5.5)
    assert figure.axes[0].wcs.world_to_pixel(place) == pytest.approx((10, 10))


def test_the_preview_replaces_nothing_unasked(run, field_file):
    Path("field_x2.png").write_text("mine")
    assert "--overwrite" in run("superres", field_file, "--preview", status=1).stderr
    assert not Path("field_x2.fits").exists()
    run("superres", field_file, "--preview", "--overwrite")
    assert Path("field_x2.png").read_bytes().startswith(b"\x89PNG")


def test_the_numbers_of_a_catalogue_stand_on_its_sources(field_file, scale):
    result = superresolve(field_file, scale=scale)
    catalog = measure(result)
    labels = result.plot(catalog=catalog).axes[1].texts
    assert [each.get_text() for each in labels] == ["1", "2", "3", "4"]
    positions = np.transpose([catalog["x"].value, catalog["y"].value])
    assert np.array([each.xy for each in labels]) == pytest.approx(positions, abs=0.01)
    center = catalog["ra"][2].value, catalog["dec"][2].value
    (label,) = result.plot(center=center, size=8, catalog=catalog).axes[1].texts
    assert label.get_text() == "3"
    assert not result.plot(catalog=catalog[:0]).axes[1].texts
    with pytest.raises(InputError, match="id column"):
        result.plot(catalog=catalog["ra", "dec"])


def test_the_previews_numbers_are_those_that_photometry_gives(run, field_file, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    run("superres", field_file, "--preview", "--preview-catalog")
    run("photometry", "field_x2.fits", "-o", "field.ecsv")
    assert Path("field_x2_catalog.png").exists()
    plain, numbered = (figure.axes[1].texts for figure in figures)
    assert not plain
    expected = Table.read("field.ecsv")
    assert [(int(each.get_text()), *each.xy) for each in numbered] == [
        pytest.approx(row, abs=0.01) for row in expected.iterrows("id", "x", "y")
    ]
