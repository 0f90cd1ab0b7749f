"""Find the inputs of a batch in folders and lists, and name its outputs."""

import logging
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, UsageError, argument
from ..io.filenames import FITS_ENDING, MAP_NAME
from ..io.legacy_surveys.filenames import NOT_AN_IMAGE

log = logging.getLogger(__name__)

_LISTS = (".txt", ".lst", ".lis", ".list")
# PSFs, and this package's tables.
_PSF_OR_TABLE = re.compile(r"(^|[._-])(psf|catalog|residuals)\.f", re.IGNORECASE)
_VISIBLE_FITS = re.compile(rf"[^.].*(?=\.f){FITS_ENDING.pattern}", re.IGNORECASE | re.DOTALL)
_MOST_NAMED = 3

# File systems allow 255 bytes for a name, which also holds the input's.
_LONGEST_LABEL = 60


def _is_output(path: Path) -> bool:
    if not re.search(r"_x[24]\.fits(\.fz)?$", path.name):
        return False
    from ..io.fits_files import open_fits
    from ..io.images.inputs import output_hdu

    try:
        with open_fits(path) as hdus:
            return output_hdu(hdus) is not None
    except InputError:
        return False


def _fits_files(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if _VISIBLE_FITS.fullmatch(name))


def _in_folder(folder: Path, unwanted: Collection[Path], *, outputs: bool) -> list[Path]:
    found: list[Path] = []
    left: list[Path] = []
    for path in _fits_files(folder):
        is_no_image = any(each.search(path.name) for each in (NOT_AN_IMAGE, _PSF_OR_TABLE, MAP_NAME))
        other = is_no_image or path.resolve() in unwanted
        (left if other or (not outputs and _is_output(path)) else found).append(path)
    if not found:
        raise InputError(f"{folder}: it holds no FITS image; give another folder, or the files themselves.")
    if left:
        names = ", ".join(path.name for path in left[:_MOST_NAMED])
        log.info(
            "%s: taking %d images, and leaving out %d maps, tables or outputs such as %s",
            folder,
            len(found),
            len(left),
            names,
        )
    return found


def _in_list(listing: Path) -> list[Path]:
    try:
        text = listing.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(
            f"{listing}: it is not UTF-8 text; save it as UTF-8, with one path a line."
        ) from error
    except OSError as error:
        raise InputError(f"{listing}: {error.strerror}; check the path.") from error
    if "\0" in text:
        raise InputError(f"{listing}: it is not UTF-8 text; save it as UTF-8, with one path a line.")
    paths = []
    for line in map(str.strip, text.splitlines()):
        if line and not line.startswith("#"):
            path = Path(re.sub(r"""^(["'])(.*)\1$""", r"\2", line)).expanduser()
            paths.append(
                listing.parent / path
                if not os.path.lexists(path) and os.path.lexists(listing.parent / path)
                else path
            )
    if not paths:
        raise InputError(f"{listing}: it lists no file; write one path a line.")
    return paths


def as_paths(given: Any) -> list[Path]:
    """List one path, or several."""
    return [Path(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]


def _list_file(path: Path) -> Path | None:
    if str(path).startswith("@") and not path.exists():
        return Path(str(path)[1:])
    return path if path.suffix.lower() in _LISTS and not path.is_dir() else None


def list_files(given: Iterable[Path]) -> list[Path]:
    """Pick the inputs that are lists of other inputs."""
    return [path for path in map(_list_file, given) if path is not None]


def find_inputs(given: Any, options: Iterable[object], *, outputs: bool) -> list[Path]:
    """List each image once. In folders, the files among ``options`` do not count, and ``outputs`` may."""
    unwanted = {each.resolve() for each in options if isinstance(each, Path)}
    images = []
    for entry in as_paths(given):
        listing = _list_file(entry)
        for path in [entry] if listing is None else _in_list(listing):
            images += _in_folder(path, unwanted, outputs=outputs) if path.is_dir() else [path]
    return list({path.absolute(): path for path in images}.values())


def _folded(name: str) -> str:
    """Spell a name as the file systems of macOS and Windows compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def output_paths(inputs: Sequence[Path], output: Path | None, folder: Path | None, ending: str) -> list[Path]:
    """Return ``output``, or each input's name with a new ``ending`` in ``folder``, which is created."""
    if output and (folder or len(inputs) > 1):
        raise UsageError(
            f"{argument('output')} names one file; use {argument('output_dir')} alone for several."
        )
    outputs = [output or (folder or Path()) / (FITS_ENDING.sub("", path.name, 1) + ending) for path in inputs]
    owners: dict[str, Path] = {}
    for source, path in zip(inputs, outputs, strict=True):
        other = owners.setdefault(_folded(path.name), source)
        if other is not source:
            raise UsageError(
                f"{other} and {source} would share the output {path}; "
                f"give each its own {argument('output_dir')}."
            )
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    return outputs


def target_labels(names: Iterable[str]) -> list[str]:
    """Make a distinct part of a file name for each target. None has the underscore that joins it on."""
    names = (re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)) for name in names)
    labels = [re.sub(r"[^A-Za-z0-9+.-]+", "-", name).strip("-")[:_LONGEST_LABEL] for name in names]
    if all(labels) and len(set(map(_folded, labels))) == len(labels):
        return labels
    digits = len(str(len(labels)))
    return [f"{row:0{digits}}-{label}".rstrip("-") for row, label in enumerate(labels, 1)]
