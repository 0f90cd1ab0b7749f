"""Time the commands and the Python calls on a simulated brick and on a cutout of it.

Run ``python benchmarks/speed.py FOLDER``, which needs 3 GB there and the ``train`` extra. The brick
is stored as the survey stores one, and its seeing steps between 1.0" and 1.3". Linux only.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BRICK = "legacysurvey-0000p000-{}-i.fits.fz"
CALLS = """
import sys, time, astro_fluxflow as aff
sharpen, measure = aff.superresolve, aff.measure
start = time.perf_counter()
result = sharpen(sys.argv[1], scale=int(sys.argv[2]))
middle = time.perf_counter()
rows = len(measure(result))
print(f"  superresolve {middle - start:.2f} s, measure {time.perf_counter() - middle:.2f} s, {rows} rows")
"""


def simulate():
    import numpy as np
    from astropy.io import fits

    from astro_fluxflow.training.mock import mock_coadd

    parts = [mock_coadd(1200, seed=seed, fwhm=fwhm) for seed, fwhm in enumerate((1.0, 1.15, 1.3), 100)]
    header = parts[0][0].header
    for kind, layer in (("image", 0), ("invvar", "INVVAR")):
        values = np.block(
            [[parts[(row + column) % 3][layer].data for column in range(3)] for row in range(3)]
        )
        fits.CompImageHDU(values, header, tile_shape=(100, 100)).writeto(BRICK.format(kind))
    fits.writeto("cutout.fits", parts[0][0].data[:256, :256], header)


def timed(*arguments):
    start = time.perf_counter()
    process = subprocess.Popen(["astro-fluxflow", *arguments, "--overwrite"], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed")
    print(
        f"  {arguments[0]}: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True
    )


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    if not Path("cutout.fits").exists():
        # A child inherits its parent's peak memory, so the parent stays small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(simulate).result()
    for name in ("cutout.fits", BRICK.format("image")):
        for scale in ("2", "4"):
            print(f"{name} at x{scale}", flush=True)
            timed("superres", name, "--scale", scale, "-o", "sharp.fits")
            timed("photometry", "sharp.fits")
            subprocess.run([sys.executable, "-c", CALLS, name, scale], check=True)
