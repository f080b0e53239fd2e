import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "train_digits.py"


def test_the_example_reaches_97_percent_and_plots_its_loss(tmp_path):
    pytest.importorskip("matplotlib")
    pytest.importorskip("sklearn")
    plot = tmp_path / "loss.png"
    command = [sys.executable, SCRIPT, "--epochs", "8", "--plot", plot]
    shown = subprocess.check_output(command, text=True)
    assert float(re.search(r"held-out images: ([\d.]+)%", shown)[1]) >= 97
    assert plot.read_bytes().startswith(b"\x89PNG")
