"""Convolution, its transpose and its gradients, against sums over taps in NumPy."""

import itertools
import tracemalloc

import numpy as np
import pytest
from support import DTYPES, LAYOUTS, cap_memory, interrupt, ints, isolated, normal, references, same

import tensorkit as tk
from tensorkit.ops.conv import conv2d_input_gradient, conv2d_weight_gradient


def taps(kernel, positions, stride, dilation):
    """Each tap, and the slices of the padded image that it meets."""
    stride, dilation = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2)
    for tap in np.ndindex(*kernel):
        along = zip(tap, positions, stride, dilation, strict=True)
        yield tap, (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in along))


def grouped(images, groups):
    return images.reshape(len(images), groups, -1, *images.shape[2:])


def padded(x, padding):
    return np.pad(x.astype("f8"), [(0, 0), (0, 0), *((p, p) for p in np.broadcast_to(padding, 2))])


def reference(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    x = grouped(padded(x, padding), groups)
    filters = weight.astype("f8").reshape(groups, -1, *weight.shape[1:])
    size = (x.shape[3:] - np.multiply(dilation, np.subtract(weight.shape[2:], 1)) - 1) // stride + 1
    with np.errstate(invalid="ignore"):
        out = sum(
            filters[..., *tap] @ x[where].reshape(*x.shape[:3], -1)
            for tap, where in taps(weight.shape[2:], size, stride, dilation)
        ).reshape(len(x), -1, *size)
    return out if bias is None else out + bias[:, None, None]


def reference_gradients(grad, x, weight, stride=1, padding=0, dilation=1, groups=1):
    images, grads = grouped(padded(x, padding), groups), grouped(grad.astype("f8"), groups)
    filters = weight.astype("f8").reshape(groups, -1, *weight.shape[1:])
    of_images, of_filters = np.zeros_like(images), np.zeros_like(filters)
    for tap, where in taps(weight.shape[2:], grad.shape[2:], stride, dilation):
        of_images[where] += np.einsum("goc,ngohw->ngchw", filters[..., *tap], grads)
        of_filters[..., *tap] = np.einsum("ngchw,ngohw->goc", images[where], grads)
    top, left = np.broadcast_to(padding, 2)
    cropped = of_images[..., top : top + x.shape[2], left : left + x.shape[3]]
    return cropped.reshape(x.shape), of_filters.reshape(weight.shape)


def random_layer(seed, dtype):
    """Exact operands and a geometry. The channels are too few for Winograd."""
    rng = np.random.default_rng(seed)
    groups, channels, outputs = (
        rng.choice(n) for n in ([1, 1, 2, 5], [1, 1, 3, 14], [1, 2, 9, 21])
    )
    kernel, stride, dilation, padding = rng.integers([1, 1, 1, 0], [6, 4, 4, 5], (2, 4)).T
    size = np.maximum(dilation * (kernel - 1) + 1 - 2 * padding, 1) + rng.integers(0, 45, 2)
    x = ints(rng.integers(1, 4), groups * channels, *size, seed=seed, dtype=dtype)
    weight = ints(groups * outputs, channels, *kernel, seed=seed + 1, dtype=dtype)
    return x, weight, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


# The shapes of x and weight, and the geometry.
LAYERS = {
    "patches": ((2, 5, 40, 37), (150, 5, 3, 4), {"padding": (1, 2)}),
    "shifts": ((1, 50, 14, 27), (25, 50, 5, 4), {"padding": 2}),
    "shifts on long rows": ((1, 3, 30, 1100), (7, 3, 7, 5), {"stride": (3, 2), "padding": 3}),
    "shifts in groups": ((2, 26, 9, 9), (39, 2, 3, 3), {"padding": 1, "groups": 13}),
    "deep patches": ((3, 130, 9, 9), (200, 130, 3, 3), {"stride": 2, "padding": 1}),
    "1 x 1": ((2, 40, 17, 19), (23, 40, 1, 1), {}),
    "1 x 1 on small images": ((9, 40, 3, 5), (22, 20, 1, 1), {"groups": 2}),
    "1 x 1 with a stride": ((2, 40, 17, 19), (23, 40, 1, 1), {"stride": 2}),
    "one position": ((1, 300, 3, 3), (4, 300, 3, 3), {}),
    "depthwise": ((2, 6, 90, 300), (12, 1, 3, 3), {"padding": 1, "groups": 6}),
    "depthwise with a stride": ((1, 6, 41, 30), (6, 1, 5, 5), {"stride": 2, "groups": 6}),
    "channels": ((2, 45, 19, 23), (45, 1, 3, 4), {"stride": 2, "padding": 1, "groups": 45}),
    "channels on long rows": ((1, 14, 9, 1500), (14, 1, 3, 2), {"dilation": 2, "groups": 14}),
    "rows": ((2, 3, 21, 53), (3, 1, 3, 3), {"padding": (3, 1), "groups": 3}),
    "rows in bands": ((1, 1, 45, 700), (1, 1, 3, 3), {"padding": (0, 20)}),
    "rows with a stride": ((1, 2, 40, 401), (2, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 2}),
    "one deep position": ((1, 3000, 1, 1), (9, 3000, 1, 1), {}),
}

WINOGRAD_LAYERS = [
    ((1, 32, 24, 24), (64, 32, 3, 3), {"padding": 1}),
    ((3, 70, 13, 10), (130, 70, 3, 3), {}),
    ((1, 33, 9, 150), (50, 33, 3, 3), {"padding": (3, 0)}),
    ((2, 80, 14, 15), (128, 40, 3, 3), {"padding": 1, "groups": 2}),
    ((2, 512, 7, 7), (64, 512, 3, 3), {"padding": 1}),
    ((2, 48, 19, 35), (64, 48, 5, 5), {"padding": 2}),
    ((1, 140, 12, 75), (120, 70, 5, 5), {"padding": (0, 3), "groups": 2}),
    ((1, 17, 23, 30), (64, 17, 4, 4), {"padding": 1}),
    ((1, 3, 61, 140), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((2, 6, 70, 83), (120, 3, 11, 11), {"stride": 4, "padding": 2, "groups": 2}),
    ((2, 19, 60, 70), (64, 19, 5, 9), {"stride": (2, 3), "padding": (2, 0)}),
    ((2, 5, 61, 64), (64, 5, 10, 9), {"stride": 2}),
]


def gradients(grad, x, weight, stride=1, padding=0, dilation=1, groups=1):
    return (
        conv2d_input_gradient(grad, weight, x.shape, stride, padding, dilation, groups),
        conv2d_weight_gradient(grad, x, weight.shape, stride, padding, dilation, groups),
    )


def check_exactly(x, weight, geometry):
    def rounded(exact):
        return exact.astype("i8").astype(x.dtype)

    bias = np.arange(len(weight)).astype(x.dtype)
    out = tk.conv2d(x, weight, bias, **geometry)
    same(out, rounded(reference(x, weight, bias, **geometry)))
    grad = ints(*out.shape, seed=2, dtype=x.dtype)
    got = gradients(grad, x, weight, **geometry)
    for ours, exact in zip(got, reference_gradients(grad, x, weight, **geometry), strict=True):
        same(ours, rounded(exact))


@pytest.mark.parametrize("seed", range(120))
def test_random_geometries(isa, seed):
    check_exactly(*random_layer(seed, ["f4", "f8", "f4", "i4", "f2", "i8", "i1"][seed % 7]))


@pytest.mark.parametrize("seed", range(18))
def test_random_geometries_with_vectors_across_channels(isa, seed):
    x, weight, geometry = random_layer(seed, "f4")
    groups, dtype = 12 + 3 * seed, ["f2", "f4", "f8"][seed % 3]
    x = ints(len(x), groups, *x.shape[2:], dtype=dtype)
    weight = ints(groups, 1, *weight.shape[2:], seed=1, dtype=dtype)
    check_exactly(x, weight, geometry | {"groups": groups})


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layer", LAYERS)
def test_every_path(isa, layer, dtype):
    x, weight, geometry = LAYERS[layer]
    check_exactly(ints(*x, dtype=dtype), ints(*weight, seed=1, dtype=dtype), geometry)


@pytest.mark.parametrize("few_pixels", [0, 10**9], ids=["phases", "columns"])
@pytest.mark.parametrize("seed", range(50))
def test_the_transpose_is_the_input_gradient_plus_a_bias(seed, few_pixels, monkeypatch):
    monkeypatch.setattr("tensorkit.ops.conv._FEW_PIXELS", few_pixels)
    x, weight, geometry = random_layer(seed, "f4")
    grad = ints(*tk.conv2d(x, weight, **geometry).shape, dtype="f4")
    span = geometry["dilation"] * np.subtract(weight.shape[2:], 1) + 1
    unused = (x.shape[2:] + 2 * geometry["padding"] - span) % geometry["stride"]
    bias = np.arange(x.shape[1], dtype="f4")
    want = reference_gradients(grad, x, weight, **geometry)[0] + bias[:, None, None]
    got = tk.conv_transpose2d(grad, weight, bias, output_padding=unused, **geometry)
    same(got, want.astype("f4"))


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("stride", [(1, 1), (2, 3)])
def test_the_transpose_takes_a_special_weight_only_where_its_tap_lands(stride, dtype, special):
    x, weight = np.ones((2, 4, 5, 6), dtype), ints(4, 3, 3, 4, dtype=dtype)
    weight[1, 2, 0, 0] = special
    geometry = {"padding": (0, 1), "dilation": (1, 1), "output_padding": 0, "groups": 2}
    arguments = x, weight, ints(6, dtype=dtype)
    with np.errstate(invalid="ignore"):
        want = references.conv_transpose2d(*arguments, stride=stride, **geometry)
    same(tk.conv_transpose2d(*arguments, stride, **geometry), want)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "i8"])
