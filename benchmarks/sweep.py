"""Look for cliffs: sweep sizes from tiny to large, and print the worst ratios against NumPy.

Run it as ``python benchmarks/sweep.py``; ``--help`` lists the ways to run a part. A ratio is
NumPy's time over ours. On a first call, NumPy's time counts with a tenth and 2 ms more, so that
anything below 1 is a miss. The functions are model-written.
"""

import argparse
import gc
import math
import re
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import results
from bench_named import ELEMENTWISE, LIBRARIES, OPERATIONS, along, prepared

import tensorkit as tk
from tensorkit._core import caches

# The title of each table, and the ratio that every case in it should reach.
FIRST, AGAIN = ("Lane functions, first call", 1.0), ("Lane functions, again", 0.9)
NAMED_AGAIN, NEW_SHAPES = ("Named operations, again", 0.85), ("Named operations, new shapes", 0.7)

WEIGHTS = np.random.default_rng(1).normal(size=20_000)


def pairs_with_gaps(v):
    v = v[~np.isnan(v)]
    score = 0
    for i in range(len(v) - 1):
        for j in range(i + 1, len(v)):
            score += 1 if v[j] > v[i] else -1
    return score


def smoothed(v):
    level = v[0]
    for value in v:
        level = 0.9 * level + 0.1 * value
    return level


def first_above(v):
    for i, value in enumerate(v):
        if value > 0.5:
            return i
    return -1


def newton(v):
    root = 1.0
    for _ in range(5):
        root = (root + abs(v[0]) / root) / 2
    return root


def square_product(v):
    side = math.isqrt(len(v))
    matrix = v[: side * side].reshape(side, side)
    return (matrix @ matrix).trace()


def write_one(v):
    v[0] = 0.25
    return 0


def write_at_peak(v):
    v[v.argmax()] *= 1.0
    return 0


def three_ways(v):
    if v[0] > 0.5:
        return v.sum()
    if v[0] < -0.5:
        return v.min()
    return v[1]


def rarely_python(v):
    return len(str(v[0])) if v[0] > 3.1 else v[1]


def often_python(v):
    return len(str(v[0])) if v[0] > 1.3 else v[1]


def table_of_pairs(v):
    table = [[0.0] * len(v) for _ in range(len(v))]
    for i in range(1, len(v)):
        for j in range(1, len(v)):
            table[i][j] = abs(v[i] - v[j]) + min(table[i - 1][j], table[i][j - 1])
    return table[-1][-1]


class Scaler:
    factor = 2.0

    def __call__(self, v):
        return self.factor * v.sum()


# Each function, with the power of the lane's length that its time grows with.
LANE_FUNCTIONS = {
    "sum": (lambda v: v.sum(), 1),
    "one element": (lambda v: v[0], 1),
    "standardize": (lambda v: (v - v.mean()) / v.std(), 1),
    "median": (np.median, 1),
    "sorted": (lambda v: v[np.argsort(v)], 1),
    "spectrum": (lambda v: abs(np.fft.rfft(v)).max(), 1),
    "masked mean": (lambda v: v[v > -2].sum(), 1),
    "after the peak": (lambda v: v[v.argmax() :][:5].sum(), 1),
    "every 100th": (lambda v: v[::100].sum(), 1),
    "rolled": (lambda v: np.roll(v, 3)[:4], 1),
    "transposed": (lambda v: v.reshape(2, -1).T.sum(0), 1),
    "convolved": (lambda v: np.convolve(v, WEIGHTS[:64]).max(), 1),
    "histogram": (lambda v: np.histogram(v, 10, (-3, 3))[0], 1),
    "sign of a product": (lambda v: v @ WEIGHTS[: len(v)] > 0, 1),
    "mean distance": (lambda v: abs(v[:, None] - v).mean(), 2),
    "outer": (lambda v: np.outer(v, v).max(), 2),
    "autocorrelation": (lambda v: np.correlate(v, v, "full").max(), 1.5),
    "two ways": (lambda v: v[0] if v[0] > 0 else -v[1], 1),
    "untraceable": (lambda v: len(str(v[0])), 1),
    "an instance": (Scaler(), 1),
    **{f.__name__: (f, 1) for f in (write_one, write_at_peak, three_ways, newton, first_above)},
    **{f.__name__: (f, 1) for f in (rarely_python, often_python)},
    "square_product": (square_product, 1),
    "smoothed": (smoothed, 1.6),
    "pairs_with_gaps": (pairs_with_gaps, 3.5),
    "table_of_pairs": (table_of_pairs, 3.5),
}
LANE_SHAPES = [
    (1, 8), (10, 8), (70, 8), (200, 8), (1000, 8), (5000, 8), (3, 40), (100, 40),
    (4, 1000), (70, 1000), (100, 4096), (4, 20_000), (70, 20_000),
]  # fmt: skip
MOST_STEPS = 2e6

ONE = "(n)->()"
# Each way to call a function on the rows of `x`: NumPy's and ours. All but the first are tried
# with only a few functions.
ENTRIES = {
    "": lambda f, x: [partial(m.apply_along_axis, f, 1, x) for m in (np, tk)],
    ", down columns": lambda f, x: ENTRIES[""](f, x.copy("F")),
    ", float32": lambda f, x: ENTRIES[""](f, x.astype("f4")),
    ", map_lanes": lambda f, x: [ENTRIES[""](f, x)[0], partial(tk.map_lanes, f, x)],
    ", two axes": lambda f, x: over_two_axes(lambda m: f(m.ravel()), x.reshape(len(x), 2, -1)),
    ", vectorized": lambda f, x: [partial(m.vectorize(f, signature=ONE), x) for m in (np, tk)],
}
FOR_EVERY_ENTRY = "sum", "one element", "an instance", "untraceable", "three_ways", "smoothed"

