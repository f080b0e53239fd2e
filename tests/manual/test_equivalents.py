"""The names in the manual's table of equivalents exist, and it leaves out no operation."""

import pkgutil
import re
from pathlib import Path

import pytest

import tensorkit as tk
from tensorkit._core.declarations import declarations

PAGE = (Path(__file__).parents[2] / "docs" / "equivalents.md").read_text()
ROWS = [line.split("|")[1:-1] for line in PAGE.splitlines() if line.count("|") == 6]


def names(prefix, cell):
    return re.findall(rf"`{prefix}\.([\w.]+)", cell)


def test_every_operation_is_listed():
    listed = {name for row in ROWS for name in names("tk", row[0])}
    assert set(tk.__all__) >= listed >= declarations.keys() - {"explain"}


@pytest.mark.parametrize(
    ("column", "prefix", "module"),
    [
        (1, "np", "numpy"),
        (1, "scipy", "scipy"),
        (2, "torch", "torch"),
        (2, "F", "torch.nn.functional"),
    ],
)
def test_their_names_exist(column, prefix, module):
    pytest.importorskip(module)
    found = [name for row in ROWS for name in names(prefix, row[column])]
    if prefix in ("np", "torch"):
        found += [x for row in ROWS if "same names" in row[column] for x in names("tk", row[0])]
    assert found and all(pkgutil.resolve_name(f"{module}.{name}") for name in found)
