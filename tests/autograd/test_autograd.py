"""The tape: a gradient is right or is refused, and its memory is returned."""

import copy
import gc
import math
import operator
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import LAYOUTS, ints, isolated, linux_only, normal, resident_megabytes, same

import tensorkit as tk
from tensorkit._kernels.tape import FOREIGN, record, watch_all


def leaf(values=(1.0, 2.0, 3.0)):
    return tk.tensor(values, requires_grad=True)


def test_gradients_add_up_until_zero_grad():
    x = leaf()
    (x * x + x).sum().backward()
    first = x.grad
    (2 * x).backward([1, 0, 1])
    same(first, [3.0, 5.0, 7.0])
    same(x.grad, [5.0, 5.0, 9.0])
    x.zero_grad()
    assert x.grad is None


def test_each_leaf_owns_its_gradient():
    a, b, seed = leaf(), leaf(), np.ones(3)
    (a + b).backward(seed)
    assert not np.shares_memory(a.grad, seed) and not np.shares_memory(b.grad, seed)
    a, b = leaf(), leaf()
    ((a + b) * 2).sum().backward()
    assert not np.shares_memory(a.grad, b.grad)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tk.ones((3, 5), "f4", pad_rows=True),
        lambda: tk.asarray(np.ones((3, 5), "f2", order="F")),
        lambda: tk.ones((2, 3, 4)).transpose(1, 2, 0),
    ],
)
def test_grad_is_laid_out_like_the_data(make):
    x = make().requires_grad_()
    for step in (1, 2):
        (x * np.full(x.shape, 2.0)).sum().backward()
        assert x.grad.strides == x.strides and not x.grad.requires_grad
        same(x.grad, np.full(x.shape, 2 * step, x.dtype))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_leaf_over_any_array(layout):
    values = ints(30, 20)
    x = tk.asarray(layout(values)).requires_grad_()
    (x * x).sum().backward()
    same(x.grad, 2 * values)


def test_what_does_not_require_a_gradient():
    x = leaf()
    for result in (x.detach(), x > 1, x.argmax(), x.astype(int), np.zeros_like(x)):
        assert not result.requires_grad
    (x.detach() * x).sum().backward()
    same(x.grad, [1.0, 2.0, 3.0])


def test_a_leaf_that_was_switched_off_gets_nothing():
    x, w = leaf(), leaf()
    loss = (x * w).sum()
    x.requires_grad = False
    loss.backward()
    assert x.grad is None and w.grad is not None


def test_no_grad_nests_and_is_restored_after_an_exception():
    x = leaf()
    with pytest.raises(KeyError), tk.no_grad():
        with tk.no_grad():
            pass
        constant = np.cumsum(x)
        raise KeyError
    tk.matmul(constant, x).backward()
    same(x.grad, [1.0, 3.0, 6.0])


def test_no_grad_belongs_to_one_thread():
    x = leaf()
    with ThreadPoolExecutor(1) as pool, tk.no_grad():
        assert pool.submit(lambda: (x * 2).requires_grad).result()


def test_threads_may_differentiate_with_respect_to_one_leaf():
    x = leaf(np.ones(5000))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (x * x).sum().backward(), range(200)))
    same(x.grad, np.full(5000, 400.0))


def test_a_node_that_is_freed_while_its_pullback_runs_still_passes_its_gradient():
    """As when two threads call `backward` on graphs that share it."""
    x, y, others = leaf(), tk.ones(3), [np.full(3, 10.0)]

    def pullback(grads):
        if others:
            y.backward(others.pop())
        return grads

    record("identity", [x], [y], pullback, watch_all([np.ones(1)], ()))
    y.backward(np.ones(3))
    same(x.grad, np.full(3, 11.0))


def test_a_graph_is_freed_unless_retained():
    x = leaf()
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    same(x.grad, [4.0, 8.0, 12.0])


def test_a_view_of_a_leaf_serves_step_after_step():
    w = (leaf() * 1).detach().requires_grad_()
    reverse = w[::-1]
    for _ in range(3):
        (reverse * reverse).sum().backward()
        with tk.no_grad():
            w -= w.grad / 4
        w.zero_grad()
    same(w.detach(), [0.125, 0.25, 0.375])


