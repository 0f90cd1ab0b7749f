"""``astro-fluxflow demo``."""

from pathlib import Path

import click

from . import common
from .common import PATH, log
from .photometry import write_catalog
from .superres import run_one

FIELD = Path(__file__).parents[1] / "data" / "demo.fits"


@common.command
@click.option("--output-dir", type=PATH, default=".", help="Folder for the three files.  [default: here]")
@common.overwrite_option
def demo(output_dir: Path, overwrite: bool) -> None:
    """Sharpen a packaged, simulated field, catalogue it, and draw it before and after.

    \b
    Example:
      astro-fluxflow demo --output-dir demo
    """
    from ..io.atomic import atomic_path, check_destination
    from ..plotting.comparison import comparison_figure

    output_dir.mkdir(parents=True, exist_ok=True)
    picture, catalog = output_dir / "demo_x2.png", output_dir / "demo_x2_catalog.fits"
    check_destination(catalog, overwrite=overwrite)
    with atomic_path(picture, overwrite=overwrite) as partial:
        log.info("sharpening a simulated field")
        result = run_one(FIELD, output_dir / "demo_x2.fits", overwrite)
        write_catalog(result, catalog, overwrite)
        figure = comparison_figure(
            result.coadd.data, result.data, result.residual, result.band_records[0].noise
        )
        figure.savefig(partial, format="png")
    log.info("wrote %s", picture)
