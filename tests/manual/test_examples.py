import subprocess
import sys
from pathlib import Path

import numpy as np
from support import ints

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script, *args):
    return subprocess.run(
        [sys.executable, EXAMPLES / script, *args], capture_output=True, text=True
    )


def test_quickstart_on_a_file(tmp_path):
    np.save(tmp_path / "x.npy", ints(20, 30, 10, dtype=">i2"))
    done = run("quickstart.py", tmp_path / "x.npy", "--axis=1")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("  yes") == 6 and "fused" in done.stdout


def test_quickstart_says_what_is_wrong_with_a_file(tmp_path):
    (tmp_path / "x.npy").write_text("1,2,3")
    assert "cannot read" in run("quickstart.py", tmp_path / "x.npy").stderr


def test_the_cython_callback():
    done = run("callback/run.py")
    assert "agree" in done.stdout, done.stderr