REFUSALS = {
    "np.asarray": (np.asarray, "drop that gradient"),
    "a list": (lambda x: np.array([x[0], x[1]]), "drop that gradient"),
    "memoryview": (memoryview, "drop that gradient"),
    "DLPack": (np.from_dlpack, "drop that gradient"),
    "math": (lambda x: math.exp(x[0]), "drop that gradient"),
    "tk.tensor": (tk.tensor, "drop that gradient"),
    "tk.full": (lambda x: tk.full(2, x[0]), "drop that gradient"),
    "store in an ndarray": (lambda x: np.zeros(3).__setitem__(..., x), "drop that gradient"),
    "ndarray +=": (lambda x: operator.iadd(np.zeros(3), x), "not a Tensor"),
    "store in integers": (lambda x: tk.zeros(3, int).__setitem__(..., x), "dtype int64"),
    "pickle": (lambda x: pickle.dumps(x * 2), "result of multiply"),
    "deepcopy": (lambda x: copy.deepcopy(x * 2), "result of multiply"),
    "function with no rule": (np.fft.fft, "numpy.fft.fft has no gradient"),
    "ufunc with no rule": (np.spacing, "spacing has no gradient"),
    "ufunc method": (np.hypot.accumulate, "hypot.accumulate has no gradient"),
    "dim_apply2": (lambda x: tk.dim_apply2(np.copyto, np.zeros(3), x), "use map_lanes"),
    "np.copyto": (lambda x: np.copyto(np.zeros(3), x), "copyto has no gradient"),
    "option with no rule": (lambda x: np.pad(x, 1, mode="median"), "when given mode"),
    "a write by an option": (lambda x: np.nan_to_num(x, copy=False), "when given copy"),
    "np.put": (lambda x: np.put(x, 0, 5), "leaf"),
    "ufunc.at": (lambda x: np.add.at(x, [0], 5), "leaf"),
    "setting": (lambda x: np.quantile(x, x[0] / 2), "a setting"),
    "item of a list": (lambda x: (x * 1).__setitem__(..., [x[0], x[1], x[2]]), "item of a list"),
    "write to a leaf": (lambda x: x.fill(0), "leaf"),
    "out= a leaf": (lambda x: np.greater(1, 2, out=x), "under no_grad"),
    "write to a view": (lambda x: x[1:].fill(0), "shares its memory"),
    "switching off a result": (lambda x: (x * 2).requires_grad_(False), "use detach"),
    "no scalar": (lambda x: x.backward(), r"shape \(3,\) needs a gradient"),
    "no graph": (lambda x: x.detach().sum().backward(), "requires a gradient"),
}


@pytest.mark.parametrize(("call", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(call, message):
    x = leaf()
    with pytest.raises(RuntimeError, match=message):
        call(x)
    same(x.numpy(), [1.0, 2.0, 3.0])


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.sum(dim=0),
        lambda t: tk.sum(t, dim=0),
        lambda t: tk.softmax(t, dim=0),
        lambda t: tk.median(t, dim=0),
        lambda t: tk.mode(t, dim=0),
        lambda t: tk.argmax(t, dim=0),
        lambda t: tk.add(t, t, dim=0),
        lambda t: tk.max_pool2d(t[None], 1, dim=0),
        lambda t: tk.im2col(t[None], 1, dim=0),
        lambda t: np.clip(t, 0, 1, dim=0),
        lambda t: tk.map_lanes(np.sum, t, dim=0),
        lambda t: tk.dim_apply2(np.copyto, t, t, dim=0),
    ],
)
def test_an_unknown_keyword_is_called_unknown(call, requires_grad):
    with pytest.raises(TypeError, match="unexpected keyword argument 'dim'"):
        call(tk.ones((2, 2), requires_grad=requires_grad))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_reductions_of_too_few_values():
    x, empty = leaf([2.0]), leaf(np.ones((0, 3)))
    x.var(ddof=1).backward()
    same(x.grad, [np.nan])
    for reduce in (np.prod, np.var, np.nansum, np.median, tk.vector_norm, np.cumprod, np.sort):
        for axis in (0, 1):
            empty.zero_grad()
            reduce(empty, axis=axis).sum().backward()
            same(empty.grad, np.ones((0, 3)))


