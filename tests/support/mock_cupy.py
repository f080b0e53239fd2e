"""A stand-in for CuPy that holds NumPy memory, so that the GPU code runs without a GPU.

It offers only what CuPy does, and never converts to or from a host array implicitly. Where CuPy
wraps an index around or partitions a NaN, it fails the test.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# The NumPy functions that reach CuPy, and the parameters that CuPy 14 gives them.
SIGNATURES = {
    line.split(":")[0].strip(): line.split(":")[1].split()
    for line in """
    all: a axis out keepdims
    any: a axis out keepdims
    arange: start stop step dtype
    argmax: a axis dtype out keepdims
    argmin: a axis dtype out keepdims
    argsort: a axis kind descending
    ascontiguousarray: a dtype
    bincount: x weights minlength
    broadcast_to: array shape
    clip: a a_min a_max out
    column_stack: tup
    concatenate: tup axis out dtype casting
    copy: a order
    cumprod: a axis dtype out
    cumsum: a axis dtype out
    diagonal: a offset axis1 axis2
    diff: a n axis prepend append
    dot: a b out
    einsum: subscripts a b c optimize dtype
    empty: shape dtype order
    expand_dims: a axis
    flip: a axis
    full: shape fill_value dtype order
    full_like: a fill_value dtype order subok shape
    hstack: tup
    max: a axis out keepdims
    may_share_memory: a b max_work
    mean: a axis dtype out keepdims
    min: a axis out keepdims
    moveaxis: a source destination
    ndim: a
    ones: shape dtype order
    ones_like: a dtype order subok shape
    outer: a b out
    pad: array pad_width mode constant_values
    partition: a kth axis
    prod: a axis dtype out keepdims
    quantile: a q axis out overwrite_input method keepdims interpolation
    ravel: a order
    repeat: a repeats axis
    reshape: a shape order newshape copy
    roll: a shift axis
    round: a decimals out
    shape: a
    sort: a axis kind descending
    squeeze: a axis
    stack: tup axis out dtype casting
    sum: a axis dtype out keepdims
    swapaxes: a axis1 axis2
    take: a indices axis out
    tensordot: a b axes
    tile: A reps
    trace: a offset axis1 axis2 dtype out
    transpose: a axes
    tril: m k
    triu: m k
    unique: ar return_index return_inverse return_counts axis equal_nan
    vstack: tup
    where: condition x y
    zeros: shape dtype order
    zeros_like: a dtype order subok shape
    empty_like: prototype dtype order subok shape
    size: a axis
    atleast_1d: arys
    norm: x ord axis keepdims
    sliding_window_view: x window_shape axis
    """.strip().splitlines()
}
ATTRIBUTES = "dtype itemsize nbytes ndim shape size strides T item tolist".split()
METHODS = """all any argmax argmin copy cumsum max mean min ravel reshape squeeze sum swapaxes
    transpose""".split()
# CuPy looks a ufunc up by its name, in `cupy` and then in `cupyx.scipy.special`.
UFUNCS = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_count
    bitwise_or bitwise_xor cbrt ceil clip conjugate copysign cos cosh deg2rad degrees divide divmod
    equal exp exp2 expm1 fabs float_power floor floor_divide fmax fmin fmod frexp gcd greater
    greater_equal heaviside hypot invert isfinite isinf isnan lcm ldexp left_shift less less_equal
    log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor matmul
    maximum minimum modf multiply negative nextafter not_equal positive power rad2deg radians
    reciprocal remainder right_shift rint sign signbit sin sinh sqrt square subtract tan tanh trunc
    agm bdtr bdtrc bdtri beta betainc betaincinv betaln binom boxcox boxcox1p chdtr chdtrc chdtri
    cosdg cosm1 cotdg dawsn ellipeinc ellipj ellipk ellipkinc ellipkm1 entr erf erfc erfcinv erfcx
    erfi erfinv exp1 exp10 expi expit expn exprel fdtr fdtrc fdtri gamma gammainc gammaincc
    gammainccinv gammaincinv gammaln gammasgn gdtr gdtrc huber i0 i0e i1 i1e inv_boxcox inv_boxcox1p
    j0 j1 k0 k0e k1 k1e kl_div log_expit log_ndtr loggamma logit lpmv nbdtr nbdtrc nbdtri ndtr ndtri
    ndtri_exp owens_t pdtr pdtrc pdtri poch pseudo_huber psi radian rel_entr rgamma round shichi
    sici sindg tandg tklmbda voigt_profile wofz wright_bessel xlog1py xlogy y0 y1 yn zetac
    """.split()
