"""Lane functions, creation and settings on drawn arguments; and that no public name is left out."""

import io
from contextlib import redirect_stdout
from functools import partial

import numpy as np
import pytest
from hypothesis import strategies as st
from support.properties import assert_agrees, check, covered, holds, near
from support.strategies import (
    ALL_LAYOUTS,
    ANY_DTYPE,
    FLOATS,
    broadcasting_to,
    draw_array,
    draw_partner,
    few_lanes,
    layouts,
    one_of,
    shapes,
    single_axes,
    sizes,
)

import tensorkit as tk
from ops import (
    test_properties_named,  # noqa: F401
    test_properties_pieces,  # noqa: F401
    test_properties_products,  # noqa: F401
)
from tensorkit._core import threads
from tensorkit._kernels import memory, runtime


def test_every_public_name_has_a_property():
    assert covered == set(tk.__all__)


# All of these promise NumPy's very bits, but for the sign of a zero that is an extreme.
OF_ONE_LANE = {
    "z-score": lambda v: (v - v.mean()) / v.std(),
    "sum of squares": lambda v: (v * v).sum(),
    "range": lambda v: np.array([v.min(), v.max()]),
    "running peak": lambda v: np.maximum.accumulate(v[::-1]),
    "differences": lambda v: np.diff(np.cumsum(v)),
    "branch": lambda v: v * v[0] if v[-1] > v[0] else v + v[-1],
    "mask": lambda v: v[v > 0].sum(),
    "roll": lambda v: np.roll(v, -v.argmax())[:5],
    "middle": lambda v: np.sort(v)[len(v) // 2],
    "select": lambda v: np.where(v == v, v, v.dtype.type(1)) >= v[0],
    "outer": lambda v: np.outer(v[:3], v[-2:]),
}
OF_TWO_LANES = {
    "distance": lambda u, v: np.sqrt(np.square(u - v).sum()),
    "blend": lambda u, v: u * v.max() + v,
    "lookup": lambda u, v: u[v.argmin()],
    "agreement": lambda u, v: (u == v).mean(),
}


def lanes(empty=True):
    """Few long lanes, or many short ones."""
    many = shapes((2, 3), most=3000, empty=empty)
    return few_lanes(empty) | many.flatmap(lambda s: st.tuples(st.just(s), single_axes(len(s))))


def lane_by_lane(func, *arrays, axis):
    moved = np.broadcast_arrays(*(np.moveaxis(x, axis, -1) for x in arrays))
    outer = moved[0].shape[:-1]
    results = np.array([func(*(x[index] for x in moved)) for index in np.ndindex(outer)])
    results = results.reshape(outer + results.shape[1:])
    return np.moveaxis(results, -1, axis) if results.ndim > len(outer) else results


@holds("apply_along_axis")
def test_apply_along_axis(name, draw):
    shape, axis = draw(lanes())
    x, func = draw_array(draw, shape), OF_ONE_LANE[draw(one_of(*OF_ONE_LANE))]
    forced = {} if shape[axis] else {"engines": ["auto"]}  # Only Python takes the mean of nothing.
    check(draw, tk.apply_along_axis, near(np.apply_along_axis), func, axis, x, **forced)


@holds("map_lanes")
def test_map_lanes(name, draw):
    shape, axis = draw(lanes(empty=False))
    u, func = draw_array(draw, shape), OF_TWO_LANES[draw(one_of(*OF_TWO_LANES))]
    v = draw_partner(draw, u, broadcasting_to(shape, keep=[axis]))
    check(draw, tk.map_lanes, near(lane_by_lane), func, u, v, axis=axis)


@holds("dim_apply2 dim_apply3")
def test_dim_apply(name, draw):
    def update(out, u, v=1):
        out[1:] = np.where(u > v, u, out)[:-1]
        out[0] = u[-1]
        return 0

    def updated(apply, x, *operands):
        out = layout(x.astype(x.dtype.str[1:]))
        apply(update, out, *operands, axis=axis)
        return out

    (shape, axis), layout = draw(lanes(empty=False)), ALL_LAYOUTS[draw(layouts(writeable=True))]
    x = draw_array(draw, shape)
    operands = [draw_array(draw, shape, [x.dtype.str[1:]]) for _ in range(int(name[-1]) - 1)]
    ours, reference = partial(updated, getattr(tk, name)), partial(updated, lane_by_lane)
    check(draw, ours, reference, x, *operands)


@holds("explain Plan")
def test_a_plan_accounts_for_every_lane(name, draw):
    shape, axis = draw(lanes(empty=False))
    x, func = draw_array(draw, shape, FLOATS), OF_ONE_LANE[draw(one_of(*OF_ONE_LANE))]
    before, plan = x.tobytes(), tk.explain(func, x, axis=axis)
    assert isinstance(plan, tk.Plan) and plan.engine in repr(plan)
    assert sum(plan.lanes.values()) == x.size // shape[axis] and plan.lanes[plan.engine]
    assert x.tobytes() == before


def any_shape():
    return shapes((2, 0, 1, 3, 4))


def values_of(create):
    def run(*args, **kwargs):
        result = create(*args, **kwargs)
        assert isinstance(result, tk.Tensor)
        return result.numpy()

    return run


@holds("zeros ones full empty zeros_like ones_like full_like empty_like")
def test_filled(name, draw):
    x, pad_rows = draw_array(draw, any_shape()), draw(st.booleans())
    args = [x if "like" in name else x.shape]
    args += [draw_array(draw, (), [x.dtype.str[1:]])] if "full" in name else []

    def ours(*args, dtype):
        made = getattr(tk, name)(*args, dtype=dtype, pad_rows=pad_rows)
        if "empty" in name:
            made.fill(0)
        steps = np.array(made.strides[:-1] if pad_rows else (), int)
        assert not made.size or not (made.numpy().ctypes.data % 64 or (steps % 64).any())
        return made

    dtype = None if "like" in name else x.dtype
    check(draw, values_of(ours), getattr(np, name.replace("empty", "zeros")), *args, dtype=dtype)


@holds("tensor Tensor asarray")
def test_conversions(name, draw):
    x = draw_array(draw, any_shape())
    dtype = draw(one_of(None, None, *FLOATS, "?"))
    check(draw, values_of(getattr(tk, name)), np.asarray, x, dtype)
    if name != "asarray":
        assert not np.may_share_memory(getattr(tk, name)(x, dtype).numpy(), x)
    elif x.size and x.dtype.isnative and x.flags.aligned:
        assert np.may_share_memory(tk.asarray(x).numpy(), x)


@holds("from_dlpack")
def test_from_dlpack(name, draw):
    x = draw_array(draw, any_shape())
    try:
        want = np.from_dlpack(x)
    except BufferError:
        with pytest.raises(BufferError):
            tk.from_dlpack(x)
    else:
        got = tk.from_dlpack(x).numpy()
        assert_agrees(got, want)
        assert np.may_share_memory(got, x) or not x.size


@holds("transpose")
def test_transpose(name, draw):
    x = draw_array(draw, any_shape())
    axes = draw(st.none() | st.permutations(range(x.ndim)))
    check(draw, tk.transpose, np.transpose, x, axes)
    check(draw, values_of(lambda x, axes: tk.transpose(tk.asarray(x), axes)), np.transpose, x, axes)


@holds("arange linspace eye")
def test_ranges(name, draw):
    bound = st.integers(-100, 1000) | st.floats(-100, 1000)
    if name == "arange":
        args = draw(bound), draw(bound), draw(one_of(1, 3, -2, 0.1, -0.7))
    elif name == "linspace":
        args = draw(bound), draw(bound), draw(sizes(70_001)), draw(st.booleans())
    else:
        args = draw(sizes(513)), draw(sizes(513)), draw(st.integers(-600, 600) | one_of(0, 1, -1))
    dtype = draw(one_of(*ANY_DTYPE, *[None] * (name != "eye")))
    check(draw, values_of(getattr(tk, name)), getattr(np, name), *args, dtype=dtype)


@holds("rand randn")
def test_random(name, draw):
    def reference(shape, dtype, rng, pad_rows):
        generator = np.random.default_rng(rng)
        return (generator.random if name == "rand" else generator.standard_normal)(shape, dtype)

    args = draw(any_shape()), draw(one_of("f8", "f4"))
    options = {"rng": draw(st.integers(0, 999)), "pad_rows": draw(st.booleans())}
    check(draw, values_of(getattr(tk, name)), reference, *args, **options)


@holds("no_grad")
def test_no_grad_changes_no_value(name, draw):
    x = tk.tensor(draw_array(draw, shapes(most=20_000), FLOATS), requires_grad=True)
    func = getattr(tk, draw(one_of("sum", "cumsum", "tanh", "relu", "var", "sort")))
    recorded = func(x)
    with tk.no_grad():
        plain = func(x)
    assert recorded.requires_grad and not plain.requires_grad
    assert_agrees(plain.numpy(), recorded.detach().numpy())


@holds("options set_num_threads get_num_threads")
def test_the_innermost_thread_setting_wins(name, draw):
    def assert_count(count):
        assert tk.get_num_threads() == (count if runtime.has_openmp else 1)

    outer, inner = draw(st.integers(1, 1024)), draw(st.integers(1, 1024))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_chosen", None)
        tk.set_num_threads(outer)
        with tk.options(threads=inner), tk.options(progress=draw(st.booleans())):
            assert_count(inner)
        assert_count(outer)


@holds("empty_cache show_config")
def test_the_cache_is_reported_and_emptied(name, draw):
    tk.empty_cache()
    counts = draw(st.lists(sizes(140_003), max_size=5))
    tensors = [tk.full(8 * count, i) for i, count in enumerate(counts)]
    kept = tensors[::2]
    del tensors
    with redirect_stdout(io.StringIO()) as shown:
        tk.show_config()
    assert f"{memory.cached_bytes() >> 20} of 512 MiB" in shown.getvalue()
    tk.empty_cache()
    assert memory.cached_bytes() == 0
    assert all((tensor.numpy() == 2 * i).all() for i, tensor in enumerate(kept))
