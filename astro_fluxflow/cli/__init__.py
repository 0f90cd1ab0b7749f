"""The ``astro-fluxflow`` command. Each subcommand parses, calls and reports."""

import gc

import click

from ..runtime.allocator import keep_freed_memory
from .demo import demo
from .download import download
from .evaluate import evaluate
from .export import export
from .gallery import gallery
from .info import info
from .inject import inject
from .pairs import pairs
from .photometry import photometry
from .simulate import simulate
from .superres import superres
from .train import train


@click.group(
    commands=[
        download,
        superres,
        photometry,
        gallery,
        inject,
        evaluate,
        demo,
        info,
        simulate,
        pairs,
        train,
        export,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="astro-fluxflow")
def main() -> None:
    """Turn DESI Legacy Surveys coadds into HST-like images, and measure them."""


def console() -> None:
    """Run `main` as a whole process, sparing a cutout the garbage collection of imports and of exit."""
    gc.set_threshold(50_000)
    keep_freed_memory()
    try:
        main()
    finally:
        gc.freeze()
