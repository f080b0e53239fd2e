"""The limits that Linux's control groups, version 1 or 2, put on this process."""

import math
from collections.abc import Iterator

_MOUNT = "/sys/fs/cgroup"
_MEMBERSHIPS = "/proc/self/cgroup"


def _read(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read().strip()
    except OSError:
        return ""


def _groups(controller: str) -> Iterator[str]:
    """The folder of the process's group, and of each above it, since their limits hold too.

    A container may see only its own group, at the root. The folders below then do not exist.
    """
    for line in _read(_MEMBERSHIPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = f"{_MOUNT}/{controller}" if controllers else _MOUNT
            names = path.rstrip("/").split("/")
            yield from (root + "/".join(names[: depth + 1]) for depth in range(len(names)))


def cpu_quota() -> float:
    """How many CPUs' worth of time the process may use, rounded up."""
    least = math.inf
    for group in _groups("cpu"):
        version_1 = [_read(f"{group}/cpu.cfs_{name}_us") for name in ("quota", "period")]
        quota, period = _read(f"{group}/cpu.max").split() or version_1
        if quota.isdigit():
            least = min(least, math.ceil(int(quota) / int(period)))
    return least


def memory_limit() -> float:
    """The bytes at which the process would be throttled or killed."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    limits = [_read(f"{group}/{name}") for group in _groups("memory") for name in names]
    return min((int(limit) for limit in limits if limit.isdigit()), default=math.inf)
