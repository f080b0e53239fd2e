"""Floating-point errors, collected while a graph runs and reported as NumPy would."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tensorkit._kernels.lanes import report_float_errors

# NumPy's own numbering.
BITS = {"divide": 1, "over": 2, "under": 4, "invalid": 8}
ALL = sum(BITS.values())


class FloatErrors(dict[str, int]):
    """The errors met so far, by the name of the operation that met them."""

    def add(self, name: str, errors: int) -> None:
        if errors:
            self[name] = self.get(name, 0) | errors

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
            report_float_errors(name.encode(), errors)
