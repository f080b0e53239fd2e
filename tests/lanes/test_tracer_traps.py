"""Model-written lane functions that a careless tracer gets silently wrong, held to NumPy."""

import collections
import functools
import math
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorkit as tk

_rng = np.random.default_rng(0)
FLOATS = _rng.standard_normal((4000, 4))
FLOATS[0] = 1.5, 0.5, 2.5, 1.0
INTS = _rng.integers(1, 100, (4000, 4))
INTS[0] = 1, 2, 3, 1
TRAPS = []


def trap(data=FLOATS):
    """Register ``func(lane, world)``. ``world`` is the outside state that it may touch."""

    def register(func):
        TRAPS.append(pytest.param(func, data, id=func.__name__))
        return func

    return register


class Meter:
    reads = 0

    @property
    def gain(self):
        self.reads += 1
        return self.reads

    @functools.cached_property
    def offset(self):
        self.reads += 1
        return 2.0


@trap()
def catches_what_a_later_lane_raises(v, world):
    try:
        return math.sqrt(v[0])
    except ValueError:
        return -1.0


@trap()
def bare_except_around_an_effect(v, world):
    try:
        world.log.append(1)
    except:  # noqa: E722
        pass
    return v.sum()


@trap()
def checks_types(v, world):
    return (
        v * 2 if isinstance(v, np.ndarray) and isinstance(v[0], float) and np.isscalar(v[0]) else v
    )


@trap()
def reads_dunder_class(v, world):
    return v * 2 if float(v[0]).__class__ is float else v


@trap()
def matches_a_singleton(v, world):
    match float(v[0]) > 0:
        case True:
            return 1.0
        case _:
            return 2.0


@trap()
def compares_identity(v, world):
    return 1.0 if (v[0] > 0) is np.True_ else 2.0


@trap()
def compares_a_python_bool_by_identity(v, world):
    return 1.0 if (float(v[0]) > 0) is True else 2.0


@trap()
def handler_hides_a_refusal(v, world):
    def inner():
        try:
            return np.random.rand()
        except Exception:
            return 0.0

    return v + inner()


@trap()
def extends_an_outside_list_through_an_alias(v, world):
    log = world.log
    log += [1]
    return v.sum()


@trap()
def reads_attributes_by_name(v, world):
    return v * getattr(world.meter, "gain", 0) + hasattr(world.meter, "offset")


@trap()
def writes_through_a_slice_chosen_by_the_data(v, world):
    tail = v[v.argmax() :]
    tail *= 2
    return v.sum()


@trap()
def changes_a_vector_after_making_a_set_of_it(v, world):
    labels = (v > 0).astype(int)
    distinct = set(labels)
    labels[:] = 0
    return len(distinct)


@trap()
def writes_through_views(v, world):
    tail = v[1:]
    tail *= 2
    v[::-1][0] = v[1]
    return v + 0


@trap(np.asfortranarray(FLOATS))
def ravel_of_a_strided_lane_is_a_copy(v, world):
    v.ravel()[0] = 9
    return v.sum()


@trap()
def changes_a_constant_after_use(v, world):
    k = np.ones(4)
    first = v * k
    k *= 3
    return first + v * k


@trap(INTS)
def python_int_does_not_wrap(v, world):
    return float(int(v[0]) ** 12)


@trap(INTS)
def numpy_int_wraps(v, world):
    return v[0] ** 12


@trap(FLOATS.astype(np.float32))
def python_float_stays_weak(v, world):
    return v * float(v[0])


@trap(INTS)
def narrowing_store_overflows(v, world):
    out = np.zeros(1, np.uint8)
    out[0] = int(v[0]) * 3
    return out


@trap()
def root_turns_complex(v, world):
    return abs(float(v[0]) ** 0.5)


@trap(-FLOATS)
def builtin_max_picks_the_type(v, world):
    return max(0, v[0]) + 0.5


@trap()
def builtin_sum_of_python_floats(v, world):
    return sum([float(v[0]) * 1e17, float(v[1]), -float(v[0]) * 1e17])


@trap(np.repeat(FLOATS[:, :1], 37, axis=1))
def branch_decided_by_rounding(v, world):
    return np.zeros(len(v)) if v.std() == 0 else (v - v.mean()) / v.std()


@trap()
def property_with_an_effect(v, world):
    return v * world.meter.gain


@trap()
def reading_a_defaultdict_writes_it(v, world):
    return v + world.table["a"]


@trap()
def imports_a_generator_inside(v, world):
    from numpy import random

    return v + random.rand()


@trap()
def rare_branch_changes_what_others_read(v, world):
    if v[0] > 2:
        world.counts["n"] += 1
    return v.sum() + world.counts["n"]


@trap()
def captured_array_is_the_input(v, world):
    v -= world.data[0]
    return v.sum()


@trap()
def writes_to_a_captured_out(v, world):
    return np.multiply(v, 2, world.buffer).sum()


@trap()
def nests_another_apply(v, world):
    return tk.apply_along_axis(lambda row: row.sum() * v[0], 1, v.reshape(2, 2))


@trap()
def extends_a_captured_list(v, world):
    log = world.log
    log += [1]
    return len(log)


@trap()
def scalar_type_of_an_array_is_the_array(v, world):
    np.float64(v)[0] = 1
    return v.sum()


@trap()
def conjugate_of_a_real_array_is_the_array(v, world):
    v.conj()[0] = 1
    return v.sum()


@trap(np.where(FLOATS < 0, -np.inf, FLOATS))
def scalar_root_of_minus_infinity(v, world):
    return v[0] ** 0.5


@trap(np.full((400, 2), 0.1, np.float32))
def set_membership_is_exact(v, world):
    return [0.1 in set(v), collections.Counter(v)[0.1]]


@trap(0.0 * FLOATS)
def builtin_max_keeps_the_first_zero(v, world):
    return 1 / max(v)


@trap(np.where(FLOATS < -3, 0, FLOATS))
def calls_only_to_see_whether_it_raises(v, world):
    try:
        np.linalg.cholesky(np.diag(v**2))
    except np.linalg.LinAlgError:
        return 0
    return 1


@trap((INTS % 4).astype(np.uint8).view(bool))
def true_is_any_byte_but_zero(v, world):
    return v.argmax()


@trap()
def histogram_returns_its_own_edges(v, world):
    edges = np.sort(v)
    returned = np.histogram(v, edges)[1]
    edges[0] = 9
    return returned


@trap(INTS)
def a_late_masked_result(v, world):
    return np.ma.masked if v[0] == 3 else 1.0


def outcome(apply, func, data):
    """The result or exception type, the input afterwards, and every side effect."""
    data = data.copy("K")
    world = types.SimpleNamespace(
        log=[],
        counts={"n": 0},
        table=collections.defaultdict(float),
        meter=Meter(),
        buffer=np.ones(4),
        data=data,
    )
    np.random.seed(0)
    try:
        result = apply(func, 1, data, world)
    except Exception as error:
        result = type(error)
    effects = world.log, world.counts, dict(world.table), world.meter.reads, world.buffer.tolist()
    return result, data, (*effects, np.random.rand())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("func, data", TRAPS)
def test_same_outcome_as_numpy(func, data):
    want, want_input, want_effects = outcome(np.apply_along_axis, func, data)
    got, got_input, got_effects = outcome(tk.apply_along_axis, func, data)
    assert got_effects == want_effects
    assert_allclose(got_input, want_input, rtol=1e-9, atol=1e-12)
    if isinstance(want, type):
        assert got is want
    else:
        assert_allclose(got, want, rtol=1e-6, atol=1e-12, strict=True)
