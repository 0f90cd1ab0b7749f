"""Sharpen many cutouts of one input, several at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..arrays.parallel import in_threads, thread_count
from ..cautions import collecting_cautions
from ..io.cutouts import size_arcsec
from ..io.fits_files import blaming
from ..io.images.reader import name_of
from ..io.output.result import Result
from ..io.tables.positions import Targets
from ..runtime.band_threads import issued, quietly
from .cutouts import Cutouts
from .options import Options
from .pipeline import Sharpener, opened, scratch_for, sharpen

# In arcsec. A larger cutout has several tiles for the threads to share, and two would take too much memory.
_LARGEST_SHARED = 100
# Each thread holds the surroundings of its cutouts, which take 0.1 GB a band.
_MOST_AT_ONCE = 4
# A thread takes up to so many targets with the same surroundings.
_GROUP = 12

Answer = TypeVar("Answer")


def superresolve_cutouts(
    source: Any,
    targets: Targets,
    options: Options,
    output_dir: Path,
    produce: Callable[[int, Sharpener], Answer],
    *,
    thread_safe: bool,
) -> Iterator[Answer]:
    """Open an input once, and call ``produce`` with the index of each target on it and its sharpener."""

    def sharpen_cutout(index: int, own: Options, output: Path, overwrite: bool) -> Result:
        progress = own.resources.progress and at_once == 1
        own = replace(own, resources=replace(own.resources, threads=thread_count(), progress=progress))
        with blaming(f"{name_of(source)}, target {index + 1}"):
            with collecting_cautions() as cautions:
                selection = cutouts.at(positions[index])
            return sharpen(selection.with_warnings([*of_file, *cautions]), own, output, overwrite)

    def work(index: int) -> Answer:
        return produce(index, partial(sharpen_cutout, index))

    with scratch_for(options, output_dir), ExitStack() as stack:
        shared = thread_safe and size_arcsec(options.size) <= _LARGEST_SHARED
        at_once = min(thread_count(), _MOST_AT_ONCE) if shared else 1
        with blaming(name_of(source)), collecting_cautions() as of_file:
            file = stack.enter_context(opened(source, options))
            cutouts = Cutouts(file, options.size, options.seeing.psf, options.seeing.fwhm, at_once)
            positions = targets.pixels(file.wcs)
        cells = cutouts.by_cell(positions)
        if at_once == 1:
            yield from (work(index) for cell in cells for index in cell)
            return
        groups = [cell[first : first + _GROUP] for cell in cells for first in range(0, len(cell), _GROUP)]
        for done in in_threads(lambda group: [quietly(work, index) for index in group], groups, at_once):
            yield from map(issued, done)
