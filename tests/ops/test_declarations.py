"""What the declarations say is true, and the code, the tests and the manual go by them."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from support import normal, same

import tensorkit as tk
from tensorkit._core.declarations import Kind, Pooled, declarations

PACKAGE = Path(tk.__file__).parent
MANUAL = Path(__file__).parents[2] / "docs"
DECLARED = [declarations[name] for name in tk.__all__ if name in declarations]
ALONG_AXES = (Kind.REDUCTION, Kind.SCAN, Kind.WHOLE_LANE)


def each(condition):
    chosen = list(filter(condition, DECLARED))
    return pytest.mark.parametrize("declared", chosen, ids=lambda x: x.name)


def has_signature(func):
    """NumPy's compiled functions have none before 2.4."""
    return not inspect.isbuiltin(func := inspect.unwrap(func)) or func.__text_signature__


@each(lambda x: x.numpy and not isinstance(x.numpy, np.ufunc) and has_signature(x.numpy))
def test_an_operation_has_the_parameters_of_numpys(declared):
    ours, theirs = (
        list(inspect.signature(f).parameters) for f in (declared.function, declared.numpy)
    )
    # NumPy has dropped the first of these, and only its latest versions have the second.
    assert ours == [name for name in theirs if name not in ("interpolation", "descending")]


@each(lambda x: x.kind is Kind.REDUCTION and x.combine not in (None, Pooled.POSITION))
def test_the_results_for_parts_of_a_lane_combine_as_declared(declared):
    lane, func, combine = normal(12), declared.function, declared.combine
    parts = np.array([func(part) for part in np.split(lane, 3)])
    between = lane.reshape(3, 4).mean(axis=1).var()
    pooled = {
        Pooled.ITSELF: func,
        Pooled.MEAN: np.mean,
        Pooled.VARIANCE: lambda x: x.mean() + between,
        Pooled.DEVIATION: lambda x: np.sqrt((x * x).mean() + between),
    }
    same((pooled.get(combine) or combine.reduce)(parts), func(lane), rtol=1e-13)


@each(lambda x: x.kind is Kind.REDUCTION and x.numpy and not x.own_axes)
def test_a_reduction_fuses_in_a_lane_function(declared):
    func, x = declared.function, normal(300, 9)
    levels = [0.25] if "q" in inspect.signature(func).parameters else []
    with tk.options(engine="fused"):
        found = tk.map_lanes(lambda v: func(v, *levels), x)
    same(found, declared.numpy(x, *levels, axis=1), rtol=1e-13)


def test_the_manual_gives_each_operation_its_kind():
    page = (MANUAL / "operations.md").read_text()
    for kind in Kind.ELEMENTWISE, *ALONG_AXES:
        title = kind.name.replace("_", " ").capitalize()
        (row,) = re.findall(rf"^\| {title} \|.*", page, re.M)
        assert set(re.findall(r"`(\w+)`", row)) == {x.name for x in DECLARED if x.kind is kind}


@pytest.mark.parametrize(
    ("page", "sentence", "condition"),
    [
        ("scaling-out.md", "These skip NaN", lambda x: x.nan_form),
        ("scaling-out.md", "These split a lane", lambda x: x.combine),
        ("scaling-out.md", "These would use a masked", lambda x: x.ignores_masks),
    ],
)
def test_the_manual_lists_the_operations_with_a_trait(page, sentence, condition):
    listed = re.search(rf"{sentence}[^:]*:([^.]*)\.", (MANUAL / page).read_text())[1]
    assert set(re.findall(r"`(\w+)`", listed)) == {x.name for x in DECLARED if condition(x)}


def test_no_handler_names_an_operation():
    names = {x.name for x in DECLARED} - {"any", "mean", "quantile"}  # Also words for other things.
    for source in (PACKAGE / "interop").rglob("*.py"):
        nodes = ast.walk(ast.parse(source.read_text()))
        assert not names & {x.value for x in nodes if isinstance(x, ast.Constant)}, source


def test_no_folder_imports_a_private_module_of_another():
    texts = {source: source.read_text() for source in PACKAGE.rglob("*.py")}
    for private in PACKAGE.glob("*/**/_[a-z]*.py"):
        folder = ".".join(private.relative_to(PACKAGE.parent).parent.parts)
        pattern = rf"{folder}(\.| import [^#\n]*\b){private.stem}\b"
        users = {source.parent for source, text in texts.items() if re.search(pattern, text)}
        assert users == {private.parent}, private
