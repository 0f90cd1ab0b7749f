"""The options, logging and error reports that all commands share."""

import functools
import logging
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..errors import UsageError, command_line, explain

log = logging.getLogger("astro_fluxflow")

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path, readable=False)
COUNT = click.IntRange(min=1)


def file_name(_: click.Context, __: click.Parameter, text: str | None) -> Path | None:
    """Refuse a name that ends in a slash, which `Path` would drop."""
    if text and text.endswith(("/", os.sep)):
        raise click.BadParameter("it names a file; for a folder, use --output-dir.")
    return None if text is None else Path(text)


class _PatchSide(click.IntRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        side = super().convert(value, param, ctx)
        if side % 8:
            self.fail("give a multiple of 8", param, ctx)
        return side


#: A side in survey pixels that every network's stride divides.
PATCH_SIDE = _PatchSide(16, 1024)

columns_option = click.option(
    "--columns", metavar="RA,DEC", help="That table's position columns, by name or by number from 1."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing output.")
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), metavar="N", default=0, help="Random seed.  [default: 0]"
)
threads_option = click.option("--threads", type=COUNT, metavar="N", help="[default: the allocated CPUs]")
device_option = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True
)
scale_option = click.option(
    "--scale", type=click.Choice([2, 4]), help='Output pixels to a 0.262" pixel.  [default: 2]'
)
zero_point_option = click.option(
    "--zero-point", type=float, metavar="MAG", help="AB magnitude of a pixel value of 1."
)

_ENDINGS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGXCPU")]


def by_band(text: str) -> dict[str, float]:
    """Parse a number for each band, as in ``g=1.3,r=1.2``."""
    return {band.strip(): float(value) for band, value in (part.split("=") for part in text.split(","))}


def _parse_fwhm(_: click.Context, __: click.Parameter, text: str | None) -> float | dict[str, float] | None:
    try:
        if text is None or "=" not in text:
            return None if text is None else float(text)
        return by_band(text)
    except ValueError:
        raise click.BadParameter("give arcsec as 1.1, or by band as g=1.3,r=1.2,z=1.1") from None


def range_option(name: str, limits: tuple[float, float], unit: str) -> Any:
    """Make an option that narrows a range of the simulation."""

    def ordered(_: click.Context, __: click.Parameter, ends: tuple[float, float] | None) -> Any:
        return ends and tuple(sorted(ends))

    text = f"Observe scenes evenly over this range of {name}, in {unit}."
    return click.option(
        f"--{name}", type=click.FloatRange(*limits), nargs=2, metavar="LOW HIGH", callback=ordered, help=text
    )


def stacked(*options: Decorator) -> Decorator:
    """Make one decorator of several options."""
    return lambda body: functools.reduce(lambda inner, option: option(inner), reversed(options), body)


#: The options that describe an ordinary coadd.
coadd_options = stacked(
    click.option("--hdu", metavar="N|NAME", help="The image's HDU, if the file has several."),
    click.option("--wcs", type=PATH, help="FITS file or text header that gives the WCS."),
    click.option("--invvar", type=PATH, help="Inverse-variance, variance or RMS map."),
    click.option(
        "--weight-kind",
        type=click.Choice(["invvar", "weight", "variance", "rms"], case_sensitive=False),
        help="What that map holds.  [default: as its cards say]",
    ),
    click.option("--psf", type=PATH, help="Image of the PSF.  [default: the stars, or the file's own]"),
    click.option("--fwhm", metavar="ARCSEC", callback=_parse_fwhm, help="Seeing: 1.1, or g=1.3,r=1.2,z=1.1."),
    zero_point_option,
    click.option(
        "--flux-per",
        type=click.Choice(["pixel", "survey-pixel"], case_sensitive=False),
        help='Whether a value is the flux of its own pixel, or of 0.262" as in a viewer cutout.',
    ),
)


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        click.echo(prefix + " ".join(record.getMessage().splitlines()), err=True)


def _terminate(number: int, _: object) -> None:
    raise SystemExit(128 + number)


def command(body: Callable[..., None]) -> click.Command:
    """Make a command that has --debug, logs to standard error and exits with 1 on an error."""

    @click.option("--debug", is_flag=True, help="Show the traceback of an error.")
    @functools.wraps(body)
    def run(debug: bool, **options: Any) -> None:
        handler = _Console()
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        # Unwinding removes partial files. A signal that nohup ignores stays ignored.
        caught = [each for each in _ENDINGS if signal.getsignal(each) is signal.SIG_DFL]
        for number in caught:
            signal.signal(number, _terminate)
        try:
            with command_line():
                body(**options)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except Exception as error:
            if debug:
                raise
            with command_line():
                log.error("%s", explain(error))
            raise click.exceptions.Exit(1) from error
        finally:
            for number in caught:
                signal.signal(number, signal.SIG_DFL)
            log.removeHandler(handler)
            log.setLevel(level)

    return click.command()(run)