@pytest.mark.parametrize("groups", [1, 2])
def test_the_transpose_of_few_pixels_in_many_channels(groups, dtype):
    x, weight = ints(2, 40, 2, 3, dtype=dtype), ints(40, 3, 4, 3, seed=1, dtype=dtype)
    geometry = {"stride": (2, 4), "padding": (1, 0), "dilation": (2, 1), "output_padding": (1, 2)}
    arguments = x, weight, ints(3 * groups, dtype=dtype)
    want = references.conv_transpose2d(*arguments, groups=groups, **geometry)
    same(tk.conv_transpose2d(*arguments, groups=groups, **geometry), want)


@pytest.mark.parametrize(
    ("shapes", "options", "error", "message"),
    [
        ([(9,), (1, 1, 3)], {}, ValueError, r"\(N, C, L\) or \(C, L\), got \(9,\)"),
        ([(2, 9), (2, 3)], {}, ValueError, r"weight must have shape \(O, C / groups, k\)"),
        ([(2, 9), (1, 3, 3)], {}, ValueError, r"\(1, 3, 3\) with groups=1 needs 3 channels"),
        ([(2, 9), (1, 2, 10)], {}, ValueError, "span 10, more than the signal's length of 9,"),
        ([(2, 9), (1, 2, 0)], {}, ValueError, "has no taps"),
        ([(2, 9), (1, 2, 3)], {"padding": "same", "stride": 2}, ValueError, "of 1, got 2"),
        ([(2, 9), (1, 2, 3)], {"stride": np.array([1, 2])}, TypeError, "stride must be an int,"),
        ([(2, 9), (1, 2, 3)], {"stride": (1, 2)}, TypeError, "stride must be an int"),
        ([(2, 9), (1, 2, 3)], {"padding": -1}, ValueError, "padding must be at least 0, got -1"),
    ],
)
def test_conv1d_names_what_is_wrong(shapes, options, error, message):
    with pytest.raises(error, match=message):
        tk.conv1d(*map(np.ones, shapes), **options)


