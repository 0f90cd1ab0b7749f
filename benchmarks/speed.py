"""Time the commands and the Python calls on simulated sky, beside two baselines. Linux only.

By default this takes under 8 minutes of two cores, and 8 GB in FOLDER. The mosaics need 60 GB. Bricks are
stored as the survey stores them, and their seeing in i steps between 1.0" and 1.3".
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SIDE = 3600
PIECE = 900
CUTOUT = 256
MOSAIC_SIDE = 11_400
SEEINGS = (1.0, 1.15, 1.3)
# Added to a piece of the crowded brick: 130 a square arcminute, from magnitude 24 to 17.
CROWD = 2000
SPARSE = "sparse-brick/legacysurvey-0000p000-image-i.fits.fz"
CROWDED = "crowded-brick/legacysurvey-0000p000-image-i.fits.fz"
GRIZ = " ".join(f"sparse-brick/legacysurvey-0000p000-image-{band}.fits.fz" for band in "griz")
BASELINE_LINE = re.compile(r"x(\d) brick: published recipe (\d+) s, Richardson-Lucy (\d+) s")
CALLS = """
import sys, time
from astro_fluxflow import measure, superresolve
start = time.perf_counter()
result = superresolve(sys.argv[1])
middle = time.perf_counter()
rows = len(measure(result))
end = time.perf_counter()
print(f"{middle - start:7.2f} s superresolve, {end - middle:.2f} s measure, {rows} rows, of {sys.argv[1]}")
"""


def _brick(pieces):
    import numpy as np

    side = range(SIDE // PIECE)
    return np.block([[pieces[(row + column) % len(pieces)] for column in side] for row in side])


def _write_band(folder, band, image, invvar, header):
    from astropy.io import fits

    header = header.copy()
    del header["BAND*"]
    header["FILTER"] = band
    Path(folder).mkdir(exist_ok=True)
    for kind, values in (("image", image), ("invvar", invvar)):
        name = f"{folder}/legacysurvey-0000p000-{kind}-{band}.fits.fz"
        fits.CompImageHDU(values, header, tile_shape=(100, 100)).writeto(name)


def _with_stars(image, psf, rng):
    import numpy as np
    from scipy.signal import fftconvolve

    stars = np.zeros_like(image)
    stars[*rng.integers(PIECE, size=(2, CROWD))] = (0.25 * (1 + rng.pareto(0.8, CROWD))).clip(max=160)
    return image + fftconvolve(stars, psf, "same")


def _write_positions(name, header, pixels):
    import numpy as np
    from astropy.wcs import WCS

    degrees = WCS(header, naxis=2, fix=False).pixel_to_world_values(*pixels)
    np.savetxt(name, np.transpose(degrees), delimiter=",", header="ra,dec", comments="")


def simulate():
    import numpy as np
    from astropy.io import fits

    from astro_fluxflow.simulation.mock import mock_coadd

    rng = np.random.default_rng(0)
    pieces = [mock_coadd(PIECE, seed=seed, fwhm=fwhm, bands="griz") for seed, fwhm in enumerate(SEEINGS, 200)]
    header = pieces[0][0].header
    images, invvars = (_brick([piece[name].data for piece in pieces]) for name in (0, "INVVAR"))
    for band, image, invvar in zip("griz", images, invvars, strict=True):
        _write_band("sparse-brick", band, image, invvar, header)
    crowded = _brick([_with_stars(piece[0].data[2], piece["PSF"].data[2], rng) for piece in pieces])
    _write_band("crowded-brick", "i", crowded, invvars[2], header)
    _write_positions("targets.csv", header, rng.uniform(0, SIDE - 1, (2, 100)))
    _write_positions("positions.csv", header, rng.uniform(-5 * SIDE, 5 * SIDE, (2, 100_000)))
    cutout = mock_coadd(CUTOUT, seed=200, bands="grz")
    sharp = cutout[0].header.copy()
    del sharp["BAND*"]
    for axis in (1, 2):
        sharp[f"CRPIX{axis}"] = (4 * CUTOUT + 1) / 2
        sharp[f"CD{axis}_{axis}"] /= 4
    fits.writeto("truth.fits", cutout["TRUTH"].data[1], sharp)
    cutout[0].header["SEEING"] = 1.1
    cutout[:2].writeto("cutout.fits")


def simulate_mosaics():
    import numpy as np
    from astropy.io import fits

    for band, name in zip("griz", GRIZ.split(), strict=True):
        image, header = fits.getdata(name, header=True)
        fits.writeto(f"mosaic-{band}.fits", np.pad(image, (0, MOSAIC_SIDE - SIDE), "wrap"), header)


def own_baselines():
    """Scale up ten passes of the published network in torch, and 30 iterations of Richardson-Lucy."""
    import numpy as np
    import torch
    from skimage.restoration import richardson_lucy

    from astro_fluxflow.optics.psf import moffat_stamp
    from astro_fluxflow.training.fluxflow_network import FluxFlowNet

    network = FluxFlowNet(48).eval().requires_grad_(False)
    features = torch.rand(1, 3, 256, 256)
    image = np.random.default_rng(0).random((1800, 1800), "f4") + 1
    psf = moffat_stamp(9).astype("f4").clip(0)
    published = 10 * statistics.median(timeit.repeat(lambda: network(features), number=1, repeat=9)) / 256**2
    lucy = timeit.timeit(lambda: richardson_lucy(image, psf, 30, clip=False), number=1) / image.size
    return {scale: [each * (scale * SIDE) ** 2 for each in (published, lucy)] for scale in (2, 4)}


def apart(work):
    """Keep this process small, since a child inherits its parent's peak memory."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(work).result()


