"""A lane as a Series, and Bottleneck's reductions, held to the libraries. Model-written."""

import numpy as np
import pytest
from support import ints, normal
from support.lane_support import assert_like_numpy

pd = pytest.importorskip("pandas")

X = normal(70, 12)
GAPS = np.where(X[::-1] > 0.8, np.nan, X)
AWKWARD = np.concatenate([GAPS[:3], np.full((1, 12), np.nan), np.ones((1, 12)), GAPS])
AWKWARD[7, 2], AWKWARD[8, 1:] = np.inf, np.nan
OTHERS = [AWKWARD, AWKWARD.astype("f4"), AWKWARD.astype(">f8"), ints(70, 12, dtype="i8"), X > 0]

ON_SERIES = [
    lambda s: [s.sum(), s.mean(), s.min(), s.max(), s.count(), s.size, len(s)],
    lambda s: [s.std(), s.var(ddof=0), s.median(), s.skew(), s.kurtosis(), s.sem()],
    lambda s: [pd.Series.skew(s, skipna=False), s.quantile(0.3), np.mean(s), np.std(s)],
    lambda s: (2 * s - s.mean()) / (s.abs() + 1) ** 2,
    lambda s: 1 / (s * 0),
    lambda s: [s[3], s.iloc[-1], s[2:].iloc[0], s[s > -1].mean(), s.dropna().values[0]],
    lambda s: ((s > 0) & ~s.isna()).sum() + pd.notna(s).all() + (s < 0).any(),
    lambda s: np.exp(s.fillna(0)).to_numpy() + np.asarray(s),
    lambda s: np.asarray(
        s.ffill().diff().cumsum() + s.shift(2) + s.rank() + s.interpolate(), float
    ),
    lambda s: s.rolling(3, min_periods=1).mean() + s.ewm(span=3).mean() + s.expanding().max(),
    lambda s: s.dropna().cummax().sum() + isinstance(s, pd.Series),
]
# pandas goes by the labels here, or changes the Series.
MISLEADING = [
    lambda s: (s[1:] - s[:-1]).sum(),
    lambda s: (s[s > 0] + s[s > 0.5]).sum(),
    lambda s: (s + pd.Series(s.values[:1])).count(),
    lambda s: s[2:][3],
    lambda s: s[-1],
    lambda s: s.dropna()[1],
    lambda s: 3 in s,
    lambda s: s // 0,
    lambda s: s * np.float64(0.1),
    lambda s: s.__iadd__(1).sum() + s.sum(),
    lambda s: s[s > 9].mean(),
    lambda s: sum(s),
]


def of_lane(func):
    return lambda v: func(pd.Series(v))


@pytest.mark.parametrize("func", ON_SERIES)
def test_series_needs_no_loop(func):
    assert_like_numpy(of_lane(func), GAPS[:20], engine="batched")


@pytest.mark.parametrize("func", ON_SERIES + MISLEADING)
def test_series_gets_the_result_or_the_error_of_pandas(func):
    for data in OTHERS:
        assert_like_numpy(of_lane(func), data[:64], warns_alike=False)


def test_missing_values():
    def func(v):
        return [pd.isna(v).sum(), pd.isnull(v[0]), pd.notna(v[1]), pd.notnull(v[v != 0]).sum()]

    assert_like_numpy(func, GAPS, engine="fused")


@pytest.mark.parametrize(
    "name", "allnan anynan median nanmax nanmean nanmedian nanmin nanstd nansum nanvar ss".split()
)
def test_bottleneck(name):
    reduce = getattr(pytest.importorskip("bottleneck"), name)
    settings = {"ddof": 1} if name in ("nanstd", "nanvar") else {}

    def func(v):
        whole, columns = reduce(v, **settings), reduce(v.reshape(4, 3), axis=0, **settings)
        return [whole, reduce(v[v != v[0]], axis=0), *columns, type(whole) is float]

    assert_like_numpy(func, GAPS[:20], engine="fused")
    for data in OTHERS:
        assert_like_numpy(func, data)