@pytest.mark.parametrize("two", [[2], np.array([2]), np.array(2), np.uint8(2)], ids=repr)
def test_conv1d_takes_an_int_however_it_is_held(two):
    x, weight = ints(2, 9), ints(3, 2, 3)
    same(tk.conv1d(x, weight, None, two, two, two), tk.conv1d(x, weight, None, 2, 2, 2))


def test_output_padding_may_reach_the_dilation():
    got = tk.conv_transpose2d([[[1, 2]]], [[[[1, 10]]]], dilation=(1, 3), output_padding=(0, 2))
    same(got, [[[1, 2, 0, 10, 20, 0, 0]]])


@pytest.mark.parametrize("x, weight, geometry", WINOGRAD_LAYERS)
def test_winograd_is_within_its_tolerance(isa, x, weight, geometry):
    x, weight, bias = ints(*x, dtype="f4"), ints(*weight, dtype="f4"), ints(weight[0], dtype="f4")
    got, want = tk.conv2d(x, weight, bias, **geometry), reference(x, weight, bias, **geometry)
    assert 0 < abs(got - want).max() < 2e-5 * abs(want).max()  # Any other path would be exact.


@pytest.mark.parametrize("offset", [1, 10, 100, 300, 600, 10_000])
@pytest.mark.parametrize("channels", [32, 256])
@pytest.mark.parametrize("taps", [3, 5])
def test_winograd_gives_way_when_outputs_cancel(taps, channels, offset):
    x = ints(1, channels, 26, 26, dtype="f4") + offset
    weight = ints(64, channels, taps, taps, dtype="f4")
    weight = weight - weight[..., ::-1]
    want = reference(x, weight)
    assert abs(tk.conv2d(x, weight) - want).max() < 1e-4 * abs(want).max()


