from math import inf

import pytest

from tensorkit._core import cgroups

V1 = "4:memory:/job\n3:cpuset:/other\n2:cpu,cpuacct:/job\n0::/\n"
V2 = "0::/a.slice/b.service\n"


def v1_quota(group, quota):
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    "memberships, files, cpus, memory",
    [
        ("", {}, inf, inf),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, inf, inf),
        ("0::/\n", {"cpu.max": "150000 100000", "memory.max": 4096}, 2, 4096),
        (V2, {"a.slice/b.service/cpu.max": "300000 100000", "a.slice/memory.high": 99}, 3, 99),
        (V2, {"a.slice/b.service/cpu.max": "9 1", "a.slice/cpu.max": "2 1"}, 2, inf),
        (V2, {"a.slice/c.service/cpu.max": "1 1"}, inf, inf),
        (V1, v1_quota("cpu", -1) | v1_quota("cpu/other", 20000), inf, inf),
        (V1, v1_quota("cpu", 20000) | {"memory/memory.limit_in_bytes": 77}, 1, 77),
        (V1, v1_quota("cpu/job", 250000) | {"memory/job/memory.limit_in_bytes": 88}, 3, 88),
    ],
)
def test_the_tightest_group_decides(memberships, files, cpus, memory, tmp_path, monkeypatch):
    (tmp_path / "memberships").write_text(memberships)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_MOUNT", str(tmp_path))
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", str(tmp_path / "memberships"))
    assert (cgroups.cpu_quota(), cgroups.memory_limit()) == (cpus, memory)
