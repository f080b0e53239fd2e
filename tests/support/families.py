"""One call for each family of kernels, on a matrix of whole numbers, with NumPy's form of it."""

from functools import partial

import numpy as np
import scipy.special

import tensorkit as tk
from support import references, scipy_ranks


def _along(name, axis, reference=None, **options):
    functions = getattr(tk, name), reference or getattr(np, name)
    return tuple(partial(func, axis=axis, **options) for func in functions)


def _in_numpy_too(call):
    return partial(call, tk), partial(call, np)


def _applied(func):
    return _in_numpy_too(lambda xp, x: xp.apply_along_axis(func, 0, x))


def _scattered(xp, x):
    target = np.zeros(x.shape)
    xp.put_along_axis(target, np.argsort(x, 0, stable=True), x, 0)
    return target


def _on_image(ours, reference, channels=1, dtype=None):
    def image(x):
        x = x if dtype is None else x.astype(dtype)
        return x[: len(x) // channels * channels].reshape(1, channels, -1, x.shape[1])

    return (lambda x: ours(image(x))), (lambda x: reference(image(x)))


def _convolved(weight_shape, dtype=None):
    weight = np.ones(weight_shape, dtype)
    functions = (partial(func, weight=weight) for func in (tk.conv2d, references.conv2d))
    return _on_image(*functions, weight_shape[1], dtype)


def _gradient(x):
    leaf = tk.tensor(x, requires_grad=True)
    tk.sum(tk.apply_along_axis(lambda v: (v * v).sum(), 1, leaf)).backward()
    return leaf.grad.numpy()


_STATISTICS = "sum mean var std min max argmin argmax cumsum sort median nanmean".split()

# Name -> (ours, the reference). The matrix has at least 48 rows and 3 columns.
FAMILIES = {
    **{f"{name} along {axis}": _along(name, axis) for name in _STATISTICS for axis in (0, 1, None)},
    **{f"argsort along {axis}": _along("argsort", axis, stable=True) for axis in (0, 1, None)},
    "softmax": _along("softmax", 0, scipy.special.softmax),
    "topk": (lambda x: tk.topk(x, 2, 1)[1], lambda x: references.topk(x, 2, 1)[1]),
    "rankdata": _along("rankdata", 1, scipy_ranks),
    "exp": (tk.exp, np.exp),
    "gather": _in_numpy_too(lambda xp, x: xp.take_along_axis(x, np.argsort(x, 0), 0)),
    "scatter": _in_numpy_too(_scattered),
    "fused function": _applied(np.diff),
    "borrowed ufunc loop": _applied(lambda v: np.arctan2(v, v.max())),
    "borrowed argsort": _applied(lambda v: v[v.astype("i2").argsort()]),
    "branches": _applied(lambda v: v + 1 if v[0] > 0 else v[::-1] * 2),
    "batched function": _applied(lambda v: abs(np.fft.rfft(v))),
    "matmul": _in_numpy_too(lambda xp, x: xp.matmul(x, x.T)),
    "gemm": (lambda x: tk.gemm(x, x, trans_a=True), lambda x: x.T @ x),
    "im2col": _on_image(lambda x: tk.im2col(x, 2), lambda x: references.im2col(x, (2, 2))),
    "col2im": _on_image(
        lambda x: tk.col2im(x[0, :, :4], (2, x.shape[3] + 1), 2),
        lambda x: references.col2im(x[0, :, :4], (2, x.shape[3] + 1), (2, 2)),
    ),
    "max_pool2d": _on_image(
        lambda x: tk.max_pool2d(x, 2), lambda x: references.windows(x, (2, 2), (2, 2)).max((4, 5))
    ),
    "convolution by shifts": _convolved((2, 1, 2, 3)),
    "convolution by patches": _convolved((150, 8, 2, 2)),
    "Winograd": _convolved((16, 16, 3, 3), "f4"),
    "tensor": (lambda x: tk.tensor(x).numpy(), np.array),
    "fill": _in_numpy_too(lambda xp, x: np.asarray(xp.full_like(x, 7))),
    "gradient": (_gradient, lambda x: 2 * x),
}
