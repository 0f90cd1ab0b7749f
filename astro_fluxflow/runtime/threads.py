"""How many CPUs this process has been given, and threads that use them."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from ..shared_blocks import SharedBlock

single_threaded_blas = SharedBlock(lambda: threadpool_limits(1, "blas"))


def allocated_cpus() -> int:
    """Return the tightest of the affinity mask, the cgroup quota and the Slurm allocation."""
    import loky

    usable = loky.cpu_count()
    slurm = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(usable, int(slurm))) if slurm.isdigit() else usable


@contextmanager
def thread_pool(threads: int) -> Iterator[Executor]:
    """Start threads for NumPy's work, and stop BLAS from running its own.

    Those would spin on the same CPUs, and make the rounding depend on how many there are.
    """
    with single_threaded_blas(), ThreadPoolExecutor(threads) as pool:
        yield pool
