import ctypes
import tracemalloc

import numpy as np
import pytest
from support import LAYOUTS, ints, same

import tensorkit as tk

SIZE, DOUBLES, INTS = (
    ctypes.c_ssize_t,
    ctypes.POINTER(ctypes.c_double),
    ctypes.POINTER(ctypes.c_int32),
)


def compiled(*pointers):
    return ctypes.CFUNCTYPE(None, *[kind for pointer in pointers for kind in (pointer, SIZE, SIZE)])


def capsule(function, signature):
    new = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCapsule_New", ctypes.pythonapi)
    )
    return new(ctypes.cast(function, ctypes.c_void_p), signature, None)


@compiled(DOUBLES, INTS)
def total(out, out_stride, out_size, x, x_stride, x_size):
    out[(out_size - 1) * out_stride] = sum(x[i * x_stride] for i in range(x_size))


@compiled(DOUBLES, DOUBLES, DOUBLES)
def add_firsts(out, out_stride, out_size, a, a_stride, a_size, b, b_stride, b_size):
    out[0] = a[0] + b[0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_layout(layout, axis):
    x = ints(4, 5, 6, dtype="i4")
    want = np.concatenate([0.0 * x.sum(axis, keepdims=True), x.sum(axis, keepdims=True)], axis)
    out = LAYOUTS["C" if layout == "read-only" else layout](np.zeros(want.shape))
    tk.dim_apply2(total, out, LAYOUTS[layout](x), axis=axis)
    same(out, want)


def test_threads_visit_every_lane_once(threads):
    x = np.ones((300, 1000))
    tk.dim_apply3(add_firsts, x, x, np.ones((300, 1)))
    same(x[:, :2], np.tile([2.0, 1.0], (300, 1)))


@pytest.mark.parametrize("writeable", [True, False])
def test_overlapping_operands_go_in_order(writeable):
    x = np.ones((50, 1))
    before = x[:-1]
    before.flags.writeable = writeable
    tk.dim_apply3(add_firsts, x[1:], before, np.ones((49, 1)))
    same(x[:, 0], np.arange(1.0, 51))


def test_a_capsule_is_named_by_its_signature():
    out, x = np.zeros((3, 1)), ints(3, 5, dtype="i4")
    name = b"void (double *, Py_ssize_t, Py_ssize_t, int32_t const *, Py_ssize_t, Py_ssize_t)"
    tk.dim_apply2(capsule(total, name), out, x)
    same(out[:, 0], x.sum(1, dtype="f8"))
    for wrong in (None, b"datetime.datetime_CAPI", name.replace(b"double", b"mystery")):
        with pytest.raises(TypeError, match="need a callback"):
            tk.dim_apply2(capsule(total, wrong), out, x)


def test_the_signature_must_match_the_dtypes():
    with pytest.raises(TypeError, match=r"float32 \*"):
        tk.dim_apply2(total, np.zeros((3, 1), "f4"), ints(3, 5, dtype="i4"))
    with pytest.raises(TypeError, match="need a callback"):
        tk.dim_apply2(add_firsts, np.zeros((3, 1)), np.zeros((3, 1)))
    with pytest.raises(ValueError, match="null"):
        tk.dim_apply2(compiled(DOUBLES, DOUBLES)(), np.zeros((3, 1)), np.zeros((3, 1)))


def test_a_write_to_a_read_only_operand_changes_nothing():
    @compiled(DOUBLES, DOUBLES)
    def late_write(out, out_stride, out_size, x, x_stride, x_size):
        out[0] = 1
        x[0] = abs(x[0])

    out, x = np.zeros((9, 1)), np.full((9, 100_000), np.nan)
    x[-1, 0] = -1
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        tk.dim_apply2(late_write, out, x)
    assert not out.any() and x[-1, 0] == -1


def test_a_read_only_operand_is_not_copied_whole():
    out, x = np.zeros((64, 1)), np.broadcast_to(np.arange(64.0)[:, None], (64, 100_000))
    tracemalloc.start()
    with tk.options(threads=2):
        tk.dim_apply3(add_firsts, out, x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    same(out[:, 0], 2 * np.arange(64.0))
    assert peak < x.nbytes / 8


def test_no_lanes():
    for shape in [(0, 3, 2), (3, 0, 2)]:
        x = np.broadcast_to(1.0, shape)
        assert tk.dim_apply3(add_firsts, np.zeros(shape), x, x) is None
