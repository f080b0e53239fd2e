"""Random lane functions, held to NumPy on all three engines.

They use only steps that promise NumPy's very bits, so that a comparison or a floor cannot turn a
difference in rounding into another answer. A failure shows the function's source.
"""

import math
import random

import numpy as np
import pytest
from support import LAYOUTS, ints, normal, with_specials
from support.lane_support import assert_like_numpy, outcome

# V stands for a vector as long as the lane, S for a scalar, M for a mask, R for a vector whose
# length differs by lane, I for an index and C for a condition.
GRAMMAR = {
    "V": [
        "(V + V)", "(V - S)", "(S * V)", "(V / S)", "(V // 2)", "(V % 3)", "(V ** 2)", "abs(V)",
        "(-V)", "np.maximum(V, V)", "np.where(M, V, S)", "np.clip(V, -1, 2)", "np.cumsum(V)",
        "V[::-1]", "np.roll(V, I)", "np.sort(V)", "np.sqrt(abs(V))", "np.floor(V)", "V.round(1)",
        "V.astype(np.float32)", "np.diff(V, prepend=S)", "np.pad(V, (1, 0), mode='edge')[:-1]",
        "np.concatenate((V[1:], V[:1]))", "V[np.argsort(V, kind='stable')]", "(V * M)",
        "np.nan_to_num(V)", "np.maximum.accumulate(V)", "np.full(len(v), S)", "(V if C else V)",
        "np.searchsorted([-1, 0, 2], V)", "np.interp(V, [-1, 0, 2], [3, 1, 4])", "V.copy()",
    ],
    "S": [
        "V.sum()", "V.mean()", "V.std()", "V.min()", "np.ptp(V)", "V[0]", "V[-1]", "V[I]", "I",
        "(S + S)", "(S - S)", "(S * S)", "(S / 4)", "abs(S)", "float(S)", "int(S)", "max(S, S)",
        "math.sqrt(abs(S))", "math.floor(S)", "round(S)", "sum(V)", "min(V)", "np.median(V)",
        "M.sum()", "len(R)", "R.sum()", "R.mean()", "R.var()", "np.median(R)", "(S if C else S)",
        "(R.max() if R.size else S)", "R[-1]", "np.bincount(M, minlength=2)[1]", "sum(R)",
    ],
    "M": ["(V > S)", "(V <= V)", "(V == S)", "(M & M)", "(~M)", "np.isnan(V)", "(V > 0)"],
    "R": [
        "V[M]", "V[M]", "(R * S)", "abs(R)", "np.diff(R)", "np.unique(V)", "np.flatnonzero(M)",
        "V[:I]", "V[I:]", "R[1:]", "R[::-1]", "np.sort(R)", "np.cumsum(R)", "np.append(R, S)",
    ],
    "I": ["V.argmax()", "np.argmin(V)", "(M.sum() % len(v))", "-1"],
    "C": ["(S > S)", "M.any()", "(S > 0 and S < 2)", "(not M.all())"],
}  # fmt: skip
LEAVES = {
    "V": ["v", "v", "a", "b", "weights"],
    "S": ["s", "v[1]", "2", "0.5", "np.float32(1.5)"],
    "M": ["(v > 0)", "(a < 1)"],
    "R": ["v[v > 0]"],
    "I": ["v.argmax()", "1"],
    "C": ["(v[0] > 0)"],
}
STATEMENTS = [
    "a = V", "b = V.copy()", "s = S", "b[M] = S", "b[I] = S", "b[1:] = V[:-1]", "b[::2] += 1",
    "b[:I] = 0", "v[0] = S", "v *= 2", "if C: s = S", "if C: b = V.copy()",
    "for i in range(1, len(v)): b[i] = b[i - 1] / 2 + v[i]",
]  # fmt: skip


def expand(template, rng, depth):
    def fill(symbol):
        options = GRAMMAR if depth > 0 and rng.random() < 0.8 else LEAVES
        return expand(rng.choice(options[symbol]), rng, depth - 1)

    return "".join(fill(letter) if letter in GRAMMAR else letter for letter in template)


def random_source(rng):
    lines = ["def func(v):", "a, b, s = v[::-1], v * 1.0, v[0]"]
    lines += [expand(rng.choice(STATEMENTS), rng, 2) for _ in range(rng.randrange(4))]
    return "\n    ".join([*lines, expand(rng.choice(["return V", "return S"]), rng, 3)])


def random_lanes(rng):
    dtype, length = rng.choice("f8 f8 f4 i8 i4 u1".split()), rng.choice([2, 3, 8, 17, 140])
    shape, seed = rng.choice([(80,), (9, 9)]), rng.randrange(1000)
    make = normal if dtype[0] == "f" and rng.random() < 0.7 else ints
    x = make(*shape, length, seed=seed)
    if dtype[0] == "f" and rng.random() < 0.3:
        x = with_specials(x, seed)
    layout = LAYOUTS[rng.choice(["C", "Fortran", "reversed"])]
    return layout((abs(x) if dtype == "u1" else x).astype(dtype))


def check(seed):
    """Returns how many engines, besides the automatic choice and the loop, took the function."""
    rng = random.Random(seed)
    source, x = random_source(rng), random_lanes(rng)
    scope = {"np": np, "math": math, "weights": ints(x.shape[-1], seed=seed)}
    exec(source, scope)
    func, took = scope["func"], 0
    with np.errstate(all="ignore"):
        raises = isinstance(outcome(np.apply_along_axis, func, x)[0], Exception)
        for engine in ("auto", "loop") if raises else ("auto", "loop", "fused", "batched"):
            try:
                assert_like_numpy(func, x, engine=engine, warns_alike=False)
                took += engine in ("fused", "batched")
            except RuntimeError as refusal:
                assert "cannot run this" in str(refusal)
            except AssertionError as failure:
                failure.add_note(f"seed {seed}, {engine}, {x.dtype}{x.shape}:\n{source}")
                raise
    return took


@pytest.mark.parametrize("first_seed", range(0, 200, 25))
def test_all_engines_agree_with_numpy(first_seed):
    took = [check(seed) for seed in range(first_seed, first_seed + 25)]
    assert took.count(2) >= 12  # Or this would test little but the loop.
