"""Name the survey's bricks, and download their files."""

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

from astropy.coordinates import SkyCoord

from ..errors import NoDataError, UsageError
from ..io.atomic import all_or_none, atomic_path, check_destination
from .client import Client, MissingFileError
from .existing import is_resumed, of_another
from .releases import Region

log = logging.getLogger(__name__)

# In degrees: the height of a row of bricks, and the most that one is wide.
_SIDE = 0.25
_NAME = re.compile(r"(?P<ra>[0-9]{4})(?P<sign>[pm])(?P<dec>[0-9]{3})")


def brick_centre(ra: float, dec: float) -> tuple[float, float]:
    """Return the RA and Dec, in degrees, of the centre of the brick that holds a position."""
    row = -90 + _SIDE * math.floor((dec + 90) / _SIDE + 0.5)
    widest = math.cos(math.radians(max(abs(row) - _SIDE / 2, 0)))
    count = 1 if abs(row) == 90 else 2 * math.ceil(180 / _SIDE * widest)
    return (math.floor(ra % 360 * count / 360) + 0.5) * 360 / count, row


def brick_name(ra: float, dec: float) -> str:
    """Name the brick that holds a position.

    Examples
    --------
    >>> brick_name(59.1067, -30.4848)
    '0591m305'
    """
    ra, dec = brick_centre(ra, dec)
    # The small term keeps a tenth of a degree whole under rounding errors.
    along, up = (math.floor(10 * abs(angle) + 1e-6) for angle in (ra, dec))
    return f"{along:04}{'m' if dec < 0 else 'p'}{up:03}"


def brick_position(name: str) -> SkyCoord:
    """Return the centre of the brick of this name."""
    parts = _NAME.fullmatch(name)
    if parts is None or int(parts["ra"]) >= 3600 or int(parts["dec"]) > 900:
        raise UsageError(f"{name!r} is not a brick's name; give one like 1501p022.")
    # A name rounds its centre down to a tenth of a degree.
    ra = int(parts["ra"]) / 10 + 0.05
    dec = int(parts["dec"]) / 10 * (-1 if parts["sign"] == "m" else 1)
    nearest = brick_name(ra, dec)
    if nearest != name:
        raise UsageError(f"there is no brick {name}; the one at that position is {nearest}.")
    return SkyCoord(*brick_centre(ra, dec), unit="deg")


class Brick:
    """The files of one brick, on the server and in ``folder``. They keep the names that the reader seeks."""

    def __init__(
        self, client: Client, name: str, region: Region, folder: Path, *, overwrite: bool, resume: bool
    ) -> None:
        self._client = client
        self._name = name
        self._region = region
        self._folder = folder
        self._overwrite = overwrite
        self._resume = resume

    def _path(self, kind: str) -> Path:
        return self._folder / f"legacysurvey-{self._name}-{kind}.fits.fz"

    def _address(self, kind: str) -> str:
        return f"{self._region.folder}/coadd/{self._name[:3]}/{self._name}/{self._path(kind).name}"

    def _is_needed(self, kind: str) -> bool:
        """Say whether a file must be fetched, and refuse one that is in its way."""
        path = self._path(kind)
        if is_resumed(path, overwrite=self._overwrite, resume=self._resume):
            # Every release gives its files the same names, but not the same lengths.
            if self._client.length(self._address(kind), kind) == path.stat().st_size:
                return False
            raise of_another(path, "release")
        check_destination(path, overwrite=self._overwrite)
        return True

    def _save(self, kinds: list[str]) -> None:
        with all_or_none():
            for kind in kinds:
                content, _ = self._client.fetch(self._address(kind), f"{kind} file")
                with atomic_path(self._path(kind), overwrite=self._overwrite) as partial:
                    partial.write_bytes(content)

    def _has(self, band: str) -> bool:
        try:
            self._client.length(self._address(f"image-{band}"), "image")
        except MissingFileError:
            return False
        return True

    def download(self, bands: str) -> Iterator[tuple[Path, bool]]:
        """Fetch each band with its maps. Yield its image's path, and whether anything was written."""
        found = [band for band in bands if self._has(band)]
        if not found:
            raise NoDataError(
                f"{self._client.name}/{self._region.folder} does not have it in {bands}; "
                "check the name, the layer and the server."
            )
        for band in sorted(set(bands) - set(found)):
            log.info("brick %s has no band %s", self._name, band)
        # The image comes last, so that not even a kill leaves one without its maps.
        groups = {band: [f"{kind}-{band}" for kind in ("invvar", "psfsize", "image")] for band in found}
        groups[found[0]].insert(0, "maskbits")
        needed = {band: list(filter(self._is_needed, kinds)) for band, kinds in groups.items()}
        for band, kinds in needed.items():
            self._save(kinds)
            yield self._path(f"image-{band}"), bool(kinds)
