"""Time the commands, the Python calls and the two baselines on simulated sky. Linux only.

FOLDER needs 12 GB, or 4 GB without the mosaic. The brick is stored as the survey stores one, and its
seeing steps between 1.0" and 1.3".
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BRICK, SIDE, MOSAIC_SIDE = "legacysurvey-0000p000-{}-i.fits.fz", 3600, 11_400
CALLS = """
import sys, time, astro_fluxflow as aff
sharpen, measure = aff.superresolve, aff.measure
start = time.perf_counter()
result = sharpen(sys.argv[1], scale=int(sys.argv[2]))
middle = time.perf_counter()
rows = len(measure(result))
print(f"{middle - start:7.2f} s superresolve, {time.perf_counter() - middle:.2f} s measure, {rows} rows")
"""


def simulate():
    import numpy as np
    from astropy.io import fits
    from astropy.wcs import WCS

    from astro_fluxflow.simulation.mock import mock_coadd

    parts = [mock_coadd(1200, seed=seed, fwhm=fwhm) for seed, fwhm in enumerate((1.0, 1.15, 1.3), 100)]
    header, rng = parts[0][0].header, np.random.default_rng(0)
    for kind, layer in (("invvar", "INVVAR"), ("image", 0)):
        values = np.block(
            [[parts[(row + column) % 3][layer].data for column in range(3)] for row in range(3)]
        )
        fits.CompImageHDU(values, header, tile_shape=(100, 100)).writeto(BRICK.format(kind))
    fits.writeto("mosaic.fits", np.pad(values, (0, MOSAIC_SIDE - SIDE), "wrap"), header)
    Path("cutouts").mkdir()
    for index, (y, x) in enumerate(rng.integers(SIDE - 256, size=(1000, 2))):
        fits.writeto(
            f"cutouts/{index}.fits", values[y : y + 256, x : x + 256], header + fits.Header({"SEEING": 1.15})
        )
    sky = WCS(header).pixel_to_world(*rng.uniform(0, SIDE - 1, (2, 100)))
    np.savetxt(
        "targets.csv", np.transpose([sky.ra.deg, sky.dec.deg]), delimiter=",", header="ra,dec", comments=""
    )
    fits.writeto("cutout.fits", values[:256, :256], header)


def time_baselines():
    """Scale up ten passes of the published network in torch, and 30 iterations of Richardson-Lucy."""
    import numpy as np
    import torch
    from skimage.restoration import richardson_lucy

    from astro_fluxflow.optics.psf import moffat_stamp
    from astro_fluxflow.training.fluxflow_network import FluxFlowNet

    network, features = FluxFlowNet(48).eval().requires_grad_(False), torch.rand(1, 3, 256, 256)
    image, psf = np.random.default_rng(0).random((1800, 1800), "f4") + 1, moffat_stamp(9).astype("f4").clip(0)
    for name, work, repeats, share in (
        ("the published recipe", lambda: network(features), 9, 256**2 / 10),
        ("Richardson-Lucy", lambda: richardson_lucy(image, psf, 30, clip=False), 3, image.size),
    ):
        seconds = statistics.median(timeit.repeat(work, number=1, repeat=repeats)) * SIDE**2 / share
        print(f"{4 * seconds:7.0f} s at x2 and {16 * seconds:.0f} s at x4 for a brick by {name}", flush=True)


def apart(work):
    """Keep this process small, since a child inherits its parent's peak memory."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(work).result()


def timed(line, repeats=1, program="astro-fluxflow", output=None):
    arguments, seconds = line.split() if isinstance(line, str) else line, []
    for _ in range(repeats):
        if output:
            Path(output).unlink(missing_ok=True)
        start = time.perf_counter()
        process = subprocess.Popen(
            [program, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        if status:
            sys.exit(f"{line} failed")
    print(
        f"{statistics.median(seconds):7.2f} s {usage.ru_maxrss / 1e6:.2f} GB {' '.join(arguments)}",
        flush=True,
    )


def one_image(name, scale, repeats):
    timed(f"superres {name} --scale {scale} -o out/sharp.fits", repeats, output="out/sharp.fits")
    timed("photometry out/sharp.fits -o out/table.fits", repeats, output="out/table.fits")


def baselines():
    apart(time_baselines)


def cutout():
    timed(["-c", "import astropy.wcs, astropy.io.fits, onnxruntime"], 7, sys.executable)
    timed("--help", 7)
    for scale in ("2", "4"):
        one_image("cutout.fits", scale, 7)
        subprocess.run([sys.executable, "-c", CALLS, "cutout.fits", scale], check=True)
    timed("superres cutout.fits --samples 8 --output-dir out")


def brick():
    for scale in ("2", "4"):
        one_image(BRICK.format("image"), scale, 3)
        subprocess.run([sys.executable, "-c", CALLS, BRICK.format("image"), scale], check=True)


def parts():
    for where in ("--center 179.9 0.1", "--targets targets.csv"):
        timed(f"superres {BRICK.format('image')} {where} --size 30 --output-dir out")


def batch():
    for line in ("superres cutouts", "superres cutouts --resume", "photometry out"):
        timed(f"{line} --output-dir out")


def mosaic():
    one_image("mosaic.fits", 2, 1)


if __name__ == "__main__":
    named = {each.__name__: each for each in (baselines, cutout, brick, parts, batch, mosaic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=named, default=named)
    chosen = parser.parse_args()
    os.chdir(chosen.folder)
    if not Path("cutout.fits").exists():
        apart(simulate)
    for name in chosen.only:
        Path("out").mkdir()
        try:
            named[name]()
        finally:
            shutil.rmtree("out")
