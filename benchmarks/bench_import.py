"""Starting Python and importing a package. tensorkit's time includes NumPy's."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("library", ["tensorkit", "NumPy"])
@pytest.mark.parametrize("attempt", range(5))
def test_import(measure, attempt, library):
    command = [sys.executable, "-c", f"import {library.lower()}"]
    measure("import", "import", library, lambda: subprocess.run(command, check=True))
