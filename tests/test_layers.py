import re
from collections import Counter
from pathlib import Path

import pytest

import tensorkit as tk

LANES = [f"lanes.{name}" for name in "plan graph tracer rules flow engines driver".split()]
LAYERS = ["_kernels", "_core", *LANES, "ops", "autograd", "tensors", "interop"]
PACKAGE = Path(tk.__file__).parent


def imports_of(source):
    """The dotted names that a file imports from the package, without the package's own."""
    text = source.read_text()
    yield from re.findall(r"^\s*c?import tensorkit\.([\w.]+)", text, re.M)
    for module, names in re.findall(r"^\s*from (tensorkit\S*) c?import (\([^)]*|.*)", text, re.M):
        for name in re.findall(r"(?:^|[(,])\s*(\w+)", names):
            yield f"{module}.{name}".removeprefix("tensorkit.")


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    allowed = tuple(f"{name}." for name in LAYERS[: LAYERS.index(layer) + 1])
    for source in PACKAGE.joinpath(*layer.split(".")).rglob("*"):
        if source.suffix in (".py", ".pyx", ".pxd", ".pyi"):
            strays = [name for name in imports_of(source) if not f"{name}.".startswith(allowed)]
            assert not strays, source


def test_every_source_file_is_in_a_layer():
    folders = [PACKAGE.joinpath(*layer.split(".")) for layer in LAYERS]
    outside = [path for path in PACKAGE.rglob("*.py") if not set(path.parents) & set(folders)]
    assert {path.name for path in outside} == {"__init__.py", "_api.py", "plan.py"}


def test_no_folder_imports_the_private_names_of_another():
    for source in PACKAGE.glob("*/**/*.py"):
        own = ".".join(source.relative_to(PACKAGE).parts[:-1])
        others = [name for name in imports_of(source) if not name.startswith(f"{own}.")]
        assert not [name for name in others if re.search(r"\._[^_]", name)], source


def test_no_two_classes_share_a_name():
    text = "".join(source.read_text() for source in PACKAGE.rglob("*.py"))
    counts = Counter(re.findall(r"^class (\w+)", text, re.M))
    assert [name for name, count in counts.items() if count > 1] == []
