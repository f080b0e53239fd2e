"""Each limit of docs/limits.md gives a refusal that names it, or the right result."""

import numpy as np
import pytest
from support import cap_memory, caps_memory, ints, isolated, same

import tensorkit as tk

IMAGE = np.ones((1, 1, 4, 4))


@pytest.mark.parametrize(
    "func",
    [
        lambda x: tk.var(x, 0),
        lambda x: tk.cumsum(x, 0),
        lambda x: tk.sort(x, 0),
        lambda x: tk.softmax(x, -1),
        lambda x: tk.topk(x, 2, 0)[1],
        lambda x: tk.apply_along_axis(np.diff, 0, x),
        lambda x: (2 * tk.tensor(x)).numpy(),
    ],
)
def test_64_dimensions(func):
    x = ints(80, 70)
    with tk.options(engine="fused"):
        same(func(x.reshape(80, *[1] * 62, 70)).squeeze(), func(x))


def test_a_65th_dimension_is_refused():
    with pytest.raises(ValueError, match="64"):
        tk.zeros((1,) * 65)
    with pytest.raises(ValueError, match="64"):
        tk.apply_along_axis(lambda v: np.outer(v, v), 1, np.ones((100, 2, *[1] * 62)))


def test_hundreds_of_operands_and_results():
    x = ints(200, 16)
    with tk.options(engine="fused"):
        same(tk.map_lanes(lambda *lanes: sum(lanes), *[x] * 300), 300 * x)
        results = tk.map_lanes(lambda v: tuple(v + i for i in range(300)), x)
    same(results, [x + i for i in range(300)])


@pytest.mark.parametrize(
    "call",
    [
        lambda: tk.zeros((2**32, 2**32)),
        lambda: tk.zeros(2**61 + 1),
        lambda: tk.eye(2**31),
        lambda: tk.arange(2**62),
        lambda: tk.bincount([2**62]),
        lambda: tk.matmul(np.broadcast_to(1.0, (2**40, 1)), np.broadcast_to(1.0, (1, 2**40))),
        lambda: tk.conv2d(IMAGE, IMAGE, padding=2**40),
        lambda: tk.conv_transpose2d(IMAGE, IMAGE, stride=2**40),
        lambda: tk.col2im(IMAGE[0], 2**40, 2, stride=2**39),
        lambda: tk.im2col(IMAGE, 2, stride=2**61),
        lambda: tk.im2col(IMAGE, 2, padding=2**60),
    ],
)
def test_sizes_that_overflow_are_refused(call):
    with pytest.raises(ValueError, match=r"too large|too big|at most"):
        call()


@caps_memory
@isolated()
def test_results_too_large_for_memory_are_refused_before_any_work():
    cap_memory()
    huge = np.broadcast_to(np.float32(1), (2**20, 2**20))  # Reading it would outlast the timeout.
    for call in (
        *(tk.sort, tk.cumsum, tk.softmax, tk.exp, tk.median, tk.tensor),
        lambda x: tk.matmul(x, x),
        lambda x: tk.convolve(x, [1, 2]),
        lambda x: tk.max_pool2d(x[None], 2),
        lambda x: tk.conv2d(x[None], IMAGE),
        lambda x: tk.apply_along_axis(lambda v: v + 1, 1, x),
    ):
        with pytest.raises(MemoryError):
            call(huge)


many_steps = eval("lambda v: [v := v + 1 for _ in range(20_001)][-1]")  # No source, so no loop.

# The function, the shape of the data, what the reason says, and the engine that takes over.
PAST_A_LIMIT = {
    "steps": (many_steps, (2, 4), "20000 (steps|iterations)", "loop"),
    "branches": (eval("lambda v: sum(1 for x in v if x > -9)"), (70, 65), "64 times", "loop"),
    "broadcast": (lambda v: (v[:, None] * v).sum(), (2, 1025), "1048576 elements", "loop"),
    "bins": (lambda v: np.bincount(v.astype(int) + 70_000).argmax(), (70, 9), "65536 bins", "loop"),
    "variables": (lambda v: np.cov(v.reshape(17, 3)), (70, 51), "16 variables", "loop"),
    "matrix": (lambda v: np.ones((257, 16)) @ v, (700, 16), "batched", "batched"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_lane_function_past_a_limit_takes_a_slower_engine(limit):
    func, shape, reason, engine = PAST_A_LIMIT[limit]
    x = ints(*shape)
    assert tk.explain(func, x).engine == engine
    same(tk.apply_along_axis(func, 1, x), np.apply_along_axis(func, 1, x))
    with tk.options(engine="fused"), pytest.raises(RuntimeError, match=reason):
        tk.apply_along_axis(func, 1, x)


def test_a_forced_engine_gives_up_after_a_thousand_paths():
    x = np.arange(1100)[:, None]
    with tk.options(engine="fused"), pytest.raises(RuntimeError, match="paths"):
        tk.apply_along_axis(lambda v: len([0] * v[0]), 1, x)


def test_more_programs_than_the_caches_hold():
    x = ints(3, 1200)
    with tk.options(engine="fused"):
        for length in (*range(1, 1200), 1, 2):
            assert tk.sum(x[:, :length], 1).tolist() == x[:, :length].sum(1).tolist()


def test_the_most_threads():
    with pytest.raises(ValueError, match="from 1 to 1024"):
        tk.set_num_threads(1025)
    x = ints(600, 500)
    with tk.options(threads=1024):
        same(tk.cumsum(x, 0), x.cumsum(0))
