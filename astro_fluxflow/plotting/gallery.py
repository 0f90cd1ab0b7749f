"""One HTML page that holds the pictures of many results."""

import base64
import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import PIL.Image

from ..arrays.types import Array
from ..io.atomic import atomic_path
from ..io.tables.writer import spreadsheet_text

#: The key and the title of each view, in the order in which they are shown.
TITLES = {
    "input": "Input",
    "output": "Output (model-generated)",
    "subtracted": "Central galaxy subtracted",
    "residual": "Residual",
}
# At this quality an output changes by under 1 level in 255, and a page is a quarter of its size in PNG.
_JPEG_QUALITY = 90


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What the page shows of one result. ``pictures`` are JPEG files, and ``key`` identifies its grade.

    ``width`` is in arcsec, and ``seeing`` has the FWHM of each band. ``shown`` names the pictures' bands.
    """

    name: str
    file: str
    key: str
    ra: float
    dec: float
    width: float
    seeing: Mapping[str, float]
    shown: Sequence[str]
    warnings: Sequence[str]
    pictures: Mapping[str, bytes]


def jpeg(view: Array) -> bytes:
    """Compress an RGB image whose first row is its lowest. Each pixel keeps a colour of its own."""
    buffer = io.BytesIO()
    PIL.Image.fromarray(view[::-1]).save(buffer, "JPEG", quality=_JPEG_QUALITY, subsampling=0, optimize=True)
    return buffer.getvalue()


def _data_url(picture: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(picture).decode("ascii")


def _csv_row(entry: Entry) -> str:
    """Return an entry's line in the table of grades, to which the page adds the grade."""
    text = io.StringIO()
    row = spreadsheet_text(entry.name), f"{entry.ra:.6f}", f"{entry.dec:.6f}", spreadsheet_text(entry.file)
    csv.writer(text).writerow(row)
    return text.getvalue().removesuffix("\r\n")


def write_page(entries: Sequence[Entry], failures: Sequence[str], path: Path, *, overwrite: bool) -> None:
    """Write the page, completely or not at all. ``failures`` say which inputs it lacks, and why."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(data_url=_data_url, csv_row=_csv_row)
    page = environment.get_template("gallery.html").stream(
        title=path.stem, entries=entries, failures=failures, titles=TITLES
    )
    with atomic_path(path, overwrite=overwrite) as partial:
        # The name of a file need not be valid Unicode.
        page.dump(str(partial), "utf-8", "backslashreplace")