_ATOMIC_DTYPES = {"add": "i4 u4 u8 f2 f4 f8".split(), "maximum": "i4 u4 u8 f4 f8".split()}

cuda = SimpleNamespace(is_available=lambda: True)
downloads = []  # The size of each array that was copied to the host.


def _host(value, allow_host=False):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (tuple, list):
        return type(value)(_host(item, allow_host) for item in value)
    return value


def _device(value):
    if isinstance(value, tuple):
        return tuple(map(_device, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _call(func, args, kwargs):
    with np.errstate(all="ignore"):
        result = func(*_host(args), **{name: _host(x) for name, x in kwargs.items()})
    return _device(result)


def _index(action, key, *values):
    try:
        return action(_host(key, allow_host=True), *values)
    except IndexError as error:
        items = key if isinstance(key, tuple) else (key,)
        assert not any(isinstance(x, ndarray | np.ndarray | list) for x in items), error
        raise


def _floored(a, b):
    quotient = np.floor(a / b)
    return quotient, a - quotient * b


def _fmod_in_float64(a, b):
    return np.where(b == 0, 0, np.fmod(a, b, dtype=float)).astype(np.result_type(a, b))


# Where CuPy's kernels differ from NumPy's loops, by the kind of dtype.
_UNLIKE_NUMPY = {
    (np.floor_divide, "f"): lambda a, b: _floored(a, b)[0],
    (np.remainder, "f"): lambda a, b: _floored(a, b)[1],
    (np.divmod, "f"): _floored,
    (np.fmod, "i"): _fmod_in_float64,
    (np.fmod, "u"): _fmod_in_float64,
}


def _at(ufunc, target, key, values):
    if target.dtype.str[1:] not in _ATOMIC_DTYPES[ufunc.__name__]:
        raise TypeError(f"cupy.{ufunc.__name__}.at does not support {target.dtype}")
    _index(lambda key: ufunc.at(target._values, key, _host(values)), key)


add = SimpleNamespace(at=partial(_at, np.add))
maximum = SimpleNamespace(at=partial(_at, np.maximum))


class ndarray(NDArrayOperatorsMixin):
    __module__ = "cupy"
    __array_priority__ = 100

    def __init__(self, values):
        self._values = values

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return _device(getattr(self._values, name))
        if name in METHODS:
            return lambda *args, **kwargs: _call(getattr(self._values, name), args, kwargs)
        raise AttributeError(name)

    @property
    def base(self):
        return _device(self._values.base)

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(
            c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous, forc=flags.forc
        )

    def get(self):
        downloads.append(self.size)
        return self._values.copy()

    def astype(self, dtype, order="K", *, copy=True):
        if not copy and dtype == self.dtype:
            return self
        return _call(self._values.astype, (dtype, order), {})

    def view(self):
        return ndarray(self._values.view())

    def __getitem__(self, key):
        return _device(_index(self._values.__getitem__, key))

    def __setitem__(self, key, values):
        if isinstance(values, list | tuple):
            raise ValueError("a sequence cannot be used for fill")
        _index(self._values.__setitem__, key, _host(values))

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)

    def __repr__(self):
        return repr(self._values)

    def __reduce__(self):
        return asarray, (self.get(),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if ufunc.__name__ not in UFUNCS or kwargs.keys() - {"out", "dtype", "casting"}:
            return NotImplemented
        if len(kwargs.get("out", ())) > 1:
            raise ValueError("The 'out' parameter must have exactly one array value")
        # Only arrays and numbers, even as the index of `at`.
        known = ndarray | np.ndarray | np.generic | int | float | complex
        if not all(isinstance(x, known) for x in (*inputs, *kwargs.get("out", ()))):
            return NotImplemented
        if method == "at":
            return _at(ufunc, *inputs)
        if method != "__call__":
            return NotImplemented
        kind = None if kwargs else np.result_type(*_host(inputs)).kind
        result = _call(_UNLIKE_NUMPY.get((ufunc, kind), ufunc), inputs, kwargs)
        return kwargs["out"][0] if "out" in kwargs else result

    def __array_function__(self, func, types, args, kwargs):
        parameters = SIGNATURES.get(func.__name__)
        if parameters is None or len(args) > len(parameters) or kwargs.keys() - parameters:
            return NotImplemented
        if func is np.partition:
            assert not np.isnan(args[0]._values).any(), "CuPy may put a NaN anywhere"
        return _call(func, args, kwargs)


def asarray(a, dtype=None, order=None, *, blocking=False):
    return a if isinstance(a, ndarray) else ndarray(np.array(a, dtype, order=order or "K"))
