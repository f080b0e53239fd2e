"""im2col, im2row, col2im and pooling, against sliding-window views."""

import numpy as np
import pytest
from support import (
    DTYPES,
    LAYOUTS,
    cap_memory,
    interrupt,
    ints,
    isolated,
    normal,
    same,
    with_specials,
)
from support.references import col2im, im2col, windows

import tensorkit as tk
from tensorkit._core.windows import Window
from tensorkit.ops.pooling import avg_pool2d_gradient, max_pool2d_gradient

IMAGE_LAYOUTS = LAYOUTS | {
    "channels last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
    "list": np.ndarray.tolist,
}


def pixel_numbers(shape):
    """Counted from 1, which leaves 0 for the padding."""
    return np.arange(1, np.prod(shape) + 1).reshape(shape)


def add_at(numbers, values, shape):
    total = np.zeros(np.prod(shape) + 1, values.dtype)
    np.add.at(total, numbers, values)
    return total[1:].reshape(shape)


def random_case(seed, pooling=False):
    rng = np.random.default_rng(seed)
    kernel, stride = rng.integers(1, 6, 2), rng.choice([1, 1, 2, 2, 3, 5], 2)
    padding = rng.integers(0, kernel // 2 + 1 if pooling else 7, 2)
    dilation = 1 if pooling else rng.choice([1, 1, 2, 3], 2)
    least = np.maximum(dilation * (kernel - 1) + 1 - 2 * padding, 1)
    shape = (*rng.integers(1, 4, 2), *(least + rng.integers(0, rng.choice([2, 12, 150]), 2)))
    geometry = {"kernel_size": kernel, "stride": stride, "padding": padding}
    return tuple(map(int, shape)), geometry if pooling else geometry | {"dilation": dilation}


def check_patches(x, geometry, layout=np.asarray):
    want = im2col(x, **geometry)
    same(tk.im2col(layout(x), **geometry), want)
    same(tk.im2row(layout(x), **geometry), want.swapaxes(1, 2))
    cols = ints(*want.shape, seed=1, dtype="i8").astype(x.dtype)
    folded = col2im(cols, x.shape[2:], **geometry)
    same(tk.col2im(layout(cols), x.shape[2:], **geometry), folded)


def check_pooling(x, geometry, layout=np.asarray):
    lowest = -np.inf if x.dtype.kind == "f" else x.min()
    same(tk.max_pool2d(layout(x), **geometry), windows(x, **geometry, fill=lowest).max((-2, -1)))
    with np.errstate(invalid="ignore"):
        want = windows(x, **geometry).mean((-2, -1))
    same(tk.avg_pool2d(layout(x), **geometry), want, rtol=4 * np.finfo(want.dtype).eps)


@pytest.mark.parametrize("seed", range(120))
def test_random_geometry(seed):
    dtype = DTYPES[seed % len(DTYPES)]
    shape, geometry = random_case(seed)
    check_patches(ints(*shape, dtype="i8").astype(dtype), geometry)
    shape, geometry = random_case(seed, pooling=True)
    check_pooling(ints(*shape, dtype="i8").astype(dtype), geometry)


@pytest.mark.parametrize("layout", IMAGE_LAYOUTS.values(), ids=IMAGE_LAYOUTS)
@pytest.mark.parametrize("stride", [(1, 1), (2, 2)])
def test_any_layout(layout, stride):
    geometry = {"kernel_size": (3, 3), "stride": stride, "padding": (1, 1)}
    check_patches(ints(2, 3, 9, 21), geometry, layout)
    check_pooling(ints(2, 3, 9, 21), geometry, layout)
    check_pooling(ints(2, 29, 9, 21), geometry, layout)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize("stride, padding", [((1, 1), (0, 0)), ((2, 2), (0, 0)), ((1, 3), (2, 1))])
def test_patches_of_one_pixel(isa, threads, stride, padding, dtype):
    geometry = {"kernel_size": (1, 1), "stride": stride, "padding": padding}
    for shape in (2, 37, 30, 45), (1, 5, 3, 6), (3, 1, 4, 9), (2, 9, 1, 1):
        check_patches(ints(*shape, dtype=dtype), geometry)


@pytest.mark.parametrize("seed", range(24))
def test_pooling_with_vectors_across_channels(isa, seed):
    (n, _, *size), geometry = random_case(seed, pooling=True)
    x = ints(n, 12 + 2 * seed, *size, dtype=["f2", "f4", "f8", "i2"][seed % 4])
    check_pooling(with_specials(x) if x.dtype.kind == "f" else x, geometry)


@pytest.mark.parametrize(
    "shape", [(1, 1, 301, 417), (2, 70, 30, 30), (1, 16, 20, 1500), (1, 1, 1, 150_000)]
)
@pytest.mark.parametrize("stride", [(1, 1), (2, 3)])
def test_planes_shared_among_threads(shape, stride, threads):
    geometry = {"kernel_size": (3, 3), "stride": stride, "padding": (1, 1)}
    check_patches(ints(*shape, dtype="f4"), geometry)
    check_pooling(ints(*shape, dtype="f4"), geometry)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_global_pooling(layout, dtype):
    x = ints(3, 50, 7, 6, dtype="i8").astype(dtype)
    check_pooling(x, {"kernel_size": (7, 6), "stride": (1, 1)}, layout)
    same(tk.avg_pool2d(layout(x)[1], (7, 6)), tk.avg_pool2d(x, (7, 6))[1])
    assert tk.avg_pool2d(x[:0], (7, 6)).shape == (0, 50, 1, 1)


def test_sums_do_not_depend_on_the_thread_count():
    cols, results = normal(1, 25, 200 * 200, dtype="f4"), []
    for count in (1, 2, 5):
        with tk.options(threads=count):
            results.append(tk.avg_pool2d(tk.col2im(cols, 200, 5, padding=2), 5, 1))
    same(results[1], results[0])
    same(results[2], results[0])


@pytest.mark.parametrize("seed", range(10))
def test_col2im_is_the_adjoint_of_im2col(seed):
    shape, geometry = random_case(seed)
    x = ints(*shape)
    cols = tk.im2col(x, **geometry)
    y = ints(*cols.shape, seed=1)
    assert np.vdot(cols, y) == np.vdot(x, tk.col2im(y, shape[2:], **geometry))


def test_col2im_of_many_overlapping_bools_and_halves():
    assert tk.col2im(np.ones((256, 256), bool), 31, 16).all()
    assert tk.col2im(np.ones((2500, 2500), "f2"), 99, 50)[0, 49, 49] == 2500


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("seed", range(8))
def test_pooling_keeps_nan_and_infinity(seed, dtype):
    shape, geometry = random_case(seed, pooling=True)
    check_pooling(with_specials(-1 - np.abs(ints(*shape, dtype=dtype))), geometry)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("seed", range(25))
def test_pooling_gradients(seed, dtype):
    shape, geometry = random_case(seed, pooling=True)
    layout = list(LAYOUTS.values())[seed % len(LAYOUTS)]
    x = ints(*shape, dtype=dtype)
    numbers = windows(pixel_numbers(shape), **geometry)
    grad = ints(*numbers.shape[:4], seed=1, dtype=dtype)
    numbers = numbers.reshape(*grad.shape, -1)

    first = windows(x, **geometry, fill=-np.inf).reshape(numbers.shape).argmax(-1, keepdims=True)
    want = add_at(np.take_along_axis(numbers, first, -1), grad[..., None], shape)
    same(max_pool2d_gradient(layout(grad), layout(x), **geometry), want)
    want = add_at(numbers, grad[..., None] / numbers.shape[-1], shape)
    same(avg_pool2d_gradient(layout(grad), shape, **geometry), want, rtol=1e-6)


def test_the_gradient_of_a_maximum_goes_to_nan():
    x = np.array([[[1.0, np.nan], [5.0, 2.0]]])
    same(max_pool2d_gradient(np.ones((1, 1, 1)), x, 2, None, 0), [[[0.0, 1.0], [0.0, 0.0]]])


@pytest.mark.parametrize("func", [tk.im2col, tk.im2row, tk.max_pool2d, tk.avg_pool2d])
def test_one_image_and_no_images(func):
    x = ints(2, 3, 6, 7)
    want = func(x, 2)
    single = func(x[1], 2)
    same(single, want[1])
    assert single.flags.owndata
    same(func(x[:0], 2), want[:0])
    assert func(x[:, :0], 2).size == 0


def test_col2im_of_one_image_and_of_none():
    x = ints(3, 4, 6)
    same(tk.col2im(tk.im2col(x, 2, 2), (4, 6), 2, 2), x)
    same(tk.col2im(np.ones((0, 4, 6)), (4, 6), 2, 2), np.ones((0, 1, 4, 6)))


def test_patches_of_nothing_but_padding():
    same(tk.im2col(np.ones((1, 0, 0)), 2, padding=1), np.zeros((4, 1)))
    same(tk.im2row(np.ones((1, 0, 0)), 2, padding=1), np.zeros((1, 4)))


def test_huge_geometry_with_a_small_result():
    x = ints(1, 4, 4)
    same(tk.im2col(x, 1, stride=2**40, padding=2**40)[0, 4], x[0, 0, 0])
    same(tk.max_pool2d(x, 2**40, padding=2**39)[0, 0, 0], x.max())


def test_same_padding_puts_the_odd_pixel_last():
    window = Window.checked((4, 3), 1, 0, (1, 2)).padded_to_same()
    assert (window.before, window.after) == ((1, 2), (2, 2))
    assert window.output_size((9, 7)) == (9, 7)


IMAGE = np.ones((1, 4, 6, 6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tk.im2col(IMAGE, 0), "kernel_size must be at least 1, got 0"),
        (lambda: tk.im2col(IMAGE, 3, (1, -1)), r"stride must be at least 1, got \(1, -1\)"),
        (lambda: tk.im2row(IMAGE, 3, padding=-1), "padding must be at least 0"),
        (lambda: tk.im2col(IMAGE, 3, dilation=0), "dilation must be at least 1"),
        (lambda: tk.im2col(IMAGE, 3, dilation=3), "spans 7 x 7, more than the 6 x 6 image"),
        (lambda: tk.im2col(IMAGE, (1, 2, 3)), "kernel_size must be an int or a pair"),
        (lambda: tk.im2col(IMAGE[0, 0], 3), r"x must have shape .* got \(6, 6\)"),
        (lambda: tk.im2col(IMAGE, 2, padding=2**62), "padding must be at most"),
        (lambda: tk.im2col(IMAGE, 2, padding=2**60), "makes the input too large"),
        (lambda: tk.im2row(IMAGE, 2, padding=2**31), "shape .* too large"),
        (lambda: tk.max_pool2d(IMAGE, 7), r"kernel_size \(7, 7\)"),
        (lambda: tk.max_pool2d(IMAGE, 3, padding=2), "at most half of kernel_size"),
        (lambda: tk.avg_pool2d(IMAGE[..., :0], 2, padding=1), "no pixels"),
        (lambda: tk.col2im(np.ones((1, 4, 8)), (4, 4), 2), "8 columns, .* 3 x 3 = 9 patches"),
        (lambda: tk.col2im(np.ones((1, 5, 9)), (4, 4), 2), "5 rows"),
        (lambda: tk.col2im(np.ones(4), 2, 2), "cols must have shape"),
        # Counts of -2 and -3 patches would multiply to a plausible 6.
        (lambda: tk.col2im(np.ones((1, 4, 6)), (4, 3), 2, dilation=6), "spans 7 x 7"),
    ],
)
def test_impossible_geometry(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_arguments_of_the_wrong_type():
    with pytest.raises(TypeError, match="stride must be an int"):
        tk.im2col(IMAGE, 2, 1.5)
    with pytest.raises(TypeError, match="complex128"):
        tk.im2col(IMAGE.astype(complex), 2)
    with pytest.raises(TypeError, match="MaskedArray"):
        tk.max_pool2d(np.ma.array(IMAGE), 2)


@isolated(timeout=30)
def test_ctrl_c_stops_a_long_pooling():
    cap_memory()
    x = np.broadcast_to(np.zeros(40_000), (1, 10**6, 40_000))
    interrupt(lambda: tk.max_pool2d(x, (2000, 40_000), 1))
