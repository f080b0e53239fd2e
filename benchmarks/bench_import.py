"""Starting Python and importing a package. tensorkit's time includes NumPy's."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("library", ["tensorkit", "NumPy"])
@pytest.mark.parametrize("attempt", range(5))
@pytest.mark.parametrize("case, use", [("import", ""), ("import and first call", "xp.sum([1])")])
def test_import(measure, case, use, attempt, library):
    command = [sys.executable, "-c", f"import {library.lower()} as xp; {use}"]
    measure("import", case, library, lambda: subprocess.run(command, check=True))
