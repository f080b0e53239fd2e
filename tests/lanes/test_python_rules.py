"""Python's and NumPy's own rules for numbers, and what differs between versions of Python."""

import functools
import math
import operator
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import ints, normal
from support.lane_support import assert_like_numpy

import tensorkit as tk
from tensorkit.lanes.tracer import bytecode

since_314 = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")


@pytest.mark.parametrize("length", [12, 5000], ids=["rehearsed", "too long to rehearse"])
@pytest.mark.parametrize(
    "func",
    [
        lambda v: len(set(np.fft.rfft(v).tolist())),
        lambda v: len(set((v[:4] + 1j).reshape(2, 2).tolist()[0])),
        lambda v: isinstance(v[:2].astype(np.longdouble).tolist()[0], float),
        lambda v: math.trunc(np.float32(v[0])),
        lambda v: (v[0] > 0).is_integer(),
        lambda v: np.clip((v > 0).astype(np.uint8), -1, 300),
    ],
)
def test_forms_that_the_table_leaves_to_numpy(func, length):
    assert_like_numpy(func, normal(70, length))


@pytest.mark.parametrize(
    "func",
    [
        *(lambda v, n=n: (v > 0) ** n for n in (0, 1, 2, 3, 0.5, 2.0, True, np.int64(2))),
        lambda v: (v > 0) ** (2 * int(v[0] < 99)),
        lambda v: ((v > 0).reshape(-1, 2) ** 2) * 100 * 2,
        lambda v: (v > 0)[v < 1] ** 2 * np.int8(1) @ np.ones(5000, np.int8)[v < 1],
        lambda v: np.power(v > 0, 2),
        lambda v: (v[0] > 0) ** 2,
    ],
)
def test_a_power_of_a_long_mask_has_numpys_dtype(func):
    assert_like_numpy(func, normal(70, 5000))


def test_the_square_of_a_mask_fuses():
    assert_like_numpy(lambda v: (v > 0) ** 2, normal(70, 8), engine="fused")


@pytest.mark.parametrize(
    "terms",
    [
        lambda big, a, n: [big, a, -big],
        lambda big, a, n: [big, n, -big],
        lambda big, a, n: [big, 1, 1, 1],
        lambda big, a, n: [n, big, a, True, -big],
        lambda big, a, n: [n, n, a, big, n, -big, a],
        lambda big, a, n: [big, a, a, np.float64(-big), a, a],
        lambda big, a, n: [1e17, 1.0, -1e17, np.float64(a)],
        lambda big, a, n: [np.float64(a), big, a, -big],
    ],
)
@pytest.mark.parametrize("start", [0, 3, 0.5, True])
def test_sum_rounds_as_this_python_does(terms, start):
    def func(v):
        return sum(terms(float(v[0]) * 1e17, float(v[1]), int(v[2] * 5)), start)

    x = normal(70, 3)
    with tk.options(engine="fused"):
        result = tk.apply_along_axis(func, 1, x)
    assert_array_equal(result, np.apply_along_axis(func, 1, x), strict=True)


def unweighted(v, w=None):
    is_plain = w is None
    return v * is_plain


@pytest.mark.parametrize(
    "func",
    [
        lambda v: tuple(2 * x for x in v),
        lambda v: list(2 * x for x in v),  # noqa: C400
        lambda v: len(set(k for k in (1, 2, 2))) * v,  # noqa: C401
        lambda v: all(x > 0 for x in v),
        lambda v: any(x > 0 for x in v),
        unweighted,
    ],
)
def test_what_newer_compilers_inline_is_still_traced(func):
    assert_like_numpy(func, normal(70, 3), engine="fused")


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_identity_with_a_common_number_is_not_traced():
    func = eval("lambda v: int(v[0]) is -1")
    assert_like_numpy(func, ints(70, 3) % 2 - 1)


def test_a_partial_in_a_class_binds_as_this_python_does():
    class Scaler:
        scale = functools.partial(lambda k, *args: k * len(args) * args[-1], 3)

    scaler = Scaler()
    assert_like_numpy(lambda v: scaler.scale(v), normal(70, 5000), warns_alike=False)


@since_314
def test_a_placeholder_keeps_its_place():
    def affine(v, gain=1, offset=0):
        return v * gain + offset

    x = normal(70, 3)
    for func in (
        functools.partial(affine, functools.Placeholder, 2),
        lambda v: functools.partial(operator.sub, functools.Placeholder, 2)(v),
    ):
        assert_like_numpy(func, x, engine="fused")


@since_314
def test_an_error_filter_of_a_context_is_seen():
    code = """
        import warnings, numpy as np, tensorkit as tk

        def is_positive(v):
            try:
                np.log(v[0])
            except RuntimeWarning:
                return 0
            return 1

        x = np.random.default_rng(0).normal(size=(500, 2))
        x[0] = 1
        tk.apply_along_axis(is_positive, 1, abs(x))
        with warnings.catch_warnings(action="error"):
            assert (tk.apply_along_axis(is_positive, 1, x) == (x[:, 0] > 0)).all()
    """
    command = [sys.executable, "-X", "context_aware_warnings=1", "-c", textwrap.dedent(code)]
    subprocess.run(command, check=True)


def test_an_unknown_instruction_of_an_untested_python_goes_to_the_loop(monkeypatch):
    negated = eval("lambda v: -v")  # With its source, its instructions would not matter.
    x = normal(70, 3)
    monkeypatch.setattr(bytecode, "_NEWEST_TESTED", (3, 10))
    assert tk.explain(lambda v: v + v, x).engine == "fused"
    monkeypatch.setattr(bytecode, "_KNOWN", bytecode._KNOWN - {"UNARY_NEGATIVE"})
    assert "UNARY_NEGATIVE" in tk.explain(negated, x).reason
    assert_like_numpy(negated, x)
