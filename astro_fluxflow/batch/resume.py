"""The fingerprint by which an output says what it is of, and what made it."""

import hashlib
import json
import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.checksums import identify
from ..warning_filters import ignoring

_KEYS = ("JOBHASH", "JOBOF", "JOBWITH")
#: The metadata key under which a table of a batch holds its number of rows.
ROW_COUNT = "JOBROWS"
_VOTABLE = (".vot", ".xml")
# These do not change the result beyond rounding.
_IDLE = ("device", "progress", "scratch_dir", "threads", "tile_size")
# With the input, these say what an output is of, rather than how it was made.
_SUBJECT = ("kind", "band", "hdu", "center", "size")


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return identify(value)[1] if value.is_file() else str(value)
    return hashlib.sha256(pickle.dumps(value, 5)).hexdigest()


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()


@cache
def _program() -> str:
    """Digest the package's code, since the version of a working copy does not follow its changes."""
    modules = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in modules)).hexdigest()


def _mark(path: Path) -> str:
    return _digest(path.name)[:12]


@dataclass(frozen=True)
class Fingerprint:
    """Digests of what an output was ``made`` from, of its ``subject``, and of its ``extras``' names."""

    made: str
    subject: str
    extras: str

    @classmethod
    def of(
        cls, sources: Sequence[Path], settings: Mapping[str, Any], extras: Iterable[Path]
    ) -> "Fingerprint":
        """Digest the program, the settings, and the contents of the input and of every other file read."""
        from ..io.legacy_surveys.filenames import companions

        used = {name: value for name, value in settings.items() if name not in _IDLE and value is not None}
        files = [*sources, *(path for source in sources if source.is_file() for path in companions(source))]
        subject = [*(str(source.resolve()) for source in sources), *map(used.get, _SUBJECT)]
        if "positions" in used:
            positions = used["positions"]
            subject.append(str(positions.resolve()) if isinstance(positions, Path) else "in memory")
        made = _digest([_program(), files, used])
        return cls(made, _digest(subject), "+".join(["output", *map(_mark, extras)]))

    @classmethod
    def stored_in(cls, output: Path) -> "Fingerprint":
        """Read the fingerprint of an image or table. It is blank in any other file."""
        cards = _metadata(output)
        made, subject, extras = (str(cards.get(key, "")) for key in _KEYS)
        # The first release gave a catalogue at positions the subject of a catalogue of detections.
        if "POSFILE" in cards and ROW_COUNT not in cards:
            subject = ""
        return cls(made, subject, extras)

    def cards(self) -> dict[str, str]:
        """Return the header cards, or the table's metadata, that hold it."""
        return dict(zip(_KEYS, astuple(self), strict=True))

    def wrote(self, extra: Path) -> bool:
        """Say whether a file of this name was written with the output."""
        return _mark(extra) in self.extras


def _metadata(path: Path) -> Mapping[str, Any]:
    """Read the cards that hold a fingerprint, even from a file whose end is lost."""
    from astropy.io import fits, votable
    from astropy.table import Table

    try:
        with ignoring():
            if path.suffix.lower() in _VOTABLE:
                return {info.name: info.value for info in votable.parse(path).iter_info()}
            if path.suffix.lower() == ".ecsv":
                return Table.read(path).meta
            with path.open("rb") as file, fits.open(file) as hdus:
                return next((dict(hdu.header) for hdu in hdus if _KEYS[0] in hdu.header), {})
    except (OSError, EOFError, ValueError, fits.VerifyError):
        return {}


def is_whole(output: Path) -> bool:
    """Say whether an output that has a fingerprint still has all its extensions or rows."""
    from astropy.table import Table

    from ..io.fits_files import open_fits

    if output.suffix.lower() in _VOTABLE:
        return True  # Its fingerprint was read, and XML that is cut short does not parse.
    if output.suffix.lower() == ".ecsv":
        with ignoring():
            table = Table.read(output)
        return len(table) == table.meta.get(ROW_COUNT)
    try:
        with open_fits(output) as hdus:
            # A tile-compressed output starts after an empty HDU.
            first = next((index for index, hdu in enumerate(hdus) if "NEXTEND" in hdu.header), 0)
            return len(hdus) > first + hdus[first].header.get("NEXTEND", 1)
    except InputError:
        return False
