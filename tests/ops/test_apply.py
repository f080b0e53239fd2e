"""The contracts of apply_along_axis, map_lanes, dim_apply2, dim_apply3 and explain."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import LAYOUTS, interrupt, ints, isolated, normal, same

import tensorkit as tk


@pytest.fixture(params=["auto", "fused", "batched", "loop"])
def engine(request):
    with tk.options(engine=request.param):
        yield request.param


def z_score(v):
    return (v - v.mean()) / (v.std() + 1e-3)


def luma(pixel):
    return 0.2126 * pixel[0] + 0.7152 * pixel[1] + 0.0722 * pixel[2]


def saturation(pixel):
    return (pixel.max() - pixel.min()) / np.maximum(pixel.max(), 1)


def ink(v):
    return [np.count_nonzero(v > 8), v.argmax(), np.cumsum(v)[31]]


@pytest.fixture(scope="module")
def real_cases():
    datasets = pytest.importorskip("sklearn.datasets")
    photograph, digits = datasets.load_sample_image("china.jpg"), datasets.load_digits().data
    cases = [
        (luma, 2, photograph),
        (saturation, 2, photograph[::2, ::2]),
        (z_score, 0, photograph),
        (np.ptp, 0, photograph),
        (z_score, 1, digits),
        (z_score, 0, digits.astype("f4")),
        (ink, 1, digits),
    ]
    return [(case, np.apply_along_axis(*case)) for case in cases]


def test_a_photograph_and_digits_give_numpys_bits(real_cases, isa, threads):
    for case, want in real_cases:
        with tk.options(engine="fused"):
            same(tk.apply_along_axis(*case), want)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    "func",
    [
        lambda v: np.array(v.sum()),
        lambda v: np.outer(v, v[:2]),
        lambda v: (v[1], v[0]),
        lambda v: v[:0],
        lambda v: 7,
        lambda v: v,
    ],
    ids=["0-d", "2-d", "tuple", "empty", "constant", "the lane"],
)
def test_every_kind_of_result(func, axis, engine):
    x = ints(9, 10, 11)
    got = tk.apply_along_axis(func, axis, x)
    same(got, np.apply_along_axis(func, axis, x))
    assert got.flags.writeable and not np.shares_memory(got, x)


def test_objects_as_results():
    func, x = lambda v: {"first": v[0]}, ints(3, 40, 5)
    same(tk.apply_along_axis(func, 0, x), np.apply_along_axis(func, 0, x))


def test_arguments_reach_the_function(engine):
    def affine(v, scale, *, out):
        return v * scale + out

    same(
        tk.apply_along_axis(affine, 0, ints(4, 90), 2, out=[1, 2, 3, 4]),
        2 * ints(4, 90) + np.c_[1:5],
    )


@pytest.mark.parametrize("repeats", [1, 500])
@pytest.mark.parametrize(
    "func, data",
    [
        (lambda v: "x" * int(v[0]), [[1, 0], [4, 0]]),
        (lambda v: 0 if v[0] == 0 else v[1] / v[0], [[0, 1], [2, 5]]),
    ],
    ids=["longer string", "int then float"],
)
def test_the_first_lane_fixes_the_dtype_only_in_apply_along_axis(func, data, repeats):
    data = np.tile(data, (repeats, 1))
    with pytest.warns(RuntimeWarning, match="map_lanes") as caught:
        same(tk.apply_along_axis(func, 1, data), np.apply_along_axis(func, 1, data))
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(RuntimeWarning, match="map_lanes"):
        tk.apply_along_axis(func, 1, data)
    same(tk.map_lanes(func, data), np.array([func(row) for row in data]))


def test_a_number_after_a_string_is_cut_as_numpy_cuts_it():
    func, x = lambda v: "a" if v[0] else np.nan, np.array([[1], [0]])
    with pytest.warns(RuntimeWarning, match="cut down"):
        same(tk.apply_along_axis(func, 1, x), np.apply_along_axis(func, 1, x))


def test_no_lanes_and_empty_lanes():
    with pytest.raises(ValueError, match="iteration dimensions are 0"):
        tk.apply_along_axis(np.sum, 1, np.ones((0, 3)))
    same(tk.apply_along_axis(np.sum, 0, np.ones((0, 300))), np.zeros(300))
    same(tk.map_lanes(lambda v: v[:2] > 0, np.ones((0, 3))), np.empty((0, 2), bool))


def test_results_of_changing_length_are_refused():
    x = np.tile([[1, 1, 0], [1, 1, 1]], (200, 1))
    with pytest.raises(ValueError, match="broadcast"):
        tk.apply_along_axis(np.flatnonzero, 1, x)
    with pytest.raises(ValueError, match="shape"):
        tk.map_lanes(np.flatnonzero, x)


def test_a_mask_is_kept():
    x = np.ma.array([[1.0, 99.0, 3.0], [4.0, 5.0, 99.0]], mask=[[0, 1, 0], [0, 0, 1]])
    assert_array_equal(tk.apply_along_axis(np.mean, 1, x), [2.0, 4.5])
    assert_array_equal(np.ma.getmaskarray(tk.apply_along_axis(lambda v: v * 2, 1, x)), x.mask)


def test_the_loop_calls_once_per_lane_in_order():
    x, kept = np.arange(2400.0).reshape(20, 4, 30), []
    tk.apply_along_axis(lambda v: kept.append(v) or 0, 1, x)
    assert_array_equal(kept, x.transpose(0, 2, 1).reshape(-1, 4))


@pytest.mark.parametrize("error", [KeyError("mine"), StopIteration("mine")])
def test_an_exception_arrives_unchanged(error):
    def picky(v):
        if v[0] == 4000:
            raise error
        return v[0]

    with pytest.raises(type(error)) as caught:
        tk.apply_along_axis(picky, 1, np.arange(6000).reshape(-1, 2))
    assert caught.value is error


def test_a_bad_axis_is_numpys_error():
    x = ints(3, 4)
    for call in (
        lambda: tk.apply_along_axis(np.sum, 2, x),
        lambda: tk.apply_along_axis(np.sum, 0, 5.0),
        lambda: tk.map_lanes(np.sum, x, axis=-3),
        lambda: tk.dim_apply2(np.copyto, x, x, axis=2),
        lambda: tk.explain(np.sum, x, axis=2),
    ):
        with pytest.raises(np.exceptions.AxisError):
            call()


def test_map_lanes_broadcasts_and_returns_several_results(engine):
    a, b = ints(30, 1, 7), ints(20, 7, seed=1, dtype="f4")
    dots, sums = tk.map_lanes(lambda u, v: ((u * v).sum(), u + v), a, b)
    same(dots, (a * b).sum(-1))
    same(sums, a + b)
    with pytest.raises(ValueError, match=r"\(3, 7\), \(4, 7\)"):
        tk.map_lanes(np.dot, ints(3, 7), ints(4, 7))


def test_map_lanes_out_may_overlap_and_is_checked_first(engine):
    x = ints(101, 6)
    want = x[:-1, ::-1].copy()
    out = x[1:]
    assert tk.map_lanes(lambda v: v[::-1], x[:-1], out=out) is out
    same(out, want)
    good, wrong = np.zeros(101), np.zeros(101, int)
    with pytest.raises(TypeError, match="int"):
        tk.map_lanes(lambda v: (v[0], v[1]), x, out=(good, wrong))
    assert not good.any()


def test_map_lanes_gives_read_only_lanes():
    with pytest.raises(ValueError, match="read-only"):
        tk.map_lanes(lambda v: v.fill(0), ints(300, 3))


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"read-only"}))
@pytest.mark.parametrize("axis", [0, 1])
def test_dim_apply_writes_through_any_layout(layout, axis, engine):
    def blend(out, a, b):
        out[1:] = a[1:] * b[0] + out[:-1]
        a[0] = 1

    operands = [ints(70, 90, seed=1, dtype="f4"), ints(70, 90, seed=2), ints(70, 90, dtype="i2")]
    held = [LAYOUTS[layout](x.copy()) for x in operands]
    tk.dim_apply3(blend, *held, axis=axis)
    for lanes in zip(*(np.moveaxis(x, axis, -1) for x in operands), strict=True):
        blend(*lanes)
    for got, want in zip(held, operands, strict=True):
        same(got, want)


def test_dim_apply2_writes_through_strided_lanes_of_another_length(engine):
    def low_high(out, lane):
        out[:] = lane.min(), lane.max()

    source, backing = ints(6, 100), np.full((2, 200), 9.0)
    tk.dim_apply2(low_high, backing[:, ::-2], source, axis=0)
    assert_array_equal(backing[:, ::-2], [source.min(0), source.max(0)])
    assert_array_equal(backing[:, ::2], 9.0)


def test_dim_apply_on_overlapping_operands_goes_in_order():
    x = np.ones((501, 3))
    tk.dim_apply2(lambda out, before: np.add(out, before, out=out), x[1:], x[:-1])
    same(x, np.arange(1.0, 502)[:, None] * np.ones(3))


def test_dim_apply_refuses_mismatched_operands():
    with pytest.raises(ValueError, match=r"\(3, 4\), \(2, 4\)"):
        tk.dim_apply2(np.copyto, np.zeros((3, 4)), np.ones((2, 4)))
    with pytest.raises(ValueError, match=r"\(4,\)"):
        tk.dim_apply3(np.add, np.zeros((3, 4)), np.ones((3, 4)), np.ones(4))


@pytest.mark.parametrize("lanes", [3, 3000])
@pytest.mark.parametrize("freeze", [LAYOUTS["read-only"], np.ndarray.tolist])
def test_a_write_to_a_read_only_operand_changes_nothing(lanes, freeze):
    def late_write(out, source):
        out[:] = source
        if source[0] == 2 * lanes - 2:
            source[0] = 0

    out = np.zeros((lanes, 2))
    with pytest.raises(ValueError, match="read-only"):
        tk.dim_apply2(late_write, out, freeze(np.arange(2.0 * lanes).reshape(lanes, 2)))
    assert not out.any()


def test_explain_has_no_effects_and_names_the_line():
    def logged(v):
        v -= 1
        log.append(v)

    x, log = ints(500, 4), []
    plan = tk.explain(logged, x)
    assert (plan.engine, plan.lanes) == ("loop", {"fused": 0, "batched": 0, "loop": 500})
    assert f"{__file__}:{logged.__code__.co_firstlineno + 2}" in plan.reason
    assert tk.explain(lambda v: np.subtract(v, 1, out=v), x).engine == "fused"
    assert not log
    same(x, ints(500, 4))
    assert "sqrt" in repr(tk.explain(np.std, x))


@pytest.mark.parametrize("forced", ["fused", "batched"])
def test_a_forced_engine_raises_and_never_loops(forced):
    log = []
    with tk.options(engine=forced), pytest.raises(RuntimeError, match="append"):
        tk.apply_along_axis(lambda v: log.append(1) or 0, 0, ints(3, 3))
    assert not log


@pytest.mark.parametrize("shape, axis", [((500_000, 8), 1), ((500_000, 8), 0), ((4_000_000,), 0)])
def test_scratch_is_cache_sized(shape, axis):
    x = normal(*shape)
    tracemalloc.start()
    with tk.options(threads=2):
        result = tk.apply_along_axis(lambda v: np.abs(z_score(v)).max(), axis, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.nbytes < x.nbytes / 8


@isolated()
def test_ctrl_c_stops_a_long_run():
    endless = np.broadcast_to(np.ones(100_000), (10_000_000, 100_000))
    interrupt(lambda: tk.apply_along_axis(lambda v: np.sin(v).sum(), 1, endless))
    same(tk.apply_along_axis(np.sum, 1, np.ones((500, 3))), np.full(500, 3.0))


@pytest.mark.parametrize("axis", [(1, 2), (2, 0), (-1,), (0, 1, 2), ()])
@pytest.mark.parametrize("engine", ["fused", "loop"])
def test_a_function_of_slices(axis, engine):
    x = normal(5, 4, 3)
    with tk.options(engine=engine):
        top, shifted = tk.map_lanes(lambda m: (m.max(), m - m.min()), x, axis=axis)
        assert tk.explain(lambda m: m.max(), x, axis=axis).lanes[engine] == top.size
    same(top, x.max(axis))
    same(shifted, x - x.min(axis, keepdims=True))


def test_the_dtype_and_further_arguments_of_map_lanes():
    x, settings = normal(100, 3), {"args": [1], "kwargs": {"by": 4}}
    found = tk.map_lanes(lambda v, i, by: (v[i] * by, v), x, dtype=("i1", "f4"), **settings)
    same(found[0], (x[:, 1] * 4).astype("i1"))
    same(found[1], x.astype("f4"))
    with pytest.raises(ValueError, match="1 results, but dtype has 2"):
        tk.map_lanes(np.sum, x, dtype=("i1", "f4"))


def test_explain_warns_of_the_order_of_apply_along_axis():
    with pytest.warns(UserWarning, match=r"explain\(func, array, axis=0\)") as caught:
        tk.explain(np.sum, 0, normal(100, 3))
    assert caught[0].filename == __file__


def test_vector_results_keep_their_masks_in_three_dimensions():
    x = np.ma.masked_greater(np.random.default_rng(0).random((3, 4, 5)), 0.7)
    got = tk.map_lanes(lambda v: v[:2] * 3, x, axis=1)
    np.testing.assert_array_equal(np.ma.getmaskarray(got), x.mask[:, :2])
    np.testing.assert_array_equal(got.filled(0), (x[:, :2] * 3).filled(0))


def test_a_plan_that_the_first_release_pickled_loads():
    stored = (
        b"ccopy_reg\n_reconstructor\n(ctensorkit.lanes.plan\nPlan\nc__builtin__\nobject\nNtR"
        b"(dVengine\nVloop\nsVlanes\n(dVloop\nI3\nssVreason\nVwhy\nsV_program\nV\nsb."
    )
    plan = pickle.loads(stored)
    assert plan == tk.Plan("loop", {"loop": 3}, "why") == pickle.loads(pickle.dumps(plan))
