"""Measure many files into one table.

Each image's rows wait in a hidden folder beside the table, so that a run can resume, and no process holds
more than one image.
"""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..arrays.out_of_core import scratch_in
from ..errors import OutputExistsError, argument
from ..io.atomic import all_or_none, check_destination, protect
from ..io.tables.ds9 import write_regions
from ..io.tables.positions import read_positions
from ..io.tables.writer import check_table_name, write_table
from ..photometry.catalog import measure
from ..photometry.flags import describe_rows, flag_counts
from ..photometry.frame import load
from ..photometry.image_catalog import ImageCatalog, write_image_catalog
from ..photometry.merging import merge, misfits
from .executors import run_jobs
from .jobs import Job, Outcome
from .resume import ROW_COUNT, Fingerprint, is_whole

log = logging.getLogger(__name__)

_LOADING = ("band", "psf", "fwhm", "hdu", "wcs", "invvar", "weight_kind", "zero_point", "flux_per")


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "regions"} | {"kind": "merged"}


def _measure_one(job: Job) -> Iterator[Outcome]:
    loading = {name: job.options.get(name) for name in _LOADING}
    others = {
        name: value for name, value in job.options.items() if name not in (*_LOADING, "regions", "progress")
    }

    def write(fingerprint: dict[str, str], overwrite: bool) -> tuple[str, dict[str, Any]]:
        with scratch_in(job.output.parent), load(job.source, **loading) as frame:
            table = measure(frame, **others)
            rows = write_image_catalog(table, frame, job.output, fingerprint, overwrite=overwrite)
        return describe_rows(rows["flags"]), {"rows": len(rows), "flags": flag_counts(rows["flags"])}

    outcome = job.produce([job.output], _settings(job.options), write)
    yield replace(outcome, message=outcome.message.replace(str(job.output), f"the rows of {job.source}"))


def _image_names(sources: Sequence[Path]) -> list[str]:
    """Name each file from the folder that they all are in."""
    paths = [os.path.normpath(source.absolute()) for source in sources]
    shared = len(os.path.commonprefix([Path(path).parent.parts for path in paths]))  # noqa: RUF071
    return [Path(*Path(path).parts[shared:]).as_posix() for path in paths]


