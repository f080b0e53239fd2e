import re
from pathlib import Path

import pytest

import tensorkit as tk

LAYERS = ["_kernels", "_core", "lanes", "ops", "autograd", "interop"]
PACKAGE = Path(tk.__file__).parent


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1])
    for source in (PACKAGE / layer).rglob("*.py*"):
        if source.suffix != ".pyc":
            imports = re.findall(
                r"^\s*(?:from|c?import) tensorkit\.?(\w*)", source.read_text(), re.M
            )
            assert set(imports) <= allowed, source
