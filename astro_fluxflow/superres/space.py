"""How much disk a run takes."""

from ..io.coadd import Coadd
from ..io.planes import disk_bytes
from ..io.writer import file_bytes
from .field import MAPS


def disk_needed(coadd: Coadd, scale: int, steps: int, extras: int = 0, *, writing: bool) -> int:
    """Estimate the most bytes that scratch files, and if ``writing`` the output, hold at one time.

    ``extras`` counts the samples and the error map.
    """
    shape = coadd.shape
    count = len(coadd.planes)
    rows, columns = (side * scale for side in shape)
    images = sum(disk_bytes((each * count * rows, columns)) for each in (1, extras))
    result = images + count * (2 * disk_bytes(shape) + disk_bytes(shape, bool))
    # The flow keeps its state, its end point and the next of each.
    in_flight = (1 if steps == 1 and not extras else 4) * disk_bytes((rows, columns))
    maps = 3 * disk_bytes(shape) + sum(disk_bytes(shape, each) for each in MAPS.values())
    sweeps = count * (in_flight + maps)
    # Tiles without data are never written, and take no space.
    used = min(2 * max(band.coverage for band in coadd.planes) + 0.1, 1) if result else 0
    return int(used * result + max(used * sweeps, writing * file_bytes(coadd, scale, extras)))
