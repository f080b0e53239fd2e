"""``self.calls += 1`` is traced, and the count ends as NumPy's loop leaves it. Model-written."""

import numpy as np
import pytest
from support import normal
from support.lane_support import assert_close

import tensorkit as tk

X = normal(1000, 8)


class Objective:
    calls = 0

    def __call__(self, v):
        self.calls += 1
        return (v * v).sum()

    def twice(self, v):
        return self(v) + self(v[::-1]) if v[0] > 0 else 0.0

    def with_odd_lanes(self, v):
        cost = self(v)
        return cost + len(str(v[0])) if v[0] > 2.7 else cost

    def reading(self, v):
        return self(v) / self.calls

    def rarely_reading(self, v):
        return self(v) + (self.calls if v[0] > 2.7 else 0)

    def in_a_loop(self, v):
        return sum(self(v + shift) for shift in range(20))

    def failing(self, v):
        cost = self(v)
        if v[0] > 2.7:
            raise KeyError
        return cost


def test_fuses_and_explain_counts_nothing():
    for _ in range(2):  # The second has the trace of the first.
        objective = Objective()
        assert tk.explain(objective.__call__, X).engine == "fused"
        assert tk.explain(objective, X).engine == "fused"
        assert not vars(objective)
        tk.apply_along_axis(objective.__call__, 1, X)
        assert objective.calls == len(X)


@pytest.mark.parametrize(
    "name", ["__call__", "twice", "with_odd_lanes", "reading", "rarely_reading", "in_a_loop"]
)
def test_counts_as_the_loop_does(name):
    ours, theirs = Objective(), Objective()
    got = tk.apply_along_axis(getattr(ours, name), 1, X)
    assert_close(got, np.apply_along_axis(getattr(theirs, name), 1, X))
    assert ours.calls == theirs.calls


def test_an_exception_stops_the_count():
    objective = Objective()
    with pytest.raises(KeyError):
        tk.apply_along_axis(objective.failing, 1, X)
    assert objective.calls == np.argmax(X[:, 0] > 2.7) + 1
