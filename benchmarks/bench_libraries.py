"""Lane functions from published libraries, called unchanged, beside NumPy's loop.

    pip install tsfresh pymannkendall HydroErr empyrical-reloaded statsmodels
    python benchmarks/bench_libraries.py [--gaps] [--save run.jsonl] [library ...]

A library that is not installed is skipped. With ``--gaps``, 3% of the values are NaN, and only the
functions that still return numbers count.

Whole modules are taken, without regard to what fuses. A function is left out if it is compiled by
Numba, fails or returns no numbers in NumPy's own loop, or takes over 20 ms for a lane. A case with
two arrays goes through `tk.map_lanes`. A lambda here only picks the numbers out of a result.
"""

import argparse
import inspect
import random
import time
import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import results

import tensorkit as tk

TARGET_SECONDS, SLOWEST_LANE, MOST_LANES = 0.03, 0.02, 20_000
GAPS = 0.03


class Case(NamedTuple):
    name: str
    function: Any
    maker: Any  # (rng, lanes) -> an array with a lane in each row, or a tuple of such arrays
    args: tuple = ()
    gaps: float = 0  # The share of the values that are NaN.


def series(rng, n, length=120):
    season = np.sin(np.arange(length) / 3 + rng.uniform(0, 6, (n, 1)))
    return (
        season + 0.2 * rng.standard_normal((n, length)).cumsum(1) + rng.normal(0, 0.5, (n, length))
    )


def years(rng, n):
    return series(rng, n, 36) + 10


def returns(rng, n):
    return rng.normal(0.0004, 0.01, (n, 252))


def two_returns(rng, n):
    market = returns(rng, n)
    return 0.8 * market + 0.5 * returns(rng, n), market


def flows(rng, n):
    observed = rng.lognormal(2, 0.6, (n, 365))
    return observed * rng.lognormal(0, 0.2, observed.shape), observed


def positive(rng, n, length=30):
    return rng.uniform(0.05, 1, (n, length))


def two_series(rng, n):
    return series(rng, n), series(rng, n)


def public(module):
    """The public Python functions that a module, or a package's modules, define."""
    module = import_module(module)
    for name, f in sorted(vars(module).items()):
        home = getattr(f, "__module__", None) or ""
        if (
            inspect.isfunction(f)
            and name[0] != "_"
            and f"{home}.".startswith(f"{module.__name__}.")
        ):
            yield name, f


def required(f):
    parameters = inspect.signature(f).parameters.values()
    return [
        p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
    ]


def whole(module, maker, inputs=1, step=1, **values):
    """Every function of a module whose further required arguments are among `values`."""
    found = [(name, f, required(f)) for name, f in public(module)]
    return [
        Case(name, f, maker, tuple(values[p] for p in needs[inputs:]))
        for name, f, needs in found
        if len(needs) >= inputs and values.keys() >= {*needs[inputs:]}
    ][::step]


def named(module, names, maker, *args):
    members = vars(import_module(module))
    return [Case(name, members[name], maker, args) for name in names.split() if name in members]


def picking(pick, case):
    f = case.function
    return case._replace(function=lambda *given: pick(f(*given)))


