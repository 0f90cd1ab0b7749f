"""Bands that are sharpened together."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from astro_fluxflow import InputError, Result, superresolve

from .. import fields

SHAPE = (96, 96)
SEEING = {"g": 1.3, "r": 1.1, "z": 1.0}
PSFS = {band: fields.psf(fwhm) for band, fwhm in SEEING.items()}


def cube_of(draw, bands="grz", shape=SHAPE):
    """Observe ``draw(band, fwhm)`` in each band, with noise that depends only on the band."""
    planes = [draw(band, SEEING[band]) + fields.noise(shape, ord(band)) for band in bands]
    return fields.hdus(np.array(planes), fields.viewer_header(shape, bands))


def disc(_, fwhm):
    return fields.galaxy(SHAPE, 48, 48, 15, 1.5, 0.6, 30, fwhm)


def colour_scatter(cube):
    """Return the light-weighted RMS of g - z over the disc, whose true colour is zero."""
    g, r, z = cube[:, 72:120, 72:120].clip(1e-4)
    return np.sqrt(np.average((2.5 * np.log10(g / z)) ** 2, weights=r))


def test_a_galaxy_of_one_colour_is_not_speckled():
    together, alone = (superresolve(cube_of(disc), psf=PSFS, separate=each) for each in (False, True))
    assert colour_scatter(together.data) < 0.6 * colour_scatter(alone.data)
    assert (together.header["JOINT"], alone.header["JOINT"]) == (True, False)


def test_the_order_of_the_bands_does_not_matter(scale):
    first, second = (superresolve(cube_of(disc, bands), psf=PSFS, scale=scale) for bands in ("grz", "zgr"))
    np.testing.assert_allclose(second.data[[1, 2, 0]], first.data, rtol=1e-3, atol=0.02 * fields.NOISE)


def test_a_separate_band_is_the_band_sharpened_alone():
    cube = cube_of(disc)
    alone = superresolve(fields.hdus(cube[0].data[1]), psf=PSFS["r"])
    np.testing.assert_allclose(superresolve(cube, psf=PSFS, separate=True).data[1], alone.data, atol=1e-6)


@pytest.mark.parametrize("lit", ["g", "z", "rz"])
def test_a_source_stays_in_the_bands_that_show_it(lit, scale):
    def draw(band, fwhm):
        return disc(band, fwhm) + (band in lit) * fields.star(SHAPE, 40, 56, 3.0, fwhm)

    with_it, without = (superresolve(cube_of(each), psf=PSFS, scale=scale).data for each in (draw, disc))
    for band, added in zip("grz", with_it - without, strict=True):
        flux = fields.aperture(added, 40, 56, 0.8, scale)[0]
        assert flux == pytest.approx(3.0 * (band in lit), abs=0.2), band


def test_a_band_that_covers_a_corner_leaves_no_seam_and_loses_no_flux():
    shape = (160, 240)
    places = fields.grid(shape, 40)

    def draw(band, fwhm):
        stars = sum(fields.star(shape, y, x, 5.0, fwhm) for y, x in places)
        stars[:, : 120 * (band == "g")] = np.nan
        stars[: 80 * (band == "g")] = np.nan
        return stars

    whole, tiled = (superresolve(cube_of(draw, shape=shape), psf=PSFS, tile_size=n) for n in (400, 48))
    np.testing.assert_allclose(tiled.data, whole.data, rtol=1e-3, atol=0.03 * fields.NOISE)
    assert not whole.data[0, :, :230].any()
    for y, x in places:
        fluxes = [fields.aperture(image, y, x, 1.5, 2)[0] for image in whole.data[int(y < 80 or x < 120) :]]
        assert fluxes == pytest.approx([5.0] * len(fluxes), rel=0.06)


def test_more_bands_than_were_trained_on_keep_their_fluxes():
    fluxes = np.geomspace(1, 100, 9)
    planes = [
        fields.star(SHAPE, 48, 48, flux) + fields.noise(SHAPE, seed) for seed, flux in enumerate(fluxes)
    ]
    cube = fields.hdus(np.array(planes), fields.viewer_header(SHAPE, "ugrizyjhk"))
    together, alone = (
        [
            fields.aperture(image, 48, 48, 0.8, 2)[0]
            for image in superresolve(cube, fwhm=1.1, separate=each).data
        ]
        for each in (False, True)
    )
    assert together == pytest.approx(alone, rel=0.03)
    assert together == pytest.approx(fluxes, rel=0.12)


def test_std_needs_no_samples_and_is_stored(run):
    cube_of(disc).writeto("cube.fits")
    run("superres", "cube.fits", "--fwhm", 1.1, "--std")
    stored = Result.read("cube_x2.fits")
    sampled = superresolve("cube.fits", fwhm=1.1, samples=2)
    assert stored.samples is None
    np.testing.assert_array_equal(stored.data, superresolve("cube.fits", fwhm=1.1).data)
    np.testing.assert_array_equal(fits.getdata("cube_x2.fits", "STD"), sampled.std)
    np.testing.assert_array_equal(stored.std, sampled.std)


@pytest.mark.parametrize(
    ("model", "remedy"),
    [("firm", "leave out std"), (Path(__file__).parents[1] / "data/format1/model.onnx", "give samples")],
    ids=["published", "single-band"],
)
def test_a_model_without_errors_of_its_own_refuses_std(field_file, model, remedy):
    with pytest.raises(InputError, match=remedy):
        superresolve(field_file, model=model, std=True)


@pytest.mark.parametrize("where", [{}, {"center": (150.1, 2.2), "size": 12}], ids=["whole", "cutout"])
def test_one_band_is_informed_by_the_others_unless_it_is_separate(where):
    cube = cube_of(disc)
    for separate in (False, True):
        one = superresolve(cube, psf=PSFS, band="r", separate=separate, **where)
        expected = superresolve(cube, psf=PSFS, separate=separate, **where).data[1]
        np.testing.assert_allclose(one.data, expected, rtol=1e-3, atol=0.02 * fields.NOISE)
        assert one.header.get("JOINTOF") == (None if separate else "g,z")


@pytest.mark.parametrize("seeing", [{"fwhm": 1.1}, {"psf": PSFS["r"]}, {"fwhm": {"r": 1.1}}])
def test_one_bands_seeing_is_not_given_to_the_others(seeing):
    starless = cube_of(disc)
    one = superresolve(starless, band="r", **seeing)
    assert "JOINTOF" not in one.header
    np.testing.assert_array_equal(one.data, superresolve(starless, band="r", separate=True, **seeing).data)

    def stars(_, fwhm):
        return sum(fields.star(SHAPE, y, x, 30, fwhm) for y, x in fields.grid(SHAPE, 48))

    assert superresolve(cube_of(stars), band="r", **seeing).header["JOINTOF"] == "g,z"


def write_bands(folder, name, bands="grz", ra=150.1):
    folder.mkdir(exist_ok=True)
    for band, image in zip(bands, cube_of(disc, bands)[0].data, strict=True):
        fields.hdus(image, fields.header(SHAPE, FILTER=band, CRVAL1=ra)).writeto(folder / name.format(band))


def test_join_makes_one_cube_of_listed_files(run, tmp_path):
    write_bands(tmp_path, "{}.fits")
    line = "superres", "g.fits", "r.fits", "z.fits", "--join", "--fwhm", 1.1
    run(*line)
    np.testing.assert_array_equal(fits.getdata("grz_x2.fits"), superresolve(cube_of(disc), fwhm=1.1).data)
    assert "kept" in run(*line, "--resume").stderr
    fits.setval("z.fits", "OBJECT", value="changed")
    assert "replaced" in run(*line, "--resume").stderr
    assert "input" in run(*line, "-o", "z.fits", "--overwrite", status=1).stderr


def test_join_refuses_a_listed_file_of_other_sky(run, tmp_path):
    write_bands(tmp_path, "{}.fits", "gr")
    write_bands(tmp_path, "{}.fits", "z", ra=20.0)
    assert (
        "other sky" in run("superres", "g.fits", "r.fits", "z.fits", "--join", "--fwhm", 1.1, status=1).stderr
    )


def test_join_groups_the_files_of_a_folder_by_their_sky(run, tmp_path):
    write_bands(tmp_path / "in", "lens-{}-sci.fits")
    write_bands(tmp_path / "in", "host_{}.fits", "zg", ra=150.102)
    (tmp_path / "in" / "broken.fits").write_text("not FITS")
    run("superres", "in", "--join", "--fwhm", 1.1, "--output-dir", "out", "--threads", 1, status=1)
    found = {path.name: Result.read(path).bands for path in (tmp_path / "out").iterdir()}
    assert found == {"lens-grz-sci_x2.fits": ("g", "r", "z"), "host_gz_x2.fits": ("g", "z")}
