"""How many CPUs this process has been given."""

import os


def allocated_cpus() -> int:
    """Return the tightest of the affinity mask, the cgroup quota and the Slurm allocation."""
    import loky

    usable = loky.cpu_count()
    slurm = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(usable, int(slurm))) if slurm.isdigit() else usable
