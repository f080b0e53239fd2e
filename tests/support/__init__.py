"""Inputs and comparisons that the tests share."""

import ctypes
import inspect
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from functools import wraps

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensorkit._kernels import runtime

DTYPES = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
caps_memory = pytest.mark.skipif(
    SANITIZED or sys.platform != "linux",
    reason="needs Linux's limit on address space, of which AddressSanitizer reserves terabytes",
)


def ints(*shape, seed=0, dtype="f8"):
    """Small whole numbers, so sums and products are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def normal(*shape, seed=0, dtype="f8"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def same(got, want, rtol=0.0):
    """Equal shape, dtype (byte order aside) and values; NaN equals NaN."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    assert got.dtype.newbyteorder("=") == want.dtype.newbyteorder("=")
    if rtol and want.dtype.kind in "fc":
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        assert_allclose(got, want, rtol=rtol, atol=rtol * float(scale))
    else:
        assert_array_equal(got, want)


def scipy_ranks(x, method="average", **options):
    """SciPy's ranks in the dtype that they had up to SciPy 1.17, which is ours."""
    from scipy.stats import rankdata

    ranks = rankdata(x, method, **options)
    return ranks.astype("f8" if method == "average" or np.isnan(ranks).any() else "i8")


def _read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def _sliced(x):
    view = np.zeros([2 * n + 1 for n in x.shape], x.dtype)[(slice(1, None, 2),) * x.ndim]
    view[...] = x
    return view


def _unaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


def _packed_field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


# Each returns the values of an array, as a user might hold them.
LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "sliced": _sliced,
    "read-only": _read_only,
    "unaligned": _unaligned,
    "packed field": _packed_field,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


def with_specials(x, seed=0):
    """A copy of the float array `x` with NaN of both signs, infinities and zeros sprinkled in."""
    rng = np.random.default_rng(seed)
    x = x.copy()
    chosen = rng.random(x.shape) < 0.03
    x[chosen] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], chosen.sum())
    return x


def awkward_arrays(dtype="f8"):
    """Name -> array of two or more dimensions, covering layouts, edge shapes and special values."""
    make = normal if np.dtype(dtype).kind == "f" else ints
    base = make(37, 21, dtype=dtype)
    arrays = {name: layout(base) for name, layout in LAYOUTS.items()}
    arrays["broadcast"] = np.broadcast_to(base[0], base.shape)
    arrays["one row"] = make(1, 300, dtype=dtype)
    arrays["short rows"] = make(700, 3, dtype=dtype)
    arrays["permuted"] = make(5, 1, 19, 140, dtype=dtype).transpose(2, 0, 3, 1)
    if base.dtype.kind == "f":
        arrays["specials"] = with_specials(make(67, 45, dtype=dtype))
    return arrays


@contextmanager
def instruction_set(name):
    before = runtime.get_isa()
    runtime.set_isa(name)
    try:
        yield
    finally:
        runtime.set_isa(before)


def cap_memory(gigabytes=5.5):
    """Make a runaway allocation a MemoryError instead of exhausting the host."""
    if sys.platform == "linux" and not SANITIZED:
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (int(gigabytes * 2**30),) * 2)


def resident_megabytes():
    if SANITIZED:  # Its quarantine keeps freed memory resident, so ask what is in use.
        bytes_in_use = ctypes.CDLL(None).__sanitizer_get_current_allocated_bytes
        bytes_in_use.restype = ctypes.c_size_t
        return bytes_in_use() / 2**20
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def interrupt(call):
    """Press Ctrl-C 0.3 s into `call`, which must be long enough to outlast the test's timeout."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call()
        time.sleep(5)


def isolated(timeout=60, env=None, before_import=""):
    """Run the test in a new interpreter, so that a crash or a hang fails only that test."""

    def decorate(test):
        @wraps(test)
        def run(**params):
            script = f"""
                import runpy, sys
                sys.path[:] = {sys.path!r}
                {before_import}
                module = runpy.run_path({inspect.getfile(test)!r})
                module[{test.__name__!r}].__wrapped__(**{params!r})
            """
            tuning = ("OMP_", "GOMP_", "KMP_", "TENSORKIT_NUM_THREADS")
            clean = {k: v for k, v in os.environ.items() if not k.startswith(tuning)}
            child = subprocess.run(
                [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(script)],
                env=clean | (env or {}),
                capture_output=True,
                text=True,
                timeout=timeout * (5 if SANITIZED else 1),
            )
            assert child.returncode == 0, child.stdout + child.stderr

        return run

    return decorate
