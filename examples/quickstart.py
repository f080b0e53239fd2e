"""Apply some functions along an axis, check the results against NumPy, and show the speed-up."""

import argparse
import sys
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tensorkit as tk


def z_score(v: Any) -> Any:
    return (v - v.mean()) / v.std()


def softmax(v: Any) -> Any:
    weights = np.exp((v - v.max()) / 10)
    return weights / weights.sum()


def smoothed(v: Any) -> Any:
    return np.convolve(v, np.ones(3) / 3, mode="same")


def spread_unless_flat(v: Any) -> Any:
    if v.max() == v.min():
        return 0.0
    return float(np.percentile(v, 90) - np.percentile(v, 10))


def longest_rise(v: Any) -> Any:
    longest = current = 0
    for i in range(1, len(v)):
        current = current + 1 if v[i] > v[i - 1] else 0
        longest = max(longest, current)
    return longest


def strongest_frequency(v: Any) -> Any:
    return np.abs(np.fft.rfft(v)).argmax()


def compare(func: Callable[[Any], Any], axis: int, data: Any) -> bool:
    start = timeit.default_timer()
    want = np.apply_along_axis(func, axis, data)
    numpy_seconds = timeit.default_timer() - start

    ours = partial(tk.apply_along_axis, func, axis, data)
    start = timeit.default_timer()
    got = ours()
    first, again = timeit.default_timer() - start, timeit.timeit(ours, number=1)
    tolerance = 100 * np.finfo(np.result_type(want, 1.0)).eps
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    agrees = (got.dtype, got.shape) == (want.dtype, want.shape) and np.allclose(
        got, want, tolerance, tolerance * scale, equal_nan=True
    )
    print(
        f"{func.__name__:<21}{tk.explain(func, data, axis=axis).engine:<9}"
        f"{numpy_seconds * 1e3:>10.1f}{first * 1e3:>10.1f}{numpy_seconds / first:>6.0f}x"
        f"{again * 1e3:>10.1f}{numpy_seconds / again:>6.0f}x"
        f"  {'yes' if agrees else 'NO'}"
    )
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a .npy file of numbers (default: generated data)")
    parser.add_argument("--axis", type=int, default=-1, help="default: the last")
    args = parser.parse_args()
    if args.file is None:
        data = np.random.default_rng(0).standard_normal((20_000, 64), dtype=np.float32)
    else:
        try:
            with open(args.file, "rb") as file:
                data = np.lib.format.read_array(file)
        except (OSError, ValueError, EOFError) as error:
            parser.error(f"cannot read {args.file} as a .npy file: {error}")
    if data.dtype.kind not in "iuf" or data.size == 0:
        parser.error(f"need real numbers, but the array is {data.dtype} of shape {data.shape}")
    if not -data.ndim <= args.axis < data.ndim:
        parser.error(f"an array of shape {data.shape} has no axis {args.axis}")

    tk.show_config()
    tk.apply_along_axis(np.ptp, 1, np.ones((10_000, 2)))  # Loads the rest of the package, once.
    print(f"\n{data.dtype} array of shape {data.shape}, along axis {args.axis}\n")
    print(
        f"{'function':<21}{'engine':<9}{'NumPy ms':>10}{'first ms':>10}{'again ms':>17}{'same':>13}"
    )
    functions = z_score, longest_rise, softmax, smoothed, spread_unless_flat, strongest_frequency
    with np.errstate(all="ignore"):
        agreed = [compare(func, args.axis, data) for func in functions]
    sys.exit(0 if all(agreed) else "some results differ from NumPy's")


if __name__ == "__main__":
    main()