def baselines(script):
    """Return, for each scale, a brick's seconds by the published recipe and by Richardson-Lucy."""
    if script is None:
        seconds = apart(own_baselines)
    else:
        text = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
        seconds = {int(scale): list(map(float, rest)) for scale, *rest in BASELINE_LINE.findall(text)}
    for scale, (published, lucy) in seconds.items():
        print(f"x{scale} brick: published recipe {published:.0f} s, Richardson-Lucy {lucy:.0f} s")
    return seconds


def timed(line, repeats=1, program=("-m", "astro_fluxflow")):
    """Print a command's median time, its processor time and its peak memory, and return the first."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        with Path("log.txt").open("w") as log:
            process = subprocess.Popen([sys.executable, *program, *line.split()], stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        if status:
            print(f" FAILED {line}: {Path('log.txt').read_text()[-300:]}")
            return float("nan")
    median = statistics.median(seconds)
    used = usage.ru_utime + usage.ru_stime
    print(f"{median:7.2f} s {used:7.2f} CPU s {usage.ru_maxrss * 1024 / 1e9:5.2f} GB  {line or program[-1]}")
    return median


def ratio(value, meaning):
    print(f"{value:7.2f}   {meaning}")


def sharpened(inputs, options="", output="out/sharp.fits"):
    Path(output).unlink(missing_ok=True)
    return timed(f"superres {inputs} {options} -o {output}")


def catalogued(sharpening):
    ratio(
        timed("photometry out/sharp.fits -o out/table.fits --overwrite") / sharpening, "times the sharpening"
    )


def cutout():
    timed("", 3, ("-c", "import astropy.wcs, astropy.io.fits, onnxruntime"))
    timed("--help", 3)
    timed("superres cutout.fits --scale 4 -o out/x4.fits --overwrite", 3)
    image = timed("superres cutout.fits -o out/sharp.fits --overwrite", 3)
    ratio(timed("superres cutout.fits --samples 8 -o out/samples.fits") / image, "images for eight samples")
    timed("photometry out/sharp.fits -o out/table.fits --overwrite", 3)
    for line in (
        "info cutout.fits",
        "evaluate out/x4.fits truth.fits --band r",
        "inject cutout.fits --kind star --mags 21,25 --count 20 -o out/injected.fits",
        "pairs cutout.fits truth.fits --band r --size 64 -o out/pairs.fits",
        "simulate --field 256 -o out/mock.fits",
        "demo --output-dir out",
    ):
        timed(line)
    subprocess.run([sys.executable, "-c", CALLS, "cutout.fits"], check=True)
    return {}


def brick():
    seconds = {(4, 1, "a sparse brick"): sharpened(SPARSE, "--scale 4")}
    whole = sharpened(SPARSE)
    seconds[2, 1, "a sparse brick"] = whole
    catalogued(whole)
    sharpened(SPARSE, output="out/sharp.fits.fz")
    packed, plain = (Path(name).stat().st_size for name in ("out/sharp.fits.fz", "out/sharp.fits"))
    ratio(packed / plain, "of the size, compressed")
    reading = timed("", 1, ("-c", "from astropy.table import Table; Table.read('positions.csv')"))
    measuring = timed("photometry out/sharp.fits --positions positions.csv -o out/positions.fits")
    ratio(measuring / reading, "times reading the 100,000 positions")
    timed(f"superres {SPARSE} --center 179.9 0.1 --size 30 --output-dir out")
    targets = timed(f"superres {SPARSE} --targets targets.csv --size 30 --output-dir out")
    ratio(targets / whole, "of the brick's time for 100 targets")
    return seconds


def crowded():
    seconds = sharpened(CROWDED)
    catalogued(seconds)
    return {(2, 1, "a crowded brick"): seconds}


def griz():
    seconds = sharpened(GRIZ, "--join")
    catalogued(seconds)
    return {(2, 4, "a griz brick"): seconds}


def python():
    subprocess.run([sys.executable, "-c", CALLS, SPARSE], check=True)
    return {}


def batch():
    Path("out/cutouts").mkdir()
    for index in range(200):
        shutil.copy("cutout.fits", f"out/cutouts/{index}.fits")
    for line in ("superres out/cutouts", "superres out/cutouts --resume", "photometry out/sharp"):
        timed(f"{line} --output-dir out/sharp")
    return {}


def _ten_bricks(one, ten, options=""):
    if not Path("mosaic-z.fits").exists():
        apart(simulate_mosaics)
    small = sharpened(one, options)
    large = sharpened(ten, options)
    ratio(large / small, "times the brick's time, for ten times its area")
    catalogued(large)
    return {}


def mosaic():
    return _ten_bricks(SPARSE, "mosaic-i.fits")


def griz_mosaic():
    return _ten_bricks(GRIZ, " ".join(f"mosaic-{band}.fits" for band in "griz"), "--join")


def main():
    usual = [cutout, brick, crowded, griz]
    named = {each.__name__: each for each in (*usual, python, batch, mosaic, griz_mosaic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=named, default=[each.__name__ for each in usual])
    parser.add_argument(
        "--baseline",
        metavar="SCRIPT",
        type=os.path.abspath,
        help="a script that prints lines like 'x2 brick: published recipe 1500 s, Richardson-Lucy 60 s'",
    )
    chosen = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    Path(chosen.folder).mkdir(exist_ok=True)
    os.chdir(chosen.folder)
    if not Path("cutout.fits").exists():
        apart(simulate)
    compared = {"brick", "crowded", "griz"} & set(chosen.only)
    before = baselines(chosen.baseline) if compared else {}
    bricks = {}
    for name in chosen.only:
        Path("out").mkdir()
        try:
            bricks |= named[name]()
        finally:
            shutil.rmtree("out")
    after = baselines(chosen.baseline) if compared else {}
    for (scale, band_count, name), seconds in bricks.items():
        for method, *pair in zip(
            ("the published recipe", "Richardson-Lucy"), before[scale], after[scale], strict=True
        ):
            ratio(
                band_count * statistics.mean(pair) / seconds,
                f"times as fast as {method}, for {name} at x{scale}",
            )


if __name__ == "__main__":
    main()
