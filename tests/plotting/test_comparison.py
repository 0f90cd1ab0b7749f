from pathlib import Path

import numpy as np
import pytest

from astro_fluxflow import superresolve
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
        before[30:40, 30:60].mean(), abs=0.01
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
    monkeypatch.setattr(comparison, "_WIDEST", 64)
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
