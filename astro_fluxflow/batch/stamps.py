"""The stamp by which an output says what it is of, and what made it."""

import hashlib
import json
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from ..io.identity import identify
from ..warning_filters import ignoring

_KEYS = ("JOBHASH", "JOBOF", "JOBWITH")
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


def _mark(path: Path) -> str:
    return _digest(path.name)[:12]


@dataclass(frozen=True)
class Stamp:
    """Digests of what an output was ``made`` from, of its ``subject``, and of its ``extras``' names."""

    made: str
    subject: str
    extras: str

    @classmethod
    def of(cls, source: Path, settings: Mapping[str, Any], extras: Iterable[Path]) -> "Stamp":
        """Digest the settings, and the contents of an input, of the maps beside it and of any other file."""
        from ..io.legacy import companions

        used = {name: value for name, value in settings.items() if name not in _IDLE and value is not None}
        files = [source, *(companions(source) if source.is_file() else ())]
        subject = [str(source.resolve()), *map(used.get, _SUBJECT)]
        return cls(_digest([files, used]), _digest(subject), "+".join(["output", *map(_mark, extras)]))

    @classmethod
    def stored_in(cls, output: Path) -> "Stamp":
        """Read the stamp of a whole image or table. It is blank in any other file."""
        cards = _metadata(output)
        return cls(*(str(cards.get(key, "")) for key in _KEYS))

    def cards(self) -> dict[str, str]:
        """Return the header cards, or the table's metadata, that hold it."""
        return dict(zip(_KEYS, astuple(self), strict=True))

    def wrote(self, extra: Path) -> bool:
        """Say whether a file of this name was written with the output."""
        return _mark(extra) in self.extras


def _metadata(path: Path) -> Mapping[str, Any]:
    from astropy.io import votable
    from astropy.table import Table

    from ..io.files import open_fits

    try:
        with ignoring():
            if path.suffix.lower() in (".vot", ".xml"):
                return {info.name: info.value for info in votable.parse(path).iter_info()}
            if path.suffix.lower() == ".ecsv":
                return Table.read(path).meta
        with open_fits(path) as hdus:
            return next((hdu.header for hdu in hdus if _KEYS[0] in hdu.header), {})
    except ValueError:  # Each reader's complaints derive from it, as does InputError.
        return {}
