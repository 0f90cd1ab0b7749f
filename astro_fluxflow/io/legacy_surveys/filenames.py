"""How the Legacy Surveys name their files."""

import re
from pathlib import Path

BRICK_PREFIX = "legacysurvey-"
#: The files that are no sky image: a brick's maps, catalogues and the viewer's PSFs.
NOT_AN_IMAGE = re.compile(
    r"^(legacysurvey-\d{4}[pm]\d{3}-(?!image-)|tractor-(i-)?\d{4}[pm]|copsf|cat-ls-)", re.IGNORECASE
)
_BRICK = re.compile(r"(?P<brick>legacysurvey-.+)-image-(?P<band>\w+)\.fits(\.fz|\.gz)?", re.IGNORECASE)


def companion(image: Path, kind: str) -> Path | None:
    """Find a brick's ``invvar``, ``psfsize`` or ``maskbits`` file beside its image."""
    parts = _BRICK.fullmatch(image.name)
    if not parts:
        return None
    stem = f"{parts['brick']}-{kind}" + ("" if kind == "maskbits" else f"-{parts['band']}")
    names = [(stem + ending).lower() for ending in (".fits.fz", ".fits", ".fits.gz")]
    found = [image.with_name(each.name) for each in image.parent.iterdir() if each.name.lower() in names]
    return min(found, key=lambda path: names.index(path.name.lower()), default=None)


def companions(image: Path) -> list[Path]:
    """Find all the maps that a brick brings."""
    return list(filter(None, (companion(image, kind) for kind in ("invvar", "maskbits", "psfsize"))))