@pytest.mark.parametrize("offset", [3, 30, 300, 10_000])
@pytest.mark.parametrize("taps, stride", [(7, 2), (11, 4)])
def test_strided_winograd_gives_way_when_outputs_cancel(taps, stride, offset):
    x, weight = ints(1, 3, 110, 110, dtype="f4") + offset, ints(64, 3, taps, taps, dtype="f4")
    weight = weight - weight[..., ::-1]
    want = reference(x, weight, stride=stride)
    assert abs(tk.conv2d(x, weight, stride=stride) - want).max() < 1e-4 * abs(want).max()


@pytest.mark.parametrize("remainder", [1e-1, 1e-2, 1e-3])
@pytest.mark.parametrize("half", [16, 256])
@pytest.mark.parametrize("taps", [3, 5])
def test_winograd_gives_way_when_channels_cancel(taps, half, remainder):
    x = np.tile(normal(1, 1, 18, 18, dtype="f4"), (1, 2 * half, 1, 1))
    weight = np.tile(normal(32, 1, taps, taps, seed=1, dtype="f4"), (1, 2 * half, 1, 1))
    weight[:, half:] *= remainder - 1
    want = reference(x, weight)
    direct = np.hstack([tk.conv2d(x, few) for few in np.split(weight, 4)])  # Too few for Winograd.
    allowed = max(1e-4 * abs(want).max(), 4 * abs(direct - want).max())
    assert abs(tk.conv2d(x, weight) - want).max() < allowed