def tsfresh():
    module = "tsfresh.feature_extraction.feature_calculators"
    defaults = import_module("tsfresh.feature_extraction.settings").ComprehensiveFCParameters()
    cases = []
    for name, f in public(module):
        if name not in defaults or name == "query_similarity_count":  # That one is Numba's work.
            continue
        settings = defaults[name] or [{}]
        middle = settings[len(settings) // 2]
        if f.fctype == "combiner":
            cases.append(picking(lambda r: [x for _, x in r], Case(name, f, series, ([middle],))))
        else:
            cases.append(Case(name, partial(f, **middle) if middle else f, series))
    return cases


def pymannkendall():
    cases = whole("pymannkendall", years)
    return [picking((lambda r: r[2:]) if "test" in c.name else tuple, c) for c in cases]


def hydroerr():
    return whole("HydroErr.HydroErr", flows, inputs=2, step=3)


def empyrical():
    one = whole("empyrical.stats", returns)
    two = whole("empyrical.stats", two_returns, inputs=2)
    helpers = ("roll", "aligned", "loglikelihood", "annualization_factor", "aggregate")
    return [c for c in one + two if not any(word in c.name for word in helpers)]


def statsmodels():
    tsa, tools = "statsmodels.tsa.stattools", "statsmodels.stats.stattools"
    return [
        *whole(tools, series),
        *named("statsmodels.robust.scale", "mad iqr qn_scale", series),
        *named(tsa, "acf acovf pacf pacf_yw pacf_burg", series),
        *[picking(lambda r: r[:2], c) for c in named(tsa, "adfuller kpss", series)],
        *named("statsmodels.tsa.tsatools", "detrend", series),
        *named("statsmodels.tsa.filters.hp_filter", "hpfilter", series),
        *whole("statsmodels.tools.eval_measures", two_series, inputs=2, step=2),
    ]


def scipy():
    """Some of the less common statistics."""
    stats = "gstd differential_entropy kstat kstatvar tmin tsem lmoment"
    return [
        *named("scipy.stats", stats, partial(positive, length=100)),
        *named("scipy.stats", "wasserstein_distance energy_distance", two_series),
    ]


def arrays_of(case, lanes):
    rng = np.random.default_rng(0)
    made = case.maker(rng, lanes)
    arrays = made if isinstance(made, tuple) else (made,)
    return tuple(np.where(rng.random(x.shape) < case.gaps, np.nan, x) for x in arrays)


def bound(case):
    f, args = case.function, case.args
    return (lambda *lanes: f(*lanes, *args)) if args else f


def by_numpy(case, arrays):
    if len(arrays) == 1:
        return np.apply_along_axis(case.function, 1, arrays[0], *case.args)
    return np.array([case.function(*lanes, *case.args) for lanes in zip(*arrays, strict=True)])


def by_tensorkit(case, arrays):
    if len(arrays) == 1:
        return tk.apply_along_axis(case.function, 1, arrays[0], *case.args)
    result = tk.map_lanes(bound(case), *arrays)
    return np.stack(result, 1) if isinstance(result, tuple) else result


def clocked(run, case, arrays):
    copies = [x.copy() for x in arrays]
    np.random.seed(0)
    random.seed(0)
    start = time.perf_counter()
    result = run(case, copies)
    return time.perf_counter() - start, np.asarray(result)


def verdict(got, expected):
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"WRONG: {got.dtype}{got.shape} for {expected.dtype}{expected.shape}"
    if np.array_equal(got, expected, equal_nan=True):
        return "exact"
    scale = np.abs(expected[np.isfinite(expected)].astype(complex)).max(initial=0)
    close = np.isclose(got, expected, rtol=1e-9, atol=1e-12 * scale, equal_nan=True)
    return "close" if close.all() else f"WRONG: {np.sum(~close)} of {close.size} values"


def lanes_for(case):
    """How many lanes take NumPy about 30 ms: at least 256, or 80 for the slowest functions."""
    seconds, result = clocked(by_numpy, case, arrays_of(case, 1))
    if result.dtype.kind not in "biufc":
        raise TypeError("returns no numbers")
    few = 16 if seconds < 1e-3 else 2
    seconds = min(clocked(by_numpy, case, arrays_of(case, few))[0] for _ in range(2)) / few
    if seconds > SLOWEST_LANE:
        raise TimeoutError("over 20 ms for a lane")
    return int(np.clip(TARGET_SECONDS / seconds, 256 if seconds < 5e-4 else 80, MOST_LANES))


def measure(case, repeat):
    """`first` is the first call, tracing included; `speedup` is best against best."""
    lanes = lanes_for(case)
    arrays = arrays_of(case, lanes)
    slow, expected = clocked(by_numpy, case, arrays)
    if case.gaps and np.isnan(expected).mean() > 0.5:
        raise ValueError("does not accept NaN")
    try:
        fast, got = clocked(by_tensorkit, case, arrays)
        right = verdict(got, expected)
    except Exception as error:
        fast, right, repeat = slow, f"WRONG: raises {error!r:.200}", 0
    first = fast
    for _ in range(repeat - 1 if slow < 0.15 else 0):
        slow = min(slow, clocked(by_numpy, case, arrays)[0])
        fast = min(fast, clocked(by_tensorkit, case, arrays)[0])
    plan = tk.explain(bound(case), *arrays)
    return {
        "lanes": lanes,
        "length": arrays[0].shape[1],
        "right": right,
        "engine": plan.engine,
        "looped": plan.lanes["loop"] / lanes,
        "reason": plan.reason,
        "seconds": slow,
        "first": slow / first,
        "speedup": slow / fast,
    }


def summary(title, rows):
    speed, first = (np.array([row[key] for row in rows]) for key in ("speedup", "first"))
    right = sum(not row["right"].startswith("WRONG") for row in rows)
    out = np.mean([row["looped"] < 0.1 for row in rows])
    mean, mean_first = (np.exp(np.log(ratios).mean()) for ratios in (speed, first))
    return (
        f"{title:14} {right:3}/{len(rows):<3} right  {out:4.0%} out of the loop  "
        f"{np.mean(speed >= 5):4.0%} at 5x or more  geometric mean {mean:5.2f}"
        f" (first call {mean_first:5.2f})"
        f"  worst {speed.min():.2f} ({rows[speed.argmin()]['name']})"
    )


def run(libraries, gaps=0):
    """Print a line for each function and each library, and return the rows."""
    tk.apply_along_axis(lambda v: v - v.mean(), 1, np.ones((5000, 64)))  # Start the threads.
    by_library = {}
    for module in libraries:
        if find_spec(module) is None:
            print(f"{module}: skipped, since it is not installed")
            continue
        build = LIBRARIES[module]
        cases = [case._replace(gaps=gaps) for case in build()]
        warnings.simplefilter("ignore")  # After the imports, which add filters of their own.
        for case in cases:
            try:
                row = dict(library=build.__name__, name=case.name, **measure(case, repeat=3))
            except Exception as error:
                print(f"{build.__name__} {case.name}: left out, {error!r:.150}")
                continue
            by_library.setdefault(build.__name__, []).append(row)
            line = "{library} {name:34} {lanes:4}x{length:<3} {right:5} {engine:7} "
            line += "{speedup:6.2f}x (first call {first:6.2f}x)"
            print(line.format(**row), row["reason"], flush=True)
    everything = [row for rows in by_library.values() for row in rows]
    for library, rows in [*by_library.items(), ("all", everything)] if everything else ():
        print(summary(library, rows))
    return everything


def as_case(row, suite):
    loop = row["seconds"]
    seconds = {"tensorkit": loop / row["first"], "tensorkit (warm)": loop / row["speedup"]}
    name = f"{row['library']} {row['name']}"
    return results.Case(suite, name, seconds | {"np.apply_along_axis": loop})


LIBRARIES = {
    "tsfresh": tsfresh,
    "pymannkendall": pymannkendall,
    "HydroErr": hydroerr,
    "empyrical": empyrical,
    "statsmodels": statsmodels,
    "scipy": scipy,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("libraries", nargs="*", help=f"any of {', '.join(LIBRARIES)}")
    parser.add_argument("--gaps", action="store_true", help="make some of the values NaN")
    parser.add_argument("--save", type=Path, help="write the times here, for report.py")
    options = parser.parse_args()
    if unknown := set(options.libraries) - LIBRARIES.keys():
        parser.error(f"there are no cases for {', '.join(sorted(unknown))}")
    rows = run(options.libraries or LIBRARIES, GAPS * options.gaps)
    if options.save:
        suite = "libraries with gaps" if options.gaps else "libraries"
        results.save([as_case(row, suite) for row in rows], options.save)