class MergedTable:
    """The table ``output`` of ``sources``, which may replace none of them or of ``lists``."""

    def __init__(
        self, sources: Sequence[Path], output: Path, options: dict[str, Any], lists: Sequence[Path]
    ) -> None:
        self.sources = sources
        self.output = output
        self.options = options
        self.settings = _settings(options)
        self.extras = [options["regions"]] if "regions" in options else []
        self.folder = output.with_name(f".{output.name}.parts")
        check_table_name(output)
        for path in (output, *self.extras):
            protect(path, [*sources, *lists, *self.settings.values()])
        positions = options.get("positions")
        self.targets = None if positions is None else read_positions(positions, options.get("columns"))

    def _fingerprint(self, parts: Sequence[Fingerprint]) -> Fingerprint:
        """Digest the images' fingerprints. The subject is their folders, whose files may come and go."""
        folders = sorted({source.absolute().parent.resolve() for source in self.sources})
        settings = self.settings | {
            "parts": [each.made for each in parts],
            "names": _image_names(self.sources),
        }
        return Fingerprint.of(folders, settings, self.extras)

    def _is_current(self, stored: Fingerprint) -> bool:
        if not all(stored.wrote(path) and path.exists() for path in self.extras):
            return False
        with suppress(OSError):  # An input that cannot be read will fail in its own job.
            parts = [Fingerprint.of([source], self.settings, []) for source in self.sources]
            return stored.made == self._fingerprint(parts).made and is_whole(self.output)
        return False

    def _replaceable(self, stored: Fingerprint | None, *, overwrite: bool) -> list[Path]:
        """List the outputs that may be replaced, and refuse others that exist."""
        outputs = [self.output, *self.extras]
        replaceable = outputs if overwrite else []
        if stored is not None:
            if stored.subject != self._fingerprint([]).subject:
                raise OutputExistsError(
                    f"{self.output} is of other folders, another band or other positions, or is damaged; "
                    f"choose another name, or pass {argument('overwrite', True)}."
                )
            replaceable = [self.output, *filter(stored.wrote, self.extras)]
        for path in outputs:
            check_destination(path, overwrite=path in replaceable)
        return replaceable

    def _jobs(self, *, resume: bool, debug: bool) -> list[Job]:
        subject = Fingerprint.of([], self.settings, []).subject.encode()
        flags: dict[str, Any] = {"overwrite": not resume, "resume": resume, "debug": debug}
        jobs = []
        for source in self.sources:
            name = hashlib.sha256(subject + os.fsencode(source.parent.resolve() / source.name)).hexdigest()
            part = self.folder / f"{name[:16]}.fits"
            jobs.append(
                Job(
                    work=_measure_one,
                    source=source,
                    output=part,
                    options=self.options,
                    keep=(),
                    started=time.time(),
                    **flags,
                )
            )
        return jobs

    def _write(self, catalogs: Sequence[ImageCatalog], replaceable: Sequence[Path]) -> None:
        table = merge(catalogs, self.targets)
        fingerprint = self._fingerprint([Fingerprint.stored_in(each.path) for each in catalogs])
        failed = len(self.sources) - len(catalogs)
        table.meta |= {"NFAILED": failed, **fingerprint.cards(), ROW_COUNT: len(table)}
        with all_or_none():
            write_table(table, self.output, overwrite=self.output in replaceable)
            for path in self.extras:
                write_regions(table, path, overwrite=path in replaceable)
        names = " and ".join(map(str, [self.output, *self.extras]))
        log.info("wrote %s from %d images: %s", names, len(catalogs), describe_rows(table["flags"]))

    def _merge(self, jobs: Sequence[Job], outcomes: list[Outcome], replaceable: Sequence[Path]) -> None:
        """Write the table of the images that were measured, and fail those that do not fit in it."""
        catalogs = {
            index: ImageCatalog.read(jobs[index].output, name)
            for index, name in enumerate(_image_names(self.sources))
            if outcomes[index].status != "failed"
        }
        reasons = misfits(list(catalogs.values()))
        for index in [index for index, catalog in catalogs.items() if catalog.name in reasons]:
            outcomes[index] = jobs[index].failure(
                f"{jobs[index].source}: {reasons[catalogs.pop(index).name]}"
            )
            outcomes[index].report()
        if catalogs:
            self._write(list(catalogs.values()), replaceable)

    def make(
        self, *, overwrite: bool, resume: bool, debug: bool, client: Any, threads: int | None
    ) -> list[Outcome]:
        """Measure the images and write the table. Return an outcome for each image."""
        stored = Fingerprint.stored_in(self.output) if resume and self.output.is_file() else None
        if stored is not None and self._is_current(stored):
            kept = Outcome(input=None, output=self.output, status="skipped", message=f"kept {self.output}")
            kept.report()
            return [replace(kept, input=source) for source in self.sources]
        replaceable = self._replaceable(stored, overwrite=overwrite)
        jobs = self._jobs(resume=resume, debug=debug)
        self.folder.mkdir(exist_ok=True)
        try:
            outcomes = run_jobs(jobs, client=client, threads=threads, sharpened=True)
        finally:
            with suppress(OSError):  # It stays if it holds any rows.
                self.folder.rmdir()
        self._merge(jobs, outcomes, replaceable)
        if all(each.status != "failed" for each in outcomes):
            shutil.rmtree(self.folder)
        elif self.folder.exists():
            log.info("%s keeps the measurements for %s", self.folder, argument("resume", True))
        return [replace(each, output=self.output) for each in outcomes]
