"""`apply_along_axis` beside NumPy, JAX, Numba and PyTorch.

"tensorkit" traces in every call. "tensorkit (warm)" reuses its trace, as the peers do their code.
The suite "apply" has the six functions that tiles and kernels are tuned on, and "longer" the five
that chains are. Nothing is tuned on those of "untuned".
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from timeit import repeat

import numpy as np
import pytest
from workloads import DTYPES, LAYOUTS, describe, positive_data

import tensorkit as tk
from tensorkit._core import caches


def lane_functions(xp, query):
    """The workloads as a user writes them for one lane, in the array library `xp`."""

    def softmax(v):
        e = xp.exp(v - v.max())
        return e / e.sum()

    def entropy(v):
        p = v / v.sum()
        return -(p * xp.log(p)).sum()

    def moments(v):
        d = v - v.mean()
        variance = (d**2).mean()
        return (d**3).mean() ** 2 / variance**3 + ((d**4).mean() / variance**2 - 3) ** 2 / 4

    def skewness(v):
        d = v - v.mean()
        return (d**3).mean() / (d**2).mean() ** 1.5

    def huber(v):
        error = abs(v - query)
        return xp.where(error < 0.5, 0.5 * error * error, 0.5 * (error - 0.25)).mean()

    def centred_elu(v):
        d = v - v.mean()
        return xp.where(d > 0, d, xp.expm1(d))

    def winsorised(v):
        mean = v.mean()
        spread = xp.sqrt(((v - mean) ** 2).mean())
        return xp.clip(v, mean - spread, mean + spread)

    def box_cox(v):
        y = (v**0.3 - 1) / 0.3
        return y - y.mean()

    def correlation(v):
        a, b = v - v.mean(), query - query.mean()
        return (a * b).sum() / xp.sqrt((a * a).sum() * (b * b).sum())

    def kurtosis(v):
        d = v - v.mean()
        return (d**4).mean() / (d * d).mean() ** 2 - 3

    return {
        "z-score": lambda v: (v - v.mean()) / v.std(),
        "softmax": softmax,
        "L2 norm": lambda v: xp.linalg.norm(v),
        "min-max": lambda v: (v - v.min()) / (v.max() - v.min()),
        "cosine": lambda v: v @ query / (xp.linalg.norm(v) * xp.linalg.norm(query)),
        "entropy": entropy,
        "RMS norm": lambda v: v / xp.sqrt((v * v).mean() + 1e-6) * query + 0.25,
        "gated": lambda v: v * xp.exp(-0.5 * v * v) / (1 + abs(v - v.mean())),
        "moments": moments,
        "skewness": skewness,
        "Huber loss": huber,
        "centred ELU": centred_elu,
        "winsorised": winsorised,
        "Box-Cox": box_cox,
        "correlation": correlation,
        "kurtosis": kurtosis,
        "upper share": lambda v: xp.where(v > v.mean(), v, 0).sum() / v.sum(),
        "shortfall": lambda v: xp.sqrt(xp.where(v < query, (v - query) ** 2, 0).mean()),
        "log-sum-exp": lambda v: v.max() + xp.log(xp.exp(v - v.max()).sum()),
    }


def vectorised(name, x, axis, query):
    """The same work in whole-array NumPy, in place and through einsum where that is faster."""
    along = {"axis": axis, "keepdims": True}

    def dot(a, b):
        return np.einsum("...i,...i->...", np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1))

    def z_score():
        centred = x - x.mean(**along)
        centred /= np.expand_dims(np.sqrt(dot(centred, centred) / x.shape[axis]), axis)
        return centred

    def softmax():
        e = x - x.max(**along)
        np.exp(e, out=e)
        e /= e.sum(**along)
        return e

    def min_max():
        low = x.min(**along)
        shifted = x - low
        shifted /= x.max(**along) - low
        return shifted

    def entropy():
        p = x / x.sum(**along)
        return -dot(p, np.log(p))

    def cosine():
        return np.moveaxis(x, axis, -1) @ query / (np.sqrt(dot(x, x)) * np.linalg.norm(query))

    def norm():
        return np.sqrt(dot(x, x))

    forms = z_score, softmax, norm, min_max, cosine, entropy
    return dict(zip(TUNED, forms, strict=True))[name]


NAMES = list(lane_functions(np, None))
TUNED, LONGER = NAMES[:6], NAMES[6:11]
LANE = np.arange(1.0, 4.0)
REDUCING = {name for name, func in lane_functions(np, LANE).items() if func(LANE).ndim == 0}


def over_lanes(vmap, func, name, ndim, axis):
    """Map `func` over every dimension but `axis`, leaving the result in NumPy's order."""
    keeps_axis = name not in REDUCING
    for dim in reversed(range(ndim)):
        if dim != axis:
            func = vmap(func, int(dim > axis), int(dim > axis and keeps_axis))
    return func


