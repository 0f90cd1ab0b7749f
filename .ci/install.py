"""Install a wheel, an sdist and a git URL as a user would, and run the demo outside the checkout."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
WITHOUT_TORCH = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is not None)"

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    def run(*line):
        subprocess.run(line, cwd=folder, check=True)

    run(sys.executable, "-m", "build", "--quiet", "--outdir", folder, CHECKOUT)
    venv.create(folder / "venv", with_pip=True)
    programs = folder / "venv" / "bin"
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    for source in (wheel, sdist, f"git+{CHECKOUT.as_uri()}"):
        run(programs / "pip", "install", "--quiet", "--no-compile", source)
        run(programs / "python", "-c", WITHOUT_TORCH)
        run(programs / "astro-fluxflow", "demo", "--overwrite")
        run(programs / "astro-fluxflow", "info")
        run(programs / "pip", "uninstall", "--quiet", "--yes", "astro-fluxflow")