def test_a_function_that_only_looks_lane_wise_is_refused():
    with pytest.raises(RuntimeError, match="unique has no gradient"):
        np.unique(leaf([[1.0, 5], [2, 3]]), axis=0)
    with pytest.raises(RuntimeError, match="norm has no gradient"):
        np.linalg.norm(leaf([[1.0, 5], [2, 3]]), 1, (0, 1))


def test_a_broadcast_mask_is_not_taken_for_one_along_the_lanes():
    with pytest.raises(RuntimeError, match="when given axis, where"):
        np.sum(leaf(np.zeros((2, 2))), axis=0, where=np.array([True, False]))


def test_half_precision_gets_a_derived_gradient():
    x = tk.tensor([[0.1, 0.3], [0.7, 1.9]], "f2", requires_grad=True)
    (np.quantile(x, np.array([0.25]), axis=1) + np.max(x, 1, out=tk.zeros(2))).sum().backward()
    same(x.grad, np.array([[0.75, 1.25]] * 2, "f2"))


def test_operators_in_place_under_no_grad_are_noticed():
    x = leaf()
    loss = (x * x).sum()
    with tk.no_grad():
        x -= tk.ones(3)
    with pytest.raises(RuntimeError, match="overwritten"):
        loss.backward()


def test_the_constants_of_a_derived_gradient_may_change():
    x, weights = leaf(), np.array([1.0, 1, 2])
    y = np.average(x, weights=weights)
    weights[:] = 1
    y.backward()
    same(x.grad, [0.25, 0.25, 0.5])


def test_a_derived_gradient_minds_only_the_operands_that_it_reads():
    x = leaf()
    steps, product = np.diff(x), np.prod(x)
    with tk.no_grad():
        x += 1
    steps.backward([1, 3])
    same(x.grad, [-1.0, -2.0, 3.0])
    with pytest.raises(RuntimeError, match="overwritten"):
        product.backward()


@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
@pytest.mark.parametrize("name", "max var std vector_norm logsumexp softmax log_softmax".split())
def test_a_lane_that_is_left_out_of_a_large_result_gets_zeros(name, spoiler):
    values = normal(300, 256)
    values[0, 1], values[1] = spoiler, 0
    x = leaf(values)
    with np.errstate(all="ignore"):
        getattr(tk, name)(x, axis=1)[2:].sum().backward()
    same(x.grad[:2], np.zeros((2, 256)))


def test_results_that_no_tensor_can_hold_are_refused():
    with pytest.raises(TypeError, match="complex128"):
        leaf() * 1j
    with pytest.raises(TypeError, match="MaskedArray"):
        np.multiply(leaf(), np.ma.array([1, 2, 3]))


def test_a_gradient_of_the_wrong_shape_is_refused():
    x = leaf()
    with pytest.raises(ValueError, match=r"shape \(1,\)"):
        x.backward([1.0])
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        x.grad = tk.ones(2)


def test_explicit_conversions_and_no_grad_give_the_values():
    x = leaf()
    assert x.tolist() == x.numpy().tolist() == [1, 2, 3] and x[0].item() == 1
    with tk.no_grad():
        same(x, [1.0, 2.0, 3.0])


WRITES = {
    "setitem": lambda t: t.__setitem__((1, 1), 50),
    "fill": lambda t: t.fill(50),
    "operator": lambda t: operator.imul(t, -1),
    "view": lambda t: t.T[1:].fill(50),
    "view from NumPy": lambda t: np.split(t, 2)[1].fill(50),
    "detach": lambda t: t.detach().fill(50),
    "out=": lambda t: np.exp(t, out=t),
    "out by position": lambda t: np.cumsum(t, 0, None, t),
    "gemm": lambda t: tk.gemm(np.eye(len(t)), np.full(t.shape, 50.0), t),
    "ufunc.at": lambda t: np.add.at(t, (0, 0), 1),
    "np.copyto": lambda t: np.copyto(t, 50),
    "np.put_along_axis": lambda t: np.put_along_axis(t, np.zeros((len(t), 1), int), 50, 1),
    "callback": lambda t: np.apply_over_axes(lambda a, axis: a.fill(50) or a, t, 0),
    "lane function": lambda t: tk.apply_along_axis(lambda v: v.fill(50) or 0, 0, t),
    "dim_apply2": lambda t: tk.dim_apply2(lambda out, v: out.fill(50), t, np.ones(t.shape)),
    "numpy()": lambda t: t.numpy().sort(),
    "buffer": lambda t: memoryview(t).__setitem__((0, 0), 50.0),
}


