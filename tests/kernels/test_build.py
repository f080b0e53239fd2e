import runpy
import sysconfig
from pathlib import Path

import pytest

SETUP = Path(__file__).parents[2] / "setup.py"
X86 = {"avx2": "x86_64", "avx512": "x86_64"}


@pytest.mark.skipif(not SETUP.exists(), reason="needs the source tree")
@pytest.mark.parametrize(
    "platform, cflags, archflags, machines",
    [
        ("macosx-10.9-universal2", "-arch arm64 -arch x86_64 -g", "", X86 | {"neon": "arm64"}),
        ("macosx-10.9-universal2", "-arch arm64 -arch x86_64", "-arch arm64", {"neon": "arm64"}),
        ("macosx-11.0-arm64", "-O2", "-arch x86_64", X86),
        ("linux-x86_64", "-march=x86-64", "", dict.fromkeys(X86)),
        ("linux-aarch64", "-O2", "", {"neon": None}),
        ("linux-ppc64le", "-O2", "", {}),
    ],
)
def test_each_machine_gets_its_instruction_sets(platform, cflags, archflags, machines, monkeypatch):
    pytest.importorskip("Cython")
    instruction_sets = runpy.run_path(str(SETUP))["instruction_sets"]
    monkeypatch.setattr(sysconfig, "get_platform", lambda: platform)
    monkeypatch.setattr(sysconfig, "get_config_var", {"CFLAGS": cflags}.get)
    monkeypatch.setenv("ARCHFLAGS", archflags)
    found = {isa: f[-1] if "-arch" in f else None for isa, f in instruction_sets().items()}
    assert found == {"portable": None} | machines
