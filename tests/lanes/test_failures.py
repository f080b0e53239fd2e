"""Exceptions that must not be taken for a refusal to trace."""

import signal
from functools import partial
from typing import Annotated

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import normal

import tensorkit as tk
from tensorkit.lanes.driver import call, rounds
from tensorkit.lanes.engines import fused
from tensorkit.lanes.rules import shortcuts
from tensorkit.lanes.rules.numpy import shapes
from tensorkit.lanes.tracer import library, table


@pytest.fixture
def on_alarm():
    before = signal.getsignal(signal.SIGALRM)
    tk.empty_cache()
    yield partial(signal.signal, signal.SIGALRM)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def interrupt_once(monkeypatch, module, name):
    """Deliver the signal during the next call of a function of tensorkit's."""
    real = getattr(module, name)

    def interrupted(*args, **kwargs):
        monkeypatch.setattr(module, name, real)
        signal.raise_signal(signal.SIGALRM)

    monkeypatch.setattr(module, name, interrupted)


def smooth(v):
    return np.repeat(v[:2], 2) * np.ones(4) + 1.5


@pytest.mark.parametrize("kind", [TimeoutError, TypeError, ValueError, RuntimeWarning])
@pytest.mark.parametrize(
    "module, name",
    [
        (call, "record"),
        (shapes, "_on_positions"),
        (shortcuts, "loop_dtypes"),
        (library, "_adopt"),
        (rounds, "execute"),
    ],
)
def test_what_a_signal_handler_raises_comes_through(on_alarm, monkeypatch, module, name, kind):
    def handler(number, frame):
        raise kind("time is up")

    on_alarm(handler)
    interrupt_once(monkeypatch, module, name)
    with pytest.raises(kind, match="time is up"):
        tk.apply_along_axis(smooth, 1, normal(100, 4))


def removes_itself(*_):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    raise TimeoutError


class Deadline:
    def __call__(self, number, frame, kind=TimeoutError):
        del number, frame
        raise kind


@pytest.mark.parametrize("lanes", [0, 100])
@pytest.mark.parametrize(
    "handler", [removes_itself, Deadline(), partial(Deadline().__call__, kind=TimeoutError)]
)
def test_any_kind_of_handler_is_recognised(on_alarm, monkeypatch, handler, lanes):
    on_alarm(handler)
    interrupt_once(monkeypatch, call, "record")
    with pytest.raises(TimeoutError):
        tk.map_lanes(smooth, normal(lanes, 4))


def test_a_timer_interrupts_the_machine(on_alarm):
    def sines(v):
        for _ in range(40):
            v = np.sin(v)
        return v.sum()

    x = normal(4000, 1000)
    on_alarm(removes_itself)
    with pytest.raises(TimeoutError):
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            tk.apply_along_axis(sines, 1, x)


@pytest.mark.parametrize("module, name", [(shapes, "_on_positions"), (fused, "choose_tiling")])
def test_a_bug_is_logged_and_the_loop_gives_the_answer(monkeypatch, logged_bugs, module, name):
    tk.empty_cache()
    monkeypatch.setattr(module, name, lambda: None)
    x = normal(100, 4)
    assert_array_equal(tk.apply_along_axis(smooth, 1, x), np.apply_along_axis(smooth, 1, x))
    message = logged_bugs.pop().getMessage()
    assert module.__file__ in message and "TypeError" in message


def test_an_error_that_numpy_raises_too_is_no_bug(logged_bugs):
    def forgiving(v):
        try:
            return v + np.ones(3)
        except ValueError:
            return v

    x = normal(100, 4)
    assert_array_equal(tk.apply_along_axis(forgiving, 1, x), x)
    with pytest.raises(ValueError, match="broadcast"):
        tk.apply_along_axis(lambda v: v + np.ones(3), 1, x)
    assert not logged_bugs


def test_a_rule_is_tried_only_on_calls_that_fit_its_signature():
    def handler(a, /, axis=None, *, keepdims=False):
        pass

    assert table.fitted(handler, 1, "axis", "keepdims")
    for form in [(0,), (3,), (0, "a"), (2, "axis"), (1, "out")]:
        assert not table.fitted(handler, *form)


def test_an_annotated_parameter_is_converted_by_position_and_by_name():
    def handler(a: Annotated[int, int], b: Annotated[int, int], c: str):
        return a, b, c

    assert table.attempt(handler, "1", c="3", b="2") == (1, 2, "3")
    assert table.attempt(handler, "1") is NotImplemented