@pytest.mark.parametrize("size", [4, 200])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_overwriting_a_saved_operand_is_refused(write, size):
    w, v, x = leaf(np.ones((size, size))), leaf(1.0), tk.tensor(normal(size, size))
    loss = (x @ w).sum() + v
    write(x)
    with pytest.raises(RuntimeError, match="that matmul saved for its gradient was overwritten"):
        loss.backward()
    assert w.grad is None and v.grad is None


@pytest.mark.parametrize(
    "hold", [np.asarray, tk.asarray, tk.from_dlpack, memoryview, lambda a: tk.asarray(a)[::-1]]
)
def test_overwriting_memory_that_was_shared_beforehand_is_refused(hold):
    for data in (np.ones(500), tk.ones(500).numpy()):
        loss = (leaf(np.ones(500)) * hold(data)).sum()
        data[317] = 2
        with pytest.raises(RuntimeError, match="overwritten"):
            loss.backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("attribute", "value"), [("shape", (3, 1)), ("dtype", np.int64)])
def test_reinterpreting_a_saved_array_is_refused(attribute, value):
    data = np.arange(3.0)
    loss = (leaf(np.ones(3)) * data).sum()
    setattr(data, attribute, value)
    with pytest.raises(RuntimeError, match="overwritten"):
        loss.backward()


def test_overwriting_a_saved_result_leaf_or_index_is_refused():
    x, index = leaf(), np.array([0, 1])
    y, square, picked = np.exp(x), x * x, x[index]
    with tk.no_grad():
        x += 1
        y *= 2
    index[0] = 2
    for result in (y, square, picked):
        with pytest.raises(RuntimeError, match="overwritten"):
            result.backward(np.ones(result.shape))


def test_a_result_overwritten_behind_the_tape_is_refused():
    y = leaf() + 1
    y.numpy()[0] = 0
    for use in (np.sum, lambda y: y[1:]):
        with pytest.raises(RuntimeError, match="overwritten after it was computed"):
            use(y)


def test_harmless_writes_are_not_refused():
    w, rows, offset = leaf(), tk.ones((2, 3)), np.ones(3)
    factors, index, start = [1, 2, 3], [0, 0, 2], tk.tensor(0)
    loss = ((w * rows[0] + offset) * factors)[index][start:].sum()
    rows[1] = offset[:] = factors[0] = index[0] = 2
    start += 1
    with tk.no_grad():
        w += 1
    loss.backward()
    same(w.grad, [2.0, 0.0, 3.0])


