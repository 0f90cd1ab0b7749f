"""``astro-fluxflow demo``."""

from pathlib import Path

import click

from . import common
from .common import PATH, log

FIELD = Path(__file__).parents[1] / "data" / "demo_grz.fits"


@common.command
@click.option("--output-dir", type=PATH, default=".", help="Folder for the three files.  [default: here]")
@common.overwrite_option
def demo(output_dir: Path, overwrite: bool) -> None:
    """Sharpen a packaged, simulated grz field, catalogue it, and draw it before and after.

    \b
    Example:
      astro-fluxflow demo --output-dir demo
    """
    from ..batch.photometry import measure_many
    from ..batch.superres import superresolve_many
    from ..io.atomic import check_destination

    output_dir.mkdir(parents=True, exist_ok=True)
    check_destination(output_dir / "demo_x2_catalog.fits", overwrite=overwrite)
    log.info("sharpening a simulated field")
    image = output_dir / "demo_x2.fits"
    superresolve_many(FIELD, output=image, preview=True, overwrite=overwrite, debug=True)
    measure_many(image, output_dir=output_dir, overwrite=overwrite, debug=True)