def with_jax(name, x, axis, query):
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    data, query = jax.numpy.asarray(x), jax.numpy.asarray(query)

    def whole(data, query):
        return over_lanes(jax.vmap, lane_functions(jax.numpy, query)[name], name, x.ndim, axis)(
            data
        )

    compiled = jax.jit(whole)
    return lambda: compiled(data, query).block_until_ready()


def with_torch(name, x, axis, query):
    torch = pytest.importorskip("torch")
    func = lane_functions(torch, torch.from_numpy(query))[name]
    if name == "z-score":
        func = lambda v: (v - v.mean()) / v.std(correction=0)  # noqa: E731
    mapped, data = over_lanes(torch.vmap, func, name, x.ndim, axis), torch.from_numpy(x)
    return lambda: mapped(data)


@cache
def numba_kernel(name, dtype, strided=False):
    """Explicit loops that make no temporaries, and may be reassociated so that they vectorise."""
    numba = pytest.importorskip("numba")
    real = getattr(numba, dtype)

    def z_score(v, q, out):
        total = spread = real(0)
        for x in v:
            total += x
        mean = total / real(len(v))
        for i in range(len(v)):
            spread += (v[i] - mean) * (v[i] - mean)
        scale = real(1) / np.sqrt(spread / real(len(v)))
        for i in range(len(v)):
            out[i] = (v[i] - mean) * scale

    def softmax(v, q, out):
        top, total = v[0], real(0)
        for i in range(len(v)):
            top = max(top, v[i])
        for i in range(len(v)):
            out[i] = np.exp(v[i] - top)
            total += out[i]
        for i in range(len(v)):
            out[i] /= total

    def norm(v, q, out):
        total = real(0)
        for i in range(len(v)):
            total += v[i] * v[i]
        out[0] = np.sqrt(total)

    def min_max(v, q, out):
        low = high = v[0]
        for i in range(len(v)):
            low, high = min(low, v[i]), max(high, v[i])
        for i in range(len(v)):
            out[i] = (v[i] - low) / (high - low)

    def cosine(v, q, out):
        vq = vv = qq = real(0)
        for i in range(len(v)):
            vq, vv, qq = vq + v[i] * q[i], vv + v[i] * v[i], qq + q[i] * q[i]
        out[0] = vq / (np.sqrt(vv) * np.sqrt(qq))

    def entropy(v, q, out):
        total = result = real(0)
        for i in range(len(v)):
            total += v[i]
        for i in range(len(v)):
            result -= v[i] / total * np.log(v[i] / total)
        out[0] = result

    def rms_norm(v, q, out):
        total = real(0)
        for i in range(len(v)):
            total += v[i] * v[i]
        scale = real(1) / np.sqrt(total / real(len(v)) + real(1e-6))
        for i in range(len(v)):
            out[i] = v[i] * scale * q[i] + real(0.25)

    def gated(v, q, out):
        total = real(0)
        for i in range(len(v)):
            total += v[i]
        mean = total / real(len(v))
        for i in range(len(v)):
            out[i] = v[i] * np.exp(real(-0.5) * v[i] * v[i]) / (real(1) + abs(v[i] - mean))

    def moments(v, q, out):
        n = real(len(v))
        total = second = third = fourth = real(0)
        for i in range(len(v)):
            total += v[i]
        for i in range(len(v)):
            d = v[i] - total / n
            second, third, fourth = second + d * d, third + d * d * d, fourth + d * d * d * d
        out[0] = n * third**2 / second**3 + (n * fourth / second**2 - 3) ** 2 / 4

    def skewness(v, q, out):
        n = real(len(v))
        total = second = third = real(0)
        for i in range(len(v)):
            total += v[i]
        for i in range(len(v)):
            d = v[i] - total / n
            second, third = second + d * d, third + d * d * d
        out[0] = third / n / (second / n) ** real(1.5)

    def huber(v, q, out):
        total, half = real(0), real(0.5)
        for i in range(len(v)):
            error = abs(v[i] - q[i])
            total += half * error * error if error < half else half * (error - real(0.25))
        out[0] = total / real(len(v))

    def centred_elu(v, q, out):
        total = real(0)
        for i in range(len(v)):
            total += v[i]
        for i in range(len(v)):
            d = v[i] - total / real(len(v))
            out[i] = d if d > 0 else np.expm1(d)

    def winsorised(v, q, out):
        total = squares = real(0)
        for i in range(len(v)):
            total += v[i]
        mean = total / real(len(v))
        for i in range(len(v)):
            squares += (v[i] - mean) * (v[i] - mean)
        spread = np.sqrt(squares / real(len(v)))
        for i in range(len(v)):
            out[i] = min(max(v[i], mean - spread), mean + spread)

    def box_cox(v, q, out):
        total = real(0)
        for i in range(len(v)):
            out[i] = (v[i] ** real(0.3) - real(1)) / real(0.3)
            total += out[i]
        for i in range(len(v)):
            out[i] -= total / real(len(v))

    def correlation(v, q, out):
        v_total = q_total = ab = aa = bb = real(0)
        for i in range(len(v)):
            v_total, q_total = v_total + v[i], q_total + q[i]
        for i in range(len(v)):
            a, b = v[i] - v_total / real(len(v)), q[i] - q_total / real(len(v))
            ab, aa, bb = ab + a * b, aa + a * a, bb + b * b
        out[0] = ab / np.sqrt(aa * bb)

    def kurtosis(v, q, out):
        n = real(len(v))
        total = second = fourth = real(0)
        for i in range(len(v)):
            total += v[i]
        for i in range(len(v)):
            square = (v[i] - total / n) * (v[i] - total / n)
            second, fourth = second + square, fourth + square * square
        out[0] = n * fourth / (second * second) - real(3)

    def upper_share(v, q, out):
        total = upper = real(0)
        for i in range(len(v)):
            total += v[i]
        for i in range(len(v)):
            upper += v[i] if v[i] > total / real(len(v)) else real(0)
        out[0] = upper / total

    def shortfall(v, q, out):
        total = real(0)
        for i in range(len(v)):
            total += (v[i] - q[i]) * (v[i] - q[i]) if v[i] < q[i] else real(0)
        out[0] = np.sqrt(total / real(len(v)))

    def log_sum_exp(v, q, out):
        top, total = v[0], real(0)
        for i in range(len(v)):
            top = max(top, v[i])
        for i in range(len(v)):
            total += np.exp(v[i] - top)
        out[0] = top + np.log(total)

    bodies = z_score, softmax, norm, min_max, cosine, entropy
    bodies += rms_norm, gated, moments, skewness, huber
    bodies += centred_elu, winsorised, box_cox, correlation, kurtosis
    bodies += upper_share, shortfall, log_sum_exp
    body = dict(zip(NAMES, bodies, strict=True))[name]
    layout = "(n),(n)->()" if name in REDUCING else "(n),(n)->(n)"
    lane = real[:] if strided else real[::1]
    signature = numba.void(lane, real[::1], lane)
    return numba.guvectorize([signature], layout, target="parallel", fastmath=True)(body)


