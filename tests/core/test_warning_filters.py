"""The warning filters that tensorkit sets for itself reach no other thread, and do not stay."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import normal

import tensorkit as tk
from tensorkit._core.warning_filters import filtering, in_force


def warn(message="odd"):
    warnings.warn(message, stacklevel=1)


@pytest.mark.parametrize("action", ["ignore", "error"])
def test_a_filter_reaches_no_other_thread(action):
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = in_force()
        with filtering(action), ThreadPoolExecutor(1) as pool:
            assert in_force() == [(action, None, Warning, None, 0), *before]
            if not getattr(warnings, "_use_context", False):  # Or a thread has its own filters.
                assert pool.submit(in_force).result() == before
                pool.submit(warn).result()
                assert len(caught) == 1


def test_blocks_may_end_in_any_order():
    before, first, second = in_force(), filtering("ignore"), filtering("error")
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None), second.__exit__(None, None, None)
    assert in_force() == before


def test_a_warning_that_was_shown_before_still_raises():
    with warnings.catch_warnings(record=True, action="default"):
        warn()
        with filtering("error"), pytest.raises(UserWarning):
            warn()


def test_only_matching_messages_are_ignored():
    with warnings.catch_warnings(record=True, action="always") as caught, filtering("ignore", "ev"):
        warn("even"), warn("odd")
    assert [str(each.message) for each in caught] == ["odd"]


def test_explain_from_many_threads_leaves_the_filters_alone():
    x, before = normal(5000, 120), list(warnings.filters)

    def explain(i):
        return tk.explain(lambda v: np.sort(v)[i % 5] if v[0] > 0 else 0.0, x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(explain, range(40)))
    assert warnings.filters == before


def test_a_library_call_in_a_branch_that_the_first_lane_skips_does_not_warn():
    stats = pytest.importorskip("scipy.stats")
    x, time = normal(3000, 60), np.arange(60.0)
    x[x < -1.6] = x[0] = np.nan

    def trend(v):
        valid = np.isfinite(v)
        if valid.sum() < 24:
            return np.nan
        return stats.linregress(time[valid], v[valid]).slope

    with warnings.catch_warnings(record=True, action="always") as caught:
        got = tk.apply_along_axis(trend, 1, x)
    assert not caught
    np.testing.assert_allclose(got[:200], np.apply_along_axis(trend, 1, x[:200]), atol=1e-12)
