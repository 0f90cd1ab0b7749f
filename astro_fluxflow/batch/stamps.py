"""The stamp by which an output says which input, model and settings made it."""

import hashlib
import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.identity import identify

#: The header card, or the key of a table's metadata, that holds the stamp.
KEY = "JOBHASH"
# These do not change the result beyond rounding.
_IDLE = ("device", "progress", "scratch_dir", "threads", "tile_size")


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return identify(value)[1] if value.is_file() else str(value)
    return hashlib.sha256(pickle.dumps(value, 5)).hexdigest()


def stamp(source: Path, settings: Mapping[str, Any]) -> str:
    """Digest the contents of an input, of the maps beside it and of the files among the ``settings``."""
    from ..io.legacy import companions

    used = {name: value for name, value in settings.items() if name not in _IDLE and value is not None}
    files = [source, *(companions(source) if source.is_file() else ())]
    return hashlib.sha256(json.dumps([files, used], sort_keys=True, default=_plain).encode()).hexdigest()


def stored_stamp(output: Path) -> tuple[str | None, str | None]:
    """Return the stamp of a whole image or table, and the name of its input, as far as it has them."""
    from ..io.tables import read_metadata

    try:
        cards = read_metadata(output)
    except InputError:
        return None, None
    return cards.get(KEY), cards.get("IMGFILE")
