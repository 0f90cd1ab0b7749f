"""``astro-fluxflow pairs``."""

import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ..io.atomic import protect
from . import common
from .common import PATH, log

_PER_FIELD = ("psf", "invvar", "hst_weight")


def _command(images: tuple[Path, ...], options: dict[str, Any]) -> str:
    """Spell the call again, with the names of its files and without their folders."""
    words = ["astro-fluxflow", "pairs", *(path.name for path in images), "-o", "pairs.fits"]
    for name, value in options.items():
        for each in value if isinstance(value, tuple) else [value]:
            if each is not None and each is not False:
                text = each.name if isinstance(each, Path) else str(each)
                words += [f"--{name.replace('_', '-')}", *([] if each is True else [text])]
    return shlex.join(words)


@common.command
@click.argument("images", metavar="GROUND HST [GROUND HST]...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="Pair set to write.")
@click.option("--scale", type=click.Choice([2, 4]), default=2, show_default=True)
@click.option(
    "--size", type=common.PATCH_SIDE, default=128, metavar="PIXELS", help="Patch side.  [default: 128]"
)
@click.option(
    "--test-fraction",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.1,
    metavar="F",
    help="[default: 0.1]",
)
@click.option("--band", help="The band of a ground cube that matches the HST filter.")
@click.option("--psf", type=PATH, multiple=True, help="Each field's ground PSF.  [default: fit the stars]")
@click.option("--fwhm", type=float, metavar="ARCSEC", help="The ground seeing of all fields.")
@click.option("--invvar", type=PATH, multiple=True, help="Each field's ground weight map.")
@common.zero_point_option
@click.option("--hst-weight", type=PATH, multiple=True, help="Each mosaic's weight map, if it holds none.")
@click.option("--hst-weight-kind", type=click.Choice(["invvar", "weight", "variance", "rms"]))
@click.option("--hst-zero-point", type=float, metavar="MAG", help="If the mosaics' headers give none.")
@click.option("--no-offset", is_flag=True, help="Do not fit the astrometric offsets.")
@common.overwrite_option
def pairs(images: tuple[Path, ...], output: Path, overwrite: bool, **options: Any) -> None:
    """Cut aligned ground and HST patches to train on.

    \b
    Example:
      astro-fluxflow pairs brick.fits.fz hst_drz.fits --hst-weight hst_wht.fits -o pairs.fits
    """
    count, odd = divmod(len(images), 2)
    if odd or any(len(options[name]) not in (0, count) for name in _PER_FIELD):
        raise click.UsageError("give two images a field, and --psf, --invvar or --hst-weight once for each.")
    protect(output, itertools.chain(images, *(options[name] for name in _PER_FIELD)))
    from ..arrays.out_of_core import scratch_in
    from ..io.output.writer import check_name
    from ..training.pair_file import Patch, write_pairs
    from ..training.pairs import cut_pairs

    def patches() -> Iterator[Patch]:
        for index in range(count):
            psf, invvar, weight = (options[name][index] if options[name] else None for name in _PER_FIELD)
            space = {
                "invvar": weight,
                "weight_kind": options["hst_weight_kind"],
                "zero_point": options["hst_zero_point"],
            }
            shared = {name: options[name] for name in ("size", "scale", "fwhm", "band", "zero_point")}
            yield from cut_pairs(
                *images[2 * index : 2 * index + 2],
                number=index,
                fit_offset=not options["no_offset"],
                space_options=space,
                psf=psf,
                invvar=invvar,
                **shared,
            )

    check_name(output)
    with scratch_in(output.parent):
        table = write_pairs(
            output,
            patches(),
            scale=options["scale"],
            test_fraction=options["test_fraction"],
            command=_command(images, options),
            overwrite=overwrite,
        )
    for field in table.group_by("field").groups:
        east, north = (field[f"offset_{side}"].mean() for side in ("east", "north"))
        log.info(
            '%s: %d patches; HST lies %.3f" east, %.3f" north', field["ground"][0], len(field), east, north
        )
    log.info(
        "wrote %s (train: %d, test: %d)",
        output,
        *((table["split"] == each).sum() for each in ("train", "test")),
    )