def with_numba(name, x, axis, query):
    """For strided lanes, the faster of reading them in place and of copying them first."""
    lanes = np.moveaxis(x, axis, -1)

    def copied():
        # A contiguous signature reads strided lanes wrongly.
        result = numba_kernel(name, x.dtype.name)(np.ascontiguousarray(lanes), query)
        return result if name in REDUCING else np.moveaxis(result, -1, axis)

    def in_place():
        kernel = numba_kernel(name, x.dtype.name, strided=True)
        if name in REDUCING:
            return kernel(lanes, query)
        out = np.empty_like(x)
        kernel(lanes, query, np.moveaxis(out, axis, -1))
        return out

    if lanes.flags.c_contiguous:
        return copied
    return min(copied, in_place, key=lambda form: min(repeat(form, number=1, repeat=3)))


def with_copy(name, x, axis, query):
    """The memory traffic of the workload: a threaded copy, of half the data if it is only read."""
    source = x.ravel()[: x.size // 2] if name in REDUCING else x.ravel()
    parts = [np.array_split(a, tk.get_num_threads()) for a in (np.empty_like(source), source)]
    return lambda: list(COPIERS.map(np.copyto, *parts))


COPIERS = ThreadPoolExecutor(tk.get_num_threads())


def apply_with_tracing(*args):
    caches.forget_all()
    return tk.apply_along_axis(*args)


def applied_by(apply):
    def prepare(name, x, axis, query):
        func = lane_functions(np, query)[name]
        return lambda: apply(func, axis, x)

    return prepare


LIBRARIES = {
    "tensorkit": (applied_by(apply_with_tracing), "peer"),
    "tensorkit (warm)": (applied_by(tk.apply_along_axis), "context"),
    "JAX": (with_jax, "peer"),
    "Numba": (with_numba, "peer"),
    "torch.vmap": (with_torch, "peer"),
    "threaded copy": (with_copy, "context"),
}
# These would take minutes more on the longer functions, where no target is set against them.
NUMPY = {
    "vectorised NumPy": (vectorised, "context"),
    "np.apply_along_axis": (applied_by(np.apply_along_axis), "once"),
}


ENTRIES = [
    (name, library)
    for name in NAMES
    for library in (LIBRARIES | NUMPY if name in TUNED else LIBRARIES)
]


def check_some_lanes(result, name, x, axis, query):
    """Against the function itself, in float64."""
    lanes, result = np.moveaxis(x, axis, -1), np.asarray(result)
    picked = tuple(np.linspace(0, n - 1, 8, dtype=int) for n in lanes.shape[:-1])
    got = (result if name in REDUCING else np.moveaxis(result, axis, -1))[picked]
    want = np.apply_along_axis(lane_functions(np, query)[name], 1, lanes[picked].astype("f8"))
    np.testing.assert_allclose(got, want, rtol=2e-2, atol=2e-2 * abs(want).max())


@pytest.mark.parametrize("name, library", ENTRIES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape, axis", LAYOUTS, ids=[describe(*layout) for layout in LAYOUTS])
def test_lane_function(measure, shape, axis, dtype, name, library):
    x = positive_data(shape, dtype)
    query = np.linspace(0.5, 1.5, shape[axis], dtype=dtype)
    prepare, role = (LIBRARIES | NUMPY)[library]
    suite = "apply" if name in TUNED else "longer" if name in LONGER else "untuned"
    case = f"{name}, {describe(shape, axis)}, {dtype}"
    call = prepare(name, x, axis, query)
    result = measure(suite, case, library, call, role=role, brief=library in NUMPY)
    # Numba adds float32 in order, which loses the skewness of a long lane.
    if library != "threaded copy" and (library, dtype) != ("Numba", "float32"):
        check_some_lanes(result, name, x, axis, query)


@pytest.mark.parametrize("library", ["tensorkit", "JAX", "Numba"])
@pytest.mark.parametrize("name", TUNED)
def test_first_call(measure, name, library):
    """A shape that no library has seen, so tracing, lowering and compiling all count."""
    x = positive_data((60_000, 70), "float32")
    query = np.linspace(0.5, 1.5, 70, dtype="float32")
    numba_kernel.cache_clear()
    call = LIBRARIES[library][0](name, x, 1, query)
    measure("first call", name, library, call, role="cold")


def untraceable(v, seen):
    seen.append(None)
    return v[0]


@pytest.mark.parametrize("library", ["tensorkit", "np.apply_along_axis"])
@pytest.mark.parametrize("lanes", [1, 4, 30, 70, 300, 20_000])
@pytest.mark.parametrize("name", ["z-score", "untraceable"])
def test_loop_and_tiny_inputs(measure, name, lanes, library):
    x = positive_data((lanes, 8), "float64")
    apply = apply_with_tracing if library == "tensorkit" else np.apply_along_axis
    func = untraceable if name == "untraceable" else lambda v, _: (v - v.mean()) / v.std()
    if name == "z-score" and lanes > 300:
        pytest.skip("not tiny")
    measure("loop and tiny", f"{name}, {lanes}x8", library, lambda: apply(func, 1, x, []))