@pytest.mark.parametrize("n", [129, 2049, 8192, 3 * 8192 + 5])
def test_the_fingerprint_notices_small_changes(n, threads):
    values = normal(n)
    original, saved = values.copy(), FOREIGN.watch(values)
    for where in ([0], [-1], [0, 4], [1, n // 2], slice(None)):
        for change in (np.negative, lambda v: np.nextafter(v, 9), lambda v: v[::-1] * 1):
            values[where] = change(values[where])
            assert saved.has_changed() != np.array_equal(values, original)
            values[:] = original
    with tk.options(threads=3):
        assert not saved.has_changed()


def test_writes_in_place_are_differentiated():
    x, total = leaf(), tk.zeros(())
    y = alias = np.exp(x - x.detach())
    y *= x
    y[0] = y[1] * y[2]
    for item in y * 1:
        total += item
    assert y is alias
    total.backward()
    same(y.numpy(), [6.0, 2.0, 3.0])
    same(x.grad, [0.0, 3.0 * 4, 4.0 * 3])


@pytest.mark.parametrize("lay_out", [np.asfortranarray, lambda a: np.flip(np.flip(a).copy())])
def test_of_a_repeated_index_the_value_that_was_stored_gets_the_gradient(lay_out):
    values = tk.asarray(lay_out(np.array([[1.0, 2], [3, 4]]))).requires_grad_()
    y = tk.zeros(2)
    y[lay_out(np.array([[0, 1], [1, 0]]))] = values
    y.sum().backward()
    assert (y.tolist(), values.grad.tolist()) == ([4, 3], [[0, 0], [1, 1]])


def test_a_recorded_write_keeps_the_row_padding():
    x, c = leaf(np.ones((2, 3))), tk.zeros((2, 3), pad_rows=True)
    assert np.multiply(x, 2, out=c) is c and c.strides == (64, 8)
    c.sum().backward()
    same(x.grad, np.full((2, 3), 2.0))


@pytest.mark.parametrize("share", [tk.Tensor.numpy, tk.Tensor.detach, lambda t: t[1:]])
def test_a_write_that_others_would_see_is_refused(share):
    t = tk.zeros(3)
    other = share(t)
    with pytest.raises(RuntimeError, match="shares its memory"):
        t += leaf()
    assert not other.any() and not t.requires_grad


def test_a_node_with_several_inputs_and_results():
    a, b = leaf(), tk.tensor([4.0, 5.0, 6.0])
    values = b._array
    product, unused, index = map(tk.Tensor._wrap, (a._array * values, np.ones(3), np.arange(3)))

    def pullback(grads):
        assert grads[1] is None and grads[2] is None
        return grads[0] * values, None

    record("pair", [a, b], [product, unused, index], pullback, watch_all([values], [b]))
    assert unused.requires_grad and not index.requires_grad
    product.sum().backward()
    same(a.grad, [4.0, 5.0, 6.0])


def test_only_what_the_gradient_needs_is_kept_and_backward_frees_it():
    x, needed, spare = leaf(), np.ones(3), np.ones(3)
    references = weakref.ref(needed), weakref.ref(spare)
    gc.disable()
    try:
        loss = (x * needed + spare).sum()
        del needed, spare
        assert references[0]() is not None and references[1]() is None
        loss.backward()
        assert references[0]() is None
    finally:
        gc.enable()


@isolated()
def test_very_deep_graphs_are_differentiated_and_freed():
    for differentiate in (True, False):
        x = y = leaf([2.0])
        for _ in range(30_000):
            y = np.cumsum(y, axis=0)
        if differentiate:
            y.backward()
            same(x.grad, [1.0])
        del y


@linux_only
@isolated()
def test_memory_stays_flat_over_a_thousand_steps():
    gc.disable()
    w, x = tk.randn((64, 64), rng=0, requires_grad=True), tk.randn((256, 64), rng=1)
    for step in range(1000):
        if step == 50:
            start = resident_megabytes()
        np.tanh(x @ w).var().backward()
        with tk.no_grad():
            w -= 0.01 * w.grad
        w.zero_grad()
    assert resident_megabytes() - start < 2


@pytest.mark.parametrize(
    "write",
    [
        lambda x, out: np.multiply(x, 2, dtype=int, casting="unsafe", out=out),
        lambda x, out: np.cumsum(x, 0, int, out),
        lambda x, out: np.sum(x[None], 0, dtype=int, out=out),
    ],
)
def test_integer_arithmetic_into_a_floating_out_is_refused(write):
    out = tk.zeros(3)
    with pytest.raises(RuntimeError, match="no gradient when it computes in int64"):
        write(leaf(), out)
    assert not out.any()


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="they are new in 2.1")
def test_the_bounds_of_clip_by_their_new_names():
    x, low, high = leaf(np.array([-2.0, -1.0, 0.5, 3.0])), leaf(0.0), leaf(1.0)
    (np.clip(x, min=low) + 10 * np.clip(x, max=high)).sum().backward()
    assert (x.grad.tolist(), low.grad.item(), high.grad.item()) == ([10, 10, 11, 1], 2, 10)
