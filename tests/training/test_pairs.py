from pathlib import Path

import numpy as np
import pytest
import torch
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from click.testing import CliRunner
from scipy import ndimage

from astro_fluxflow import superresolve
from astro_fluxflow.cli import main
from astro_fluxflow.evaluation import images as pictures
from astro_fluxflow.runtime.model import load_model
from astro_fluxflow.training import pairs
from astro_fluxflow.training.calibration import clipping_limits, fit_gaussian
from astro_fluxflow.training.checkpoint import load_checkpoint
from astro_fluxflow.training.pair_batches import PairBatches
from astro_fluxflow.training.settings import Settings
from astro_fluxflow.training.trainers import FluxFlowTrainer
from astro_fluxflow.training.weights import read_weights

from .. import fields

SIDE, SEEING_SIGMA, EAST, NORTH = 144, 1.8, 0.2, -0.1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Write a ground image, a turned and displaced HST image in its own units, and their pair set."""
    path, rng = tmp_path_factory.mktemp("pairs"), np.random.default_rng(0)
    sky = np.zeros((4 * SIDE,) * 2)
    sky[*np.rint(4 * fields.grid((SIDE, SIDE), 24).T).astype(int)] = 5
    sky = ndimage.gaussian_filter(sky, 1.5)
    ground = fields.binned(ndimage.gaussian_filter(sky, 4 * SEEING_SIGMA), 4) + fields.noise((SIDE, SIDE))
    fields.hdus(ground).writeto(path / "ground.fits")
    step = fields.PIXEL / 4 / 3600
    turned = {
        "CD1_1": 0.0,
        "CD2_2": 0.0,
        "CD1_2": step,
        "CD2_1": step,
        "BUNIT": "electrons/s",
        "MAGZERO": 25.0,
    }
    cards = fields.header(sky.shape, CRVAL1=150.1 + EAST / 3600, CRVAL2=2.2 + NORTH / 3600, **turned)
    space, weight = np.rot90(10 * sky) + rng.normal(0, 2e-3, sky.shape), np.full(sky.shape, 25e4)
    weight[300:310] = 0
    fields.hdus(space, cards).writeto(path / "hst.fits")
    fields.hdus(weight, cards).writeto(path / "wht.fits")
    names = [str(path / f"{name}.fits") for name in ("ground", "hst", "wht", "pairs")]
    line = [
        "pairs",
        *names[:2],
        "--hst-weight",
        names[2],
        "-o",
        names[3],
        "--size",
        "32",
        "--test-fraction",
        "0.25",
    ]
    assert CliRunner().invoke(main, line, catch_exceptions=False).exit_code == 0
    return path


def test_patches_are_aligned_calibrated_labelled_and_split(folder):
    table, sources = (Table.read(folder / "pairs.fits", name) for name in ("PATCHES", "SOURCES"))
    ground, sharp, weight, labels = (
        fits.getdata(folder / "pairs.fits", name) for name in ("GROUND", "SHARP", "SHARPIV", "LABELS")
    )
    assert (ground.shape, sharp.shape) == ((16, 32, 32), (16, 64, 64))
    np.testing.assert_allclose([table["offset_east"] - EAST, table["offset_north"] - NORTH], 0, atol=0.02)
    whole = (weight > 0).all(axis=(1, 2))
    assert 0 < whole.sum() < 16
    for low, high in zip(ground[whole], sharp[whole], strict=True):
        blurred = fields.binned(ndimage.gaussian_filter(high, 2 * SEEING_SIGMA), 2)
        assert np.std((low - blurred)[6:-6, 6:-6]) < 1.5 * fields.NOISE
    nearest = (np.rint(sources[axis]).astype(int) for axis in "yx")
    assert np.mean(labels[sources["patch"], *nearest] == sources["label"]) > 0.9
    train, test = (table["dec"][table["split"] == name] for name in ("train", "test"))
    assert (len(train), len(test)) == (12, 4)
    assert train.max() < test.min()


def test_the_mosaic_is_read_in_blocks_and_shared_sky_never_trains(folder, run, monkeypatch):
    sizes, take = [], pictures.take_band
    monkeypatch.setattr(pairs, "_BLOCK", 64)
    monkeypatch.setattr(
        pictures, "take_band", lambda *given: sizes.append(given[1].data[given[2]].size) or take(*given)
    )
    run("pairs", *2 * [folder / "ground.fits", folder / "hst.fits"], "-o", "twice.fits", "--size", 32)
    assert max(sizes) < 0.55 * (4 * SIDE) ** 2
    table = Table.read("twice.fits", "PATCHES")
    train, test = (
        {(row["ra"], row["dec"]) for row in table if row["split"] == name} for name in ("train", "test")
    )
    assert train
    assert test
    assert train.isdisjoint(test)


def batches(folder):
    return PairBatches(folder / "pairs.fits", Settings(scale=2), torch.device("cpu"))


def test_the_normalisation_and_the_gaussian_are_fitted_to_the_training_split(folder):
    with fits.open(folder / "pairs.fits") as hdus:
        train = hdus["PATCHES"].data["split"] == "train"
        pixels = [hdus[name].data[train][hdus[f"{name}IV"].data[train] > 0] for name in ("GROUND", "SHARP")]
    expected = [np.quantile(each, [0.002, 0.998]) for each in pixels]
    np.testing.assert_allclose(clipping_limits(batches(folder), [0.002] * 2), expected, rtol=0.03)
    assert fit_gaussian(batches(folder)) == pytest.approx(2 * SEEING_SIGMA, rel=0.04)


def test_each_weight_of_the_loss_can_be_switched_off(folder):
    losses, limits = set(), {"observed_range": (0, 0.2), "sharp_range": (0, 0.5)}
    batch = batches(folder)(np.random.default_rng(0), 12)
    for options in ({}, {"no_weight_map": True}, {"no_source_weight": True}):
        trainer = FluxFlowTrainer(Settings.for_recipe("fluxflow", scale=2, **options), limits)
        losses.add(trainer.loss(lambda features: 0 * features, batch, np.random.default_rng(0), 0, 0).item())
    assert len(losses) == 3


@pytest.mark.parametrize(
    "options", ["fluxflow --widths 2 --bridge --fit-sigma --crop 16", "firm --widths 4,4,4"]
)
def test_a_published_recipe_trains_on_pairs_and_runs(options, folder, run):
    run(
        "train",
        "--data",
        folder / "pairs.fits",
        "-o",
        "run.pt",
        "--epochs",
        0.5,
        "--batch-size",
        2,
        "--recipe",
        *options.split(),
    )
    assert load_checkpoint(Path("run.pt"))["step"] == 3
    run("export", "run.pt", "-o", "model.onnx")
    result = superresolve(folder / "ground.fits", model="model.onnx", steps=1)
    assert np.isfinite(result.data).all()
    assert (result.header["RECIPE"], result.header["TRAINED"]) == (options.split()[0], "12 pairs of images")


@pytest.mark.parametrize("model", ["default", "fluxflow", "firm"])
def test_fine_tuning_starts_from_the_model(model, folder, run):
    run(
        "train",
        "--data",
        folder / "pairs.fits",
        "-o",
        "run.pt",
        "--from",
        model,
        "--steps",
        2,
        "--batch-size",
        1,
    )
    tuned, original = read_weights(Path("run.pt")), load_model(model, 2, "cpu", 1)
    features = np.random.default_rng(0).random((1, tuned.trainer.recipe.channels(2)[0], 96, 96), np.float32)
    before, after = original(features), tuned.module.eval()(torch.tensor(features)).detach().numpy()
    assert 0 < np.abs(after - before).mean() < 0.1 * np.abs(before).mean()


def test_the_other_bands_of_a_cube_inform_the_fine_tuning(folder, run):
    ground = fits.getdata(folder / "ground.fits")
    bluer = 0.5 * ground + fields.noise(ground.shape, 1)
    bluer[:72] = np.nan
    fields.hdus(np.array([bluer, ground]), fields.viewer_header(ground.shape, "gi")).writeto("cube.fits")
    line = "pairs", "cube.fits", folder / "hst.fits", "-o", "pairs.fits", "--size", 32
    assert "--band" in run(*line, status=1).stderr
    run(*line, "--band", "i")
    others = Table.read("pairs.fits", "OTHERS")
    assert (len(others), set(others["band"])) == (8, {"g"})
    own = fits.getdata("pairs.fits", "GROUND")[others["patch"]]
    assert np.std(fits.getdata("pairs.fits", "OTHER") - 0.5 * own) < 1.1 * fields.NOISE

    batch = batches(Path())(np.random.default_rng(0), 16, joint=True)
    assert len(batch.truth) > batch.truth_weight.any((1, 2)).sum() == 16
    run(
        "train", "--data", "pairs.fits", "-o", "run.pt", "--from", "default", "--steps", 10, "--batch-size", 2
    )
    run("export", "run.pt", "-o", "model.onnx")
    tuned, original = (superresolve("cube.fits", model=each, std=True) for each in ("model.onnx", "default"))
    assert tuned.header["JOINT"]
    assert 0 < abs(tuned.data - original.data).sum() < 0.3 * original.data.sum()


@pytest.mark.parametrize(
    ("cards", "message"), [({"CRVAL2": 3.0}, "shares under"), ({"BUNIT": "e"}, "--hst-zero-point")]
)
def test_an_unusable_mosaic_is_refused(cards, message, folder, run):
    fields.hdus(fields.noise((99, 99)), fields.header((99, 99), 0.1, **cards)).writeto("hst.fits")
    assert (
        message
        in run("pairs", folder / "ground.fits", "hst.fits", "-o", "p.fits", "--size", 32, status=1).stderr
    )
    assert not Path("p.fits").exists()


def test_the_offsets_of_real_pairs_are_recovered(real_sky, run):
    listed = Table.read(real_sky / "pairs/offsets.tsv", format="ascii.tab")
    names = [real_sky / f"pairs/{scene:02d}" for scene in listed["scene"]]
    images = [f"{name}_{kind}.fits" for name in names for kind in ("hsc_i", "hst")]
    psfs = [word for name in names for word in ("--psf", f"{name}_hsc_i_psf.fits")]
    run("pairs", *images, *psfs, "--size", 48, "--hst-zero-point", 25.937, "-o", "real.fits")
    table = Table.read("real.fits", "PATCHES")
    assert len(table) == len(listed)
    for name, row, known in zip(names, table, listed, strict=True):
        matrix = WCS(fits.getheader(f"{name}_hst.fits")).pixel_scale_matrix
        east, north = matrix @ [known["dx_arcsec"], known["dy_arcsec"]] / np.hypot(*matrix[0])
        assert np.hypot(row["offset_east"] - east, row["offset_north"] - north) < 0.05
