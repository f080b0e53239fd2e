"""``engine=tk`` gives what pandas' own loop does: values, dtypes, labels and errors."""

import math
import subprocess
import sys

import numpy as np
import pytest
from support import normal

import tensorkit as tk

pd = pytest.importorskip("pandas", "3.0")

N = 700
NUMBERS = pd.DataFrame(
    {"open": normal(N), "close": normal(N, seed=1), "size": np.arange(N) % 7},
    index=pd.Index(np.arange(N)[::-1] // 2, name="day"),
).rename_axis(columns="field")
NUMBERS.attrs["source"] = "test"
FRAMES = {
    "floats and ints": NUMBERS,
    "float32": NUMBERS.astype("f4"),
    "ints": (NUMBERS * 4).astype("i2"),
    "text": NUMBERS.astype({"open": "f4"}).assign(name="x", when=pd.Timestamp(0)),
    "bools": NUMBERS.assign(flag=True),
    "nullable": NUMBERS.astype({"size": "Int64"}),
    "nullable and text": NUMBERS.convert_dtypes().assign(name="x"),
}


def graded(row):
    if row.close > row.open:
        return 1
    return row["size"] if row.close < -1 else 0


TRACED = {
    "labels": lambda row: row["close"] - row.open * 0.1,
    "branches": graded,
    "types": lambda row: type(row.open) is float,
    "bool or number": lambda row: row.close > 0 and row.open,
    "indexers": lambda row: row.iloc[1] + row.loc["open"] + row.get("absent", 2) + row.size,
    "tuple": lambda row: (row.close, row["size"] > 2, 1),
    "list": lambda row: [row.close, row.open] if isinstance(row, pd.Series) else 0,
    "unlabelled series": lambda row: pd.Series([float(row.close), 0.5]),
    "gaps": lambda row: 0 if pd.isna(row.close) else row.open,
    "series of ints": lambda row: pd.Series({"a": int(row.close), "b": 2}),
    "series": lambda row: pd.Series([1 if row.open > 0 else float(row.close), 2], index=["a", "b"]),
}
NOT_ALWAYS_TRACED = {
    "rarely None": lambda row: None if row.close > 2.5 else row["size"],
    "rarely text": lambda row: "high" if row.close > 2.5 else row["size"],
    "rarely huge": lambda row: 2**63 if row.close > 2.5 else int(row.open),
    "rarely a tuple": lambda row: (1, 2) if row.close > 2.5 else row.open,
    "other labels": lambda row: pd.Series({"a" if row.close < 2.5 else "b": float(row.open)}),
    "rarely a series of text": lambda row: pd.Series({"a": "x" if row.close > 2.5 else 1, "b": 2}),
    "series of bools": lambda row: pd.Series({"a": row.close > 0, "b": row.open}),
    "its name": lambda row: row.name,
    "itself": lambda row: row,
    "its values": lambda row: row.values[1] * 0.1,
    "its items": lambda row: next(iter(row)) * 0.1,
    "a dict": lambda row: {"a": row.close},
    "a reduction": lambda row: row[["open", "close"]].mean() if row.open > 2 else 0.5,
}


def identical(found, want):
    check = pd.testing.assert_frame_equal if want.ndim == 2 else pd.testing.assert_series_equal
    check(found, want, check_exact=True)
    assert found.attrs == want.attrs
    assert repr(found.to_numpy().tolist()) == repr(want.to_numpy().tolist())  # Types of objects.


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("name", TRACED)
def test_rows_that_fuse(frame, name):
    frame, func = FRAMES[frame][:60], TRACED[name]
    with tk.options(engine="fused"):
        identical(frame.apply(func, axis=1, engine=tk), frame.apply(func, axis=1))


@pytest.mark.parametrize("frame", ["floats and ints", "float32", "text"])
@pytest.mark.parametrize("name", NOT_ALWAYS_TRACED)
def test_rows_that_need_python(frame, name, monkeypatch):
    monkeypatch.setattr("tensorkit.interop.pandas.engine._ROWS_PER_TRACE", 8)
    frame, func = FRAMES[frame][:300], NOT_ALWAYS_TRACED[name]
    identical(frame.apply(func, axis="columns", engine=tk), frame.apply(func, axis=1))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "std", "median", "count"])
