"""The examples in the docstrings and the manual run, and the manual's links lead somewhere."""

import doctest
import inspect
import linecache
import re
from pathlib import Path

import numpy as np
import pytest

import tensorkit as tk
from tensorkit._core import threads

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def restore_thread_count(monkeypatch):
    monkeypatch.setattr(threads, "_chosen", threads._chosen)


def test_dir_shows_the_public_names_and_the_manual_has_each():
    assert dir(tk) == sorted([*tk.__all__, "__version__"])
    manual = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    assert not set(tk.__all__) - manual


@pytest.mark.parametrize("name", tk.__all__)
def test_a_public_name_has_an_example_that_runs(name):
    public = getattr(tk, name)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for owner in getattr(public, "__mro__", [public]):  # Methods may be inherited.
        if owner.__module__.startswith("tensorkit"):
            for test in doctest.DocTestFinder().find(owner, name, False, {"np": np, "tk": tk}):
                runner.run(test)
    assert runner.tries and not runner.failures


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
            name = f"<{page.name}: {hash(block)}>"  # Its source is then found, as a notebook's is.
            linecache.cache[name] = len(block), None, block.splitlines(True), name
            exec(compile(block, name, "exec"), names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("name", [x for x in tk.__all__ if not isinstance(getattr(tk, x), type)])
def test_a_signature_is_short_enough_to_read(name):
    assert len(str(inspect.signature(getattr(tk, name)))) < 500
