"""What the property tests share: holding a call to its reference, on any number of threads."""

import warnings
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorkit as tk
from support import instruction_set
from support.strategies import one_of
from tensorkit._core import threads
from tensorkit._kernels import runtime

covered = set()


def holds(names):
    """Make ``test(name, draw)`` the property of the public functions `names`."""
    covered.update(names.split())

    def decorate(test):
        def run(name, data):
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                test(name, data.draw)

        run.__name__ = run.__qualname__ = test.__name__
        return pytest.mark.parametrize("name", names.split())(given(data=st.data())(run))

    return decorate


class Near(NamedTuple):
    """A result within `slack` of `value`, or else equal to `other`. Zeros may have either sign.

    An infinite slack allows anything: whether such an element overflows depends on the order.
    """

    value: Any
    slack: Any = 0
    other: Any = None


def near(reference):
    """`reference`, but for the signs of zeros, which NumPy's extremes and sorts leave open."""
    return lambda *args, **kwargs: Near(reference(*args, **kwargs))


def magnitudes(x):
    x = np.abs(np.asarray(x, "f8"))
    return np.where(np.isfinite(x), x, 0)


def rounding(magnitude, dtype, steps=32):
    """The most that `steps` roundings to `dtype` can lose, on numbers up to `magnitude`."""
    if dtype.kind != "f":
        return 0
    limits = np.finfo(dtype)
    if dtype == np.float16:  # It accumulates in float32.
        steps = 4 + steps * np.finfo("f4").eps / float(limits.eps)
    loss = steps * (float(limits.eps) * magnitude + float(limits.smallest_subnormal))
    return np.where(magnitude < float(limits.max) / 2, loss, np.inf)


def _equal(a, b):
    return (a == b) | ((a != a) & (b != b))


def assert_agrees(got, want):
    got, value = np.asarray(got), np.asarray(want.value if isinstance(want, Near) else want)
    assert (got.shape, got.dtype.str[1:]) == (value.shape, value.dtype.str[1:])
    right = _equal(got, value)
    if got.dtype.kind == "f" and not isinstance(want, Near):
        right &= (np.signbit(got) == np.signbit(value)) | (got != 0)
    elif got.dtype.kind == "f":
        right |= np.isinf(want.slack) | (np.abs(got.astype("f8") - value) <= want.slack)
        if want.other is not None:
            right |= _equal(got, want.other)
    wrong = ~np.asarray(right)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} differ, the first at {np.argwhere(wrong)[0]}: "
        f"got {got[wrong][:5]}, expected {value[wrong][:5]}"
    )


def _parts(result):
    return result if isinstance(result, tuple) and not isinstance(result, Near) else (result,)


def _bits(result):
    """The sign and payload of a NaN are left to the hardware, as in NumPy."""
    parts = map(np.asarray, _parts(result))
    return [(np.where(x != x, np.nan, x) if x.dtype.kind == "f" else x).tobytes() for x in parts]


def check(draw, ours, reference, *args, engines=("fused", "fused", "auto", "batched"), **kwargs):
    """`ours` gives the result or the error of `reference`, and leaves its arguments alone."""
    engine, isa = draw(one_of(*engines)), draw(one_of(*runtime.supported_isas[::-1]))
    arrays = [x for x in (*args, *kwargs.values()) if isinstance(x, np.ndarray)]
    before = [x.tobytes() for x in arrays]

    def run(n_threads):
        with instruction_set(isa), tk.options(engine=engine, threads=n_threads):
            return ours(*args, **kwargs)

    try:
        want = reference(*args, **kwargs)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        with pytest.raises(next(c for c in type(error).__mro__ if c.__module__ == "builtins")):
            run(1)
        return
    got = run(1)
    for found, expected in zip(_parts(got), _parts(want), strict=True):
        assert_agrees(found, expected)
    with patch.object(threads, "_ELEMENTS_PER_THREAD", 16):  # Even small work is shared out.
        shared = run(draw(one_of(2, 3, 7)))
    assert _bits(shared) == _bits(got), "the result depends on the thread count"
    assert [x.tobytes() for x in arrays] == before, "an argument was changed"
