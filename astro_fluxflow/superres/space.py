"""How much disk a run takes."""

from ..io.coadd import Coadd
from ..io.planes import disk_bytes
from ..io.writer import file_bytes
from .field import MAPS


def disk_needed(coadd: Coadd, scale: int, steps: int, samples: int = 0, *, writing: bool) -> int:
    """Estimate the most bytes that scratch files, and if ``writing`` the output, hold at one time."""
    shape, count = coadd.shape, len(coadd.planes)
    fine = shape[0] * scale, shape[1] * scale
    result = sum(disk_bytes((each * count * fine[0], fine[1])) for each in (1, samples)) + count * (
        2 * disk_bytes(shape) + disk_bytes(shape, bool)
    )
    sweeps = (
        (1 if steps == 1 and not samples else 4) * disk_bytes(fine)
        + 3 * disk_bytes(shape)
        + sum(disk_bytes(shape, each) for each in MAPS.values())
    )
    # Tiles without data are never written, and take no space.
    used = min(2 * max(band.coverage for band in coadd.planes) + 0.1, 1) if result else 0
    return int(used * result + max(used * sweeps, writing * file_bytes(coadd, scale, samples)))