TAPS = WEIGHTS[:9]
CONVOLVE = along(
    "convolve",
    ours=lambda tk, x, axis: tk.convolve(x, TAPS, axis=axis),
    reference=lambda x, axis: np.apply_along_axis(np.convolve, axis, x, TAPS),
)
NAMED = dict([CONVOLVE]) | OPERATIONS | ELEMENTWISE
ALSO_IN_FLOAT32 = "sum", "std", "argmax", "softmax"
NAMED_SHAPES = [(1000,), (30_000,), (100, 50), (2000, 5), (250, 200), (8, 6000), (500, 500)]
MOST_LOOPED = 300  # NumPy or SciPy loops over the lanes of these operations in Python.
LOOPED = "nanquantile", "mode", "convolve"


def over_two_axes(func, x):
    def by_numpy():
        return np.apply_along_axis(lambda v: func(v.reshape(2, -1)), 1, x.reshape(len(x), -1))

    return by_numpy, partial(tk.map_lanes, func, x, axis=(1, 2))


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_of_both(theirs, ours, budget, fewest=2):
    """The least time of each, taken in turns."""
    times = [(seconds(theirs), seconds(ours))]
    while len(times) < fewest or (sum(map(sum, times)) < budget and len(times) < 100):
        times.append((seconds(theirs), seconds(ours)))
    return map(min, zip(*times, strict=True))


def first_call(call, enough):
    """The least of a few times with empty caches. One that is short `enough` needs no other."""
    least = math.inf
    for _ in range(3):
        caches.forget_all()
        if (least := min(least, seconds(call))) < enough:
            break
    return least


def sweep_lanes(pattern):
    data = {shape: np.random.default_rng(0).normal(size=shape) for shape in LANE_SHAPES}
    for (name, (func, power)), (entry, calls) in product(LANE_FUNCTIONS.items(), ENTRIES.items()):
        if not re.search(pattern, name + entry) or (entry and name not in FOR_EVERY_ENTRY):
            continue
        calls(func, data[5000, 8].copy())[1]()  # Imports are paid only once.
        for count, length in LANE_SHAPES:
            if count * length**power > MOST_STEPS * (5 if power > 1 else 1):
                continue
            theirs, ours = calls(func, data[count, length].copy())
            first = first_call(ours, enough=seconds(theirs) + 0.002)
            numpy, again = best_of_both(theirs, ours, 0.002)
            case = f"{name}{entry}, {count} x {length}"
            yield FIRST, case, 1.1 * numpy + 0.002, first
            yield AGAIN, case, numpy, again


def named_calls(name, dtype, shape, axis):
    """NumPy's call, or SciPy's where NumPy has none, and ours."""
    kinds, calls = NAMED[name]
    return [prepared(calls, kinds, library, shape, axis, dtype) for library in LIBRARIES[1::-1]]


def sweep_named(pattern):
    operations = [(name, "f8") for name in NAMED] + [(name, "f4") for name in ALSO_IN_FLOAT32]
    for (name, dtype), shape in product(operations, NAMED_SHAPES):
        if not re.search(pattern, name):
            continue
        calls_on = partial(named_calls, name, dtype)
        for axis in range(1 if name in ELEMENTWISE else len(shape)):
            if name in LOOPED and math.prod(shape) // shape[axis] > MOST_LOOPED:
                continue
            case = f"{name}, {np.dtype(dtype)}, {' x '.join(map(str, shape))}, axis {axis}"
            caches.forget_all()
            yield NAMED_AGAIN, case, *best_of_both(*calls_on(shape, axis), 0.003, fewest=4)
            times = []
            for more in range(1, 6):
                calls = calls_on(tuple(n + more * (n > 20) for n in shape), axis)
                calls[0]()  # Or the first to be timed would fetch the new arrays for the other.
                times.append(list(map(seconds, calls)))
            yield NEW_SHAPES, case, *np.median(times, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["lanes", "named"])
    parser.add_argument("-k", default="", help="a pattern for the names of the functions")
    parser.add_argument("--worst", type=int, default=10, help="how many cases to list")
    parser.add_argument("--save", type=Path, help="write the times here, for report.py")
    args = parser.parse_args()
    tables, cases = {}, []
    warnings.simplefilter("ignore", RuntimeWarning)
    gc.disable()  # As in timeit: a collection would be charged to whichever call it fell in.
    for part, sweep in {"lanes": sweep_lanes, "named": sweep_named}.items():
        for title, case, theirs, ours in sweep(args.k) if args.only in (None, part) else ():
            tables.setdefault(title, []).append((theirs / ours, case, ours))
            cases.append(results.Case(title[0], case, {results.OURS: ours, "NumPy": theirs}))
    for (title, target), rows in tables.items():
        ratios = np.array([row[0] for row in rows])
        print(f"{title}: {len(rows)} cases, {np.sum(ratios < target)} below {target}, ", end="")
        print(f"geometric mean {np.exp(np.log(ratios).mean()):.2f}")
        for ratio, case, ours in sorted(rows)[: args.worst]:
            print(f"  {ratio:5.2f}  {case}  ({1000 * ours:.3f} ms)")
    if args.save:
        results.save(cases, args.save)


if __name__ == "__main__":
    main()
