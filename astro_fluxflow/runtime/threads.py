"""How many CPUs this process has been given."""

import os

from threadpoolctl import threadpool_limits

from ..shared_blocks import SharedBlock

#: BLAS's own threads would spin on the CPUs of ours, and make the rounding depend on how many there are.
single_threaded_blas = SharedBlock(lambda: threadpool_limits(1, "blas"))


def allocated_cpus() -> int:
    """Return the tightest of the affinity mask, the cgroup quota and the Slurm allocation."""
    import loky

    usable = loky.cpu_count()
    slurm = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(usable, int(slurm))) if slurm.isdigit() else usable
