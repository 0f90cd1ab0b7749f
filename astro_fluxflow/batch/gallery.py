"""Draw many results, and write them on one page."""

import logging
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, UsageError, argument
from ..io.atomic import check_destination, protect
from ..warning_filters import restoring_filters
from .executors import run_jobs
from .jobs import AnyPath, Job, Outcome
from .paths import as_paths, find_inputs, list_files

if TYPE_CHECKING:
    from ..plotting.gallery import Entry

log = logging.getLogger(__name__)

# What `ascii_text` makes of a backslash, and of a character that a FITS card cannot hold.
_ESCAPE = re.compile(r"\\(\\|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")


def _card_text(value: object) -> str:
    return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), str(value))


def _entry(path: Path, size: Any) -> "Entry":
    from ..evaluation.views import USUAL_SIZE, four_views, opened_output
    from ..plotting.gallery import Entry, jpeg
    from ..plotting.views import Views

    with opened_output(path) as result:
        views = Views(result, None, size, USUAL_SIZE)
        pictures = {name: jpeg(picture) for name, picture in four_views(views).items()}
    centre = views.centre
    return Entry(
        name=_card_text(result.provenance.get("OBJECT", "")) or path.stem,
        file=path.name,
        key=f"{centre.to_string(precision=5)} {path.name}",
        ra=centre.ra.deg,
        dec=centre.dec.deg,
        width=views.width,
        seeing={name: band.fwhm[1] for name, band in zip(result.bands, result.band_results, strict=True)},
        shown=views.band_names,
        warnings=[_card_text(text) for text in result.warnings],
        pictures=pictures,
    )


def _draw(job: Job) -> Iterator[Outcome]:
    details = {"entry": _entry(job.source, job.options["size"])}
    yield Outcome(input=job.source, output=job.output, status="done", message="", details=details)


@restoring_filters()
def gallery(
    inputs: Any,
    output: AnyPath,
    *,
    size: Any = None,
    overwrite: bool = False,
    client: Any = None,
    threads: int | None = None,
    debug: bool = False,
) -> list[Outcome]:
    """Write one HTML page of many results, on which to grade them by eye. It needs no other file.

    Each result has its `gallery_views`, name, position, seeing and warnings. One that cannot be read
    fails alone, and the page says so.

    Parameters
    ----------
    inputs : path, or list of them
        Outputs of `superresolve`, folders to search, or text files that list one path a line.
    output : path
        The page, whose name ends in ``.html``.
    size : float or `~astropy.units.Quantity`, optional
        The side of each picture in arcsec. The default is the whole image, up to 30 arcsec.
    overwrite : bool
        Replace an existing page.
    client, threads, debug : optional
        As for `superresolve_many`.

    Returns
    -------
    list of `Outcome`
        In the order of the inputs. If all have failed, no page is written.

    Raises
    ------
    OutputError
        If the page cannot or must not be written.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> aff.superresolve(files("astro_fluxflow") / "data" / "demo.fits").write("demo_x2.fits")
    >>> [outcome.status for outcome in aff.gallery(["demo_x2.fits"], "page.html")]
    ['done']
    """
    from ..io.cutouts import size_arcsec
    from ..plotting.gallery import write_page

    page = Path(output)
    if page.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"end the name of {argument('output')} in .html.")
    options = {"size": None if size is None else size_arcsec(size)}
    inputs = as_paths(inputs)
    sources = find_inputs(inputs, (), outputs=True)
    if not sources:
        raise InputError("there is nothing to show; give at least one sharpened image.")
    protect(page, [*sources, *list_files(inputs)])
    check_destination(page, overwrite=overwrite)
    job = partial(Job, work=_draw, output=page, options=options, keep=(), overwrite=overwrite, resume=False)
    jobs = [job(source=source, debug=debug, started=time.time()) for source in sources]
    outcomes = run_jobs(jobs, client=client, threads=threads, sharpened=True)
    entries = [each.details["entry"] for each in outcomes if each.status == "done"]
    if entries:
        failures = [each.message for each in outcomes if each.status == "failed"]
        write_page(entries, failures, page, overwrite=overwrite)
        log.info("wrote %s, of %.1f MB", page, page.stat().st_size / 1e6)
    return [replace(each, message=each.message or f"shown in {page}", details={}) for each in outcomes]