def test_a_reduction_of_a_row_skips_nan(name):
    frame, func = NUMBERS.where(NUMBERS < 2), lambda row: getattr(row, name)()
    pd.testing.assert_series_equal(frame.apply(func, axis=1, engine=tk), frame.apply(func, axis=1))
    with tk.options(engine="batched"):  # It raises if a row is left to pandas.
        frame.apply(func, axis=1, engine=tk)


def test_missing_values_of_a_nullable_column():
    frame = FRAMES["nullable"].copy()
    frame.iloc[600, 2], frame.iloc[650, 0] = pd.NA, np.nan
    for func in lambda row: row["size"] + 1, lambda row: -1 if row.open is pd.NA else row.open:
        identical(frame.apply(func, axis=1, engine=tk), frame.apply(func, axis=1))


@pytest.mark.parametrize("name", ["labels", "tuple", "series", "branches"])
def test_columns(name):
    frame = NUMBERS.reset_index(drop=True).T
    identical(frame.apply(TRACED[name], engine=tk), frame.apply(TRACED[name]))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "func", [lambda v, k, by: v[k] * by, lambda v, k, by: v - by, lambda v, k, by: "x" * int(v[k])]
)
def test_raw(func, axis):
    settings = {"axis": axis, "raw": True, "args": (2,), "by": 3}
    found, want = NUMBERS.apply(func, engine=tk, **settings), NUMBERS.apply(func, **settings)
    found.attrs = want.attrs  # pandas makes the result, and leaves them out.
    identical(found, want)


@pytest.mark.parametrize("func", ["sum", np.abs, ["min", "max"]], ids=str)
def test_what_is_not_a_python_function(func):
    identical(NUMBERS.apply(func, engine=tk), NUMBERS.apply(func))


@pytest.mark.parametrize(
    ("func", "error"),
    [
        (lambda row: row["absent"], KeyError),
        (lambda row: row[0], KeyError),
        (lambda row: row.absent, AttributeError),
        (lambda row: row.iloc[9], IndexError),
        (lambda row: 1 / row["size"], ZeroDivisionError),
    ],
)
def test_errors_are_pandas_own(func, error):
    for engine in None, tk:
        with pytest.raises(error):
            FRAMES["text"].apply(func, axis=1, engine=engine)


def test_each_row_that_needs_python_is_called_once_in_order():
    def run(engine):
        def func(row):
            if row.close > 2.5:
                seen.append(row.name)
            return len(seen)

        seen = []
        return NUMBERS.apply(func, axis=1, engine=engine)

    identical(run(tk), run(None))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?", "Float64", "O", "category"])
@pytest.mark.parametrize("na_action", [None, "ignore"])
@pytest.mark.parametrize(
    "func",
    [
        lambda x: x * 0.1,
        lambda x: 1 if x is not pd.NA and x > 0 else 0,
        lambda x: None if x is pd.NA or x > 11 else math.floor(x) if x == x else 0,
        lambda x: x if x is pd.NA or x < 11 else "high",
        lambda x: np.float32(0 if x is pd.NA else x),
        lambda x: (x is not pd.NA and x > 0, 1),
    ],
)
def test_map(dtype, na_action, func, monkeypatch):
    monkeypatch.setattr("tensorkit.lanes.driver.pieces.ELEMENTS_PER_TRACE", 8)
    series = (NUMBERS.close * 4).astype(dtype)
    if dtype in ("f8", "f4", "Float64"):
        series.iloc[5] = np.nan
    identical(series.map(func, na_action, engine=tk), series.map(func, na_action))


def test_map_fuses_and_passes_keywords():
    with tk.options(engine="fused"):
        found = NUMBERS.close.map(lambda x, low: max(x, low), engine=tk, low=0)
    identical(found, NUMBERS.close.map(lambda x: max(x, 0)))


def test_groups_warn_of_labels_that_pandas_would_align():
    x = pd.Series([1, 2, 3])
    with pytest.warns(UserWarning, match="labels differ"):
        tk.map_groups(np.sum, x, by=x[::-1])


def test_pandas_and_scipy_are_not_imported():
    script = (
        "import sys, tensorkit as tk; tk.vectorize; assert not {'pandas', 'scipy'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "func", [lambda row: row * 2, lambda row: 2 - row, lambda row: -row, lambda row: round(row)]
)
def test_the_reason_for_an_operator_on_a_row_names_a_series(func):
    with tk.options(engine="fused"), pytest.raises(RuntimeError, match=r"uses a pandas\S*Series"):
        pd.DataFrame(np.ones((60, 3))).apply(func, axis=1, engine=tk)
