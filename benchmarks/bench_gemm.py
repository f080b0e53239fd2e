"""Matrix products beside NumPy (OpenBLAS) and PyTorch. Shapes are m x k x n.

A ratio in the "FMA peak" column is the share of the machine's measured peak that we reach.
"""

import ctypes
import math
import shutil
import subprocess
from functools import partial

import numpy as np
import pytest

import tensorkit as tk

LIBRARIES = ["tensorkit", "NumPy", "PyTorch"]
TRANSPOSES = ["a @ b", "a @ b.T", "a.T @ b", "a.T @ b.T"]

# (batch..., m, k, n), and which operands are stored transposed.
CASES = [
    *(((n, n, n), "a @ b") for n in (16, 64, 256, 1024, 2048)),
    *(((m, 100, 100), form) for m in (100, 1000) for form in TRANSPOSES),
    ((64, 576, 3136), "a @ b"),
    ((512, 4608, 49), "a @ b"),
    ((8, 4096, 4096), "a @ b"),
    ((1, 4096, 4096), "a @ b"),
    ((100000, 32, 16), "a @ b"),
    ((64, 50000, 64), "a @ b"),
    ((10000, 8, 8, 8), "a @ b"),
    ((31, 33, 35), "a @ b"),
    ((127, 255, 129), "a @ b"),
    ((333, 777, 555), "a @ b"),
    ((1500, 1300, 1700), "a @ b"),
    ((1001, 2003, 999), "a @ b"),
]

# Twelve independent chains of multiply-adds on the widest vectors, in every thread.
PEAK_SOURCE = """
#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
typedef REAL Vector __attribute__((vector_size(BYTES)));
Vector factor, memory[1024][12];

void spin(long flops, int threads)
{
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; thread++) {
        Vector sums[12];
        for (int i = 0; i < 12; i++)
            sums[i] = memory[thread][i];
        for (long n = flops / threads / (24 * BYTES / sizeof(REAL)); n > 0; n--)
            for (int i = 0; i < 12; i++)
                sums[i] = sums[i] * factor + factor;
        for (int i = 0; i < 12; i++)
            memory[thread][i] = sums[i];
    }
}
"""


def fma_peak(folder, dtype, flops):
    """A call that does `flops` operations and touches no memory."""
    compiler = shutil.which("cc") or pytest.skip("needs a C compiler")
    real = {"float32": "float", "float64": "double"}[dtype]
    flags = "-O3 -march=native -ffp-contract=fast -fopenmp -shared -fPIC -x c -".split()
    command = [compiler, f"-DREAL={real}", "-o", folder / "peak.so", *flags]
    subprocess.run(command, input=PEAK_SOURCE, text=True, check=True)
    return partial(ctypes.CDLL(folder / "peak.so").spin, ctypes.c_long(flops), tk.get_num_threads())


def product(library, a, b):
    if library != "PyTorch":
        return partial(tk.matmul if library == "tensorkit" else np.matmul, a, b)
    torch = pytest.importorskip("torch")
    return partial(torch.matmul, torch.from_numpy(a), torch.from_numpy(b))


def operand(shape, dtype, transposed=False):
    values = np.random.default_rng(0).integers(-4, 5, shape, np.int8)
    return values.astype(dtype, order="F" if transposed else "C")


@pytest.mark.parametrize("library", [*LIBRARIES, "FMA peak"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape, form", CASES, ids=str)
def test_floats(measure, tmp_path, shape, form, dtype, library):
    *batch, m, k, n = shape
    case, flops = f"{' x '.join(map(str, shape))}, {form}, {dtype}", 2 * math.prod(shape)
    if library == "FMA peak":
        if flops < 1e8:
            pytest.skip("too short to measure the peak by")
        measure("gemm", case, library, fma_peak(tmp_path, dtype, flops), role="context")
        return
    a = operand((*batch, m, k), dtype, "a.T" in form)
    b = operand((*batch, k, n), dtype, "b.T" in form)
    result = measure("gemm", case, library, product(library, a, b), flops=flops)
    last_row = np.einsum("...k,...kj->...j", a[..., -1, :], b)
    assert np.array_equal(np.asarray(result)[..., -1, :], last_row)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "float16"])
@pytest.mark.parametrize("n", [300, 512])
def test_types_without_blas(measure, n, dtype, library):
    a = operand((n, n), dtype)
    case = f"{n} x {n} x {n}, {dtype}"
    result = measure("gemm without BLAS", case, library, product(library, a, a), flops=2 * n**3)
    assert np.array_equal(np.asarray(result)[-1], a[-1] @ a)