@pytest.mark.parametrize("strength", [1, 3, 5, 10, 30, 300])
@pytest.mark.parametrize("channels", [32, 64, 256])
@pytest.mark.parametrize("taps", [3, 5])
def test_winograd_gives_way_when_a_shared_pattern_cancels(taps, channels, strength, isa):
    strength *= 9 / taps**2  # With more in a window, direct sums lose 1e-4 too.
    wave = np.cos(np.arange(16) * 2 * np.pi / 3)
    x = (normal(1, channels, 16, 16) + strength * np.outer(wave, wave)).astype("f4")
    weight = 1 + normal(64, channels // 32, 2, 16, taps, taps, seed=1) / 100
    weight[:, :, 1] *= -1
    weight = (weight - weight.mean((2, 3), keepdims=True)).astype("f4").reshape(64, -1, taps, taps)
    want = reference(x, weight)
    assert abs(tk.conv2d(x, weight) - want).max() < 1e-4 * abs(want).max()


@pytest.mark.parametrize("x_scale, weight_scale", [(1e30, 1e-41), (1e-41, 1e30), (1e-20, 1e-20)])
def test_winograd_gives_way_near_the_subnormals(x_scale, weight_scale):
    x = (normal(1, 32, 12, 12) * x_scale).astype("f4")
    weight = (normal(32, 32, 3, 3, seed=1) * weight_scale).astype("f4")
    want = reference(x, weight)
    assert abs(tk.conv2d(x, weight) - want).max() < 2e-5 * abs(want).max()


@pytest.mark.parametrize("special", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize(
    "layer",
    [
        *map(LAYERS.get, ["patches", "shifts", "depthwise", "channels", "rows"]),
        *(LAYERS["rows with a stride"], WINOGRAD_LAYERS[0], WINOGRAD_LAYERS[8]),
    ],
)
def test_special_values_stay_in_their_windows(isa, layer, special):
    x, weight, geometry = layer
    x, weight = ints(*x, dtype="f4"), np.full(weight, 0.5, "f4")
    x[0, 1, 9, 10] = x[-1, 0, 3, -1] = special
    assert np.allclose(
        tk.conv2d(x, weight, **geometry), reference(x, weight, **geometry), equal_nan=True
    )


@pytest.mark.parametrize("x, weight, geometry", [*LAYERS.values(), *WINOGRAD_LAYERS])
def test_results_do_not_depend_on_the_thread_count(x, weight, geometry):
    x, weight = normal(*x, dtype="f4"), normal(*weight, dtype="f4")
    results = []
    for count in (1, 2, 5):
        with tk.options(threads=count):
            out = tk.conv2d(x, weight, **geometry)
            results.append((out, *gradients(out, x, weight, **geometry)))
    for first, *others in zip(*results, strict=True):
        assert all(np.array_equal(first, other) for other in others)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


@pytest.mark.parametrize("held", [*LAYERS, "winograd"])
def test_operands_in_any_layout(held):
    x, weight, geometry = LAYERS.get(held, WINOGRAD_LAYERS[0])
    x, weight = ints(*x, dtype="f4"), ints(*weight, seed=1, dtype="f4")
    out = tk.conv2d(x, weight, **geometry)
    want = out, *gradients(out, x, weight, **geometry)
    for layout in [*LAYOUTS.values(), channels_last]:
        got = tk.conv2d(layout(x), layout(weight), **geometry)
        got = got, *gradients(layout(out), layout(x), layout(weight), **geometry)
        for ours, clean in zip(got, want, strict=True):
            same(ours, clean, 1e-6)


@pytest.mark.parametrize("groups", [1, 3])
def test_mixed_dtypes_promote(groups):
    x, weight = abs(ints(1, 3, 8, 9)), abs(ints(6, 3 // groups, 2, 2, seed=1)) // 2
    for left, right in itertools.product(DTYPES, DTYPES[1:]):
        a, b = channels_last(x.astype(left)), weight.astype(right)
        want = reference(a, b, padding=1, groups=groups).astype(np.result_type(a, b))
        same(tk.conv2d(a, b, padding=1, groups=groups), want)


@pytest.mark.parametrize("kernel, dilation", [((3, 3), 1), ((2, 4), 1), ((2, 3), (3, 2))])
def test_same_padding_puts_the_odd_pixel_last(kernel, dilation):
    x, weight = ints(3, 7, 8), ints(4, 3, *kernel)
    spans = np.multiply(dilation, np.subtract(kernel, 1))
    wide = np.pad(x, [(0, 0), *((span // 2, span - span // 2) for span in spans)])
    out = tk.conv2d(x, weight, padding="same", dilation=dilation)
    same(out, tk.conv2d(wide, weight, padding="valid", dilation=dilation))
    of_wide, of_weight = gradients(out, wide, weight, dilation=dilation)
    got = gradients(out, x, weight, padding="same", dilation=dilation)
    same(got[0], of_wide[:, spans[0] // 2 :, spans[1] // 2 :][:, :7, :8])
    same(got[1], of_weight)


def test_empty_batches_and_channels():
    weight, bias = np.ones((4, 3, 2, 2)), np.arange(4.0)
    same(tk.conv2d(np.ones((0, 3, 5, 5)), weight), np.ones((0, 4, 4, 4)))
    same(tk.conv2d(np.ones((3, 5, 5)), weight[:0]), np.ones((0, 4, 4)))
    same(tk.conv2d(np.ones((0, 2, 2)), weight[:, :0], bias), bias[:, None, None])
    same(tk.conv_transpose2d(np.ones((0, 4, 5, 5)), weight), np.ones((0, 3, 6, 6)))
    same(gradients(np.ones((0, 4, 4, 4)), np.ones((0, 3, 5, 5)), weight)[1], 0 * weight)


def test_steps_far_larger_than_the_image():
    x, weight = ints(1, 4, 4), ints(1, 1, 3, 3)
    same(tk.conv2d(x, weight, padding=2**40, dilation=2**40), x * weight[0, 0, 1, 1])
    same(tk.conv2d(x, weight, stride=2**60), tk.conv2d(x, weight)[:, :1, :1])
    same(tk.conv_transpose2d(x[:, :1, :1], weight, stride=2**60), x[0, 0, 0] * weight[0])


@pytest.mark.parametrize(
    "message, changes",
    [
        ("stride must be at least 1", {"stride": 0}),
        ("stride must be at least 1", {"stride": (1, -1)}),
        ("dilation must be at least 1", {"dilation": 0}),
        ("spans 7 x 7, more than the 6 x 6 image", {"dilation": 3}),
        ("padding must be at least 0", {"padding": -1}),
        ("padding must be 'same'", {"padding": "full"}),
        ("needs a stride of 1", {"padding": "same", "stride": 2}),
        ("too large", {"padding": 2**40}),
        ("groups must be at least 1", {"groups": 0}),
        ("groups=3 must divide both the 4 channels", {"groups": 3}),
        ("groups=4 must divide", {"groups": 4}),
        ("needs 8 channels, but x has 4", {"groups": 2}),
        (r"bias must have shape \(6,\)", {"bias": np.ones(5)}),
        ("weight must have shape", {"weight": np.ones((3, 3))}),
        ("kernel_size must be at least 1", {"weight": np.ones((6, 4, 0, 3))}),
        ("x must have shape", {"x": np.ones((6, 6))}),
    ],
)
def test_impossible_convolutions(message, changes):
    with pytest.raises(ValueError, match=message):
        tk.conv2d(**{"x": np.ones((1, 4, 6, 6)), "weight": np.ones((6, 4, 3, 3))} | changes)


@pytest.mark.parametrize(
    "message, changes",
    [
        (r"output_padding \(2, 2\) must be less", {"stride": 2, "output_padding": 2}),
        ("leaves an empty result", {"padding": 4}),
        ("too large", {"stride": 2**60}),
        ("needs 5 channels, but x has 4", {"weight": np.ones((5, 2, 3, 3))}),
        ("groups=3 must divide", {"groups": 3}),
        (r"bias must have shape \(4,\)", {"bias": np.ones(2), "groups": 2}),
    ],
)
def test_impossible_transposes(message, changes):
    arguments = {"x": np.ones((1, 4, 6, 6)), "weight": np.ones((4, 2, 3, 3))}
    with pytest.raises(ValueError, match=message):
        tk.conv_transpose2d(**arguments | changes)


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="does not come from"):
        gradients(np.ones((1, 2, 4, 5)), np.ones((1, 3, 6, 6)), np.ones((2, 3, 3, 3)))


@pytest.mark.parametrize("dtype", ["bool", "complex128", "object"])
def test_dtypes_without_kernels_are_named(dtype):
    with pytest.raises(TypeError, match=dtype):
        tk.conv2d(np.ones((1, 3, 3), dtype), np.ones((1, 1, 2, 2), dtype))


@pytest.mark.parametrize("weight", [(8, 32, 2, 2), (32, 32, 3, 3), (32, 1, 3, 3)])
def test_the_workspace_does_not_grow_with_the_images(weight):
    x, weight = np.ones((2, 32, 300, 700), "f4"), np.ones(weight, "f4")
    tracemalloc.start()
    with tk.options(threads=2):
        out = tk.conv2d(x, weight, groups=32 // weight.shape[1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - out.nbytes < x.nbytes / 8


@isolated()
def test_a_patch_matrix_of_more_than_2_to_the_31_elements():
    cap_memory()
    x = ints(1, 2, 1060, 1060, dtype="f4")
    sums = np.pad(x[0].sum(0, dtype="f8").cumsum(0).cumsum(1), (1, 0))
    want = sums[32:, 32:] - sums[:-32, 32:] - sums[32:, :-32] + sums[:-32, :-32]
    same(tk.conv2d(x, np.ones((1, 2, 32, 32), "f4"))[0, 0], want.astype("f4"))


@isolated(timeout=30)
def test_ctrl_c_stops_a_long_convolution():
    x, weight = np.broadcast_to(1.0, (1, 64, 1100, 1100)), np.ones((4, 64, 100, 100))
    interrupt(lambda: tk.conv2d(x, weight))
