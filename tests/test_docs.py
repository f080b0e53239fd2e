"""The examples in the docstrings and the manual run, and the manual's links lead somewhere."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import tensorkit as tk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(tests):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert not any(runner.run(test).failed for test in tests)


@pytest.mark.parametrize("name", tk.__all__)
def test_docstring(name):
    public = getattr(tk, name)
    assert public.__doc__
    run_examples(doctest.DocTestFinder().find(public, name, False, {"np": np, "tk": tk}))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"np": np, "tk": tk}
    for package in re.findall(r"^import (dask|xarray)", text, re.M):
        pytest.importorskip(package)
    for block in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        if block.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            test.globs = names
            assert not doctest.DocTestRunner().run(test, clear_globs=False).failed
        else:
            exec(compile(block, str(page), "exec"), names)
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
