"""The one place that decides how many threads a kernel gets."""

import math
import os
from functools import cache
from pathlib import Path

from tensorkit._core.options import checked_thread_count, current_options
from tensorkit._kernels import runtime

# Waking a thread takes about as long as streaming this many elements.
_ELEMENTS_PER_THREAD = 1 << 16


def _count_from_environment() -> int | None:
    text = os.environ.get("TENSORKIT_NUM_THREADS")
    try:
        return checked_thread_count(int(text)) if text else None
    except ValueError as error:
        raise ValueError(f"TENSORKIT_NUM_THREADS={text!r}: {error}") from None


_chosen = _count_from_environment()


@cache
def _cpu_quota() -> float:
    """How many CPUs' worth of time the container allows, under cgroup v2 or v1."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        paths = [Path("/sys/fs/cgroup", name) for name in files]
        if all(os.access(path, os.R_OK) for path in paths):
            quota, period = " ".join(path.read_text() for path in paths).split()
            if quota.isdigit():
                return math.ceil(int(quota) / int(period))
    return math.inf


def set_num_threads(n: int) -> None:
    """Set the most threads that a kernel may use, for the whole process.

    Results do not depend on it. `options` changes it for one block of code.

    Parameters
    ----------
    n : int
        From 1 to 1024.
    """
    global _chosen
    _chosen = checked_thread_count(n)


def get_num_threads() -> int:
    """Return the most threads that a kernel called from here may use.

    The first of these that is set decides: `options`, `set_num_threads`,
    ``TENSORKIT_NUM_THREADS``, OpenMP's limit (``OMP_NUM_THREADS``, threadpoolctl, else the CPU
    affinity). The last is capped by the container's CPU quota. A build without OpenMP returns 1.

    Examples
    --------
    >>> with tk.options(threads=1):
    ...     tk.get_num_threads()
    1
    """
    if not runtime.has_openmp:
        return 1
    return (
        current_options().threads
        or _chosen
        or int(min(runtime.openmp_thread_limit(), _cpu_quota()))
    )


def threads_for(work: int) -> int:
    """The thread count for a job that costs as much as streaming `work` elements."""
    affordable = work // _ELEMENTS_PER_THREAD
    return min(affordable, get_num_threads()) if affordable > 1 else 1


# A forked child inherits libgomp's record of its workers but not the workers, and would hang.
os.register_at_fork(before=runtime.stop_idle_threads)
