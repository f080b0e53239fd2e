"""The one place that decides how many threads a kernel gets."""

import os

from tensorkit._core import cgroups
from tensorkit._core.caches import cached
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
_cpu_quota = cached()(cgroups.cpu_quota)


def set_num_threads(n: int) -> None:
    """Set the most threads that a kernel may use, for the whole process.

    Results do not depend on it. `options` changes it for one block of code.

    Parameters
    ----------
    n : int
        From 1 to 1024.

    Examples
    --------
    >>> tk.set_num_threads(1)
    >>> tk.get_num_threads()
    1
    """
    global _chosen
    _chosen = checked_thread_count(n)


def get_num_threads() -> int:
    """Return the most threads that a kernel called from here may use.

    The first of these that is set decides: `options`, `set_num_threads`,
    ``TENSORKIT_NUM_THREADS``, OpenMP's limit (``OMP_NUM_THREADS``, threadpoolctl, else the CPU
    affinity). The last is capped by the CPU quota of a container or service. A build without
    OpenMP returns 1.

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
