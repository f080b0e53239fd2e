"""Floating-point errors, collected while a graph runs and reported as NumPy would."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tensorkit._core import warning_filters
from tensorkit._kernels.lanes import report_float_errors

PACKAGE = str(Path(__file__).parents[2]) + os.sep

# NumPy's own numbering and wording.
BITS = {"divide": 1, "over": 2, "under": 4, "invalid": 8}
ALL = sum(BITS.values())
_WORDS = {
    "divide": "divide by zero",
    "over": "overflow",
    "under": "underflow",
    "invalid": "invalid value",
}


def warn(message: str) -> None:
    """Issue a `RuntimeWarning` from the line that called tensorkit."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def warnings_may_raise() -> bool:
    for action, message, category, module, line in warning_filters.in_force():
        if issubclass(RuntimeWarning, category):
            if action == "error" or not (message or module or line):
                return bool(action == "error")
    return False


def may_raise() -> bool:
    """Whether reporting a floating-point error or a warning may end in an exception."""
    return not {"ignore", "warn", "print"}.issuperset(np.geterr().values()) or warnings_may_raise()


class FloatErrors(dict[str, int]):
    """The errors met so far, by the name of the operation that met them."""

    def add(self, name: str, errors: int) -> None:
        if errors:
            self[name] = self.get(name, 0) | errors

    def merge(self, other: "FloatErrors") -> None:
        for name, errors in other.items():
            self.add(name, errors)

    @contextmanager
    def collecting(self, name: str, quiet: int) -> Iterator[None]:
        """Collect the errors of NumPy calls instead of reporting them."""
        with np.errstate(all="call", call=lambda _, errors: self.add(name, errors & ~quiet)):
            yield

    def matter(self) -> bool:
        """Whether `report` would do anything under the current ``np.errstate``."""
        return bool(self) and any(
            errors & BITS[kind]
            for kind, action in np.geterr().items()
            if action != "ignore"
            for errors in self.values()
        )

    def report(self) -> None:
        for name, errors in self.items():
            for kind, action in np.geterr().items():
                if errors & BITS[kind] and action == "warn":
                    warn(f"{_WORDS[kind]} encountered in {name}")
                elif errors & BITS[kind]:
                    report_float_errors(name.encode(), BITS[kind])
