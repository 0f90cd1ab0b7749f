"""How many CPUs this process has been given."""

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_limit(root: Path) -> float:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((root / name).read_text() for name in names).split())
        except (OSError, ValueError):  # No such controller, or a quota of "max".
            continue
        if quota > 0:
            return quota / period
    return math.inf


def allocated_cpus() -> int:
    """Return the tightest of the affinity mask, the cgroup quota and the Slurm allocation."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    slurm = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, math.ceil(min(visible, _cgroup_limit(_CGROUP), int(slurm) if slurm.isdigit() else visible)))
