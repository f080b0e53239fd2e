"""The choice of instruction set and buffer cache size, and the report of what was chosen."""

import os
import platform

import numpy as np

from tensorkit._core import cgroups
from tensorkit._core.threads import get_num_threads
from tensorkit._kernels import memory, runtime

__version__ = "0.2.0"

if _forced_isa := os.environ.get("TENSORKIT_ISA"):
    runtime.set_isa(_forced_isa)
memory.fit_cache_to(cgroups.memory_limit())


def show_config() -> None:
    """Print the versions, instruction set, threads and caches in use.

    Examples
    --------
    >>> tk.show_config()
    tensorkit       ...
    instruction set ...
    threads         ...
    """
    threading = "OpenMP" if runtime.has_openmp else "built without OpenMP"
    facts = {
        "tensorkit": __version__,
        "NumPy": np.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "instruction set": f"{runtime.get_isa()} (of {', '.join(runtime.supported_isas)})",
        "threads": f"{get_num_threads()} ({threading})",
        "CPU caches": ", ".join(f"{size >> 10} KiB" for size in runtime.cache_sizes),
        "buffer cache": f"{memory.cached_bytes() >> 20} of {memory.cache_limit >> 20} MiB",
    }
    for name, value in facts.items():
        print(f"{name:<16}{value}")
