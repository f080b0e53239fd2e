"""pandas: frames and series count as arrays, with a warning where pandas would align them.

outcomes  what a function returns for each row or element, and the Series or frame made of that
rows      the stand-in for a row
engine    ``df.apply(f, engine=tk)`` and ``series.map(f, engine=tk)``
"""

import warnings
from itertools import combinations
from typing import Any

from tensorkit._core.declarations import Kind, Operation
from tensorkit.interop.bound_call import BoundCall
from tensorkit.interop.contractions import equation_of, operands_of


def handle(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The handler for frames and series."""
    if sum(map(_is_labelled, (*args, *kwargs.values()))) > 1:
        _warn_of_unlike_labels(BoundCall(operation, args, kwargs))
    return operation.__wrapped__(*args, **kwargs)  # type: ignore[attr-defined]


def _is_labelled(value: object) -> bool:
    return hasattr(type(value), "iloc")


def _warn_of_unlike_labels(call: BoundCall) -> None:
    # Indices have nothing to do with the labels of the array that they pick from.
    given = {} if "indices" in call.operands else call.operands
    by: Any = call.settings.get("by")
    is_contraction = call.declared.kind is Kind.CONTRACTION
    operands = operands_of(call) if is_contraction else list(given.values())
    axes = [x.axes for x in operands if _is_labelled(x)]
    if len(axes) + _is_labelled(by) < 2:
        return
    if is_contraction:
        terms = equation.terms if (equation := equation_of(call)) else ()
        labelled = [
            (term, x.axes) for term, x in zip(terms, operands, strict=False) if _is_labelled(x)
        ]
        lettered = [pair for term, own in labelled for pair in zip(term, own, strict=True)]
        pairs = [(a, b) for (i, a), (j, b) in combinations(lettered, 2) if i == j]
    elif call.declared.kind is Kind.PRODUCT:
        left = axes[0][0 if call.settings.get("trans_a") else -1]
        pairs = [(left, axes[1][-1 if call.settings.get("trans_b") else 0])]
    elif call.declared.own_axes and call.settings["axis"] == 0:
        pairs = [(axes[0][0], axes[1][0])]
    else:  # Broadcasting pairs the axes from the last.
        widest = max(axes, key=len)
        pairs = [pair for own in axes for pair in zip(widest[::-1], own[::-1], strict=False)]
    if _is_labelled(by):
        pairs += [(by.index, own[call.axes(len(own))[0]]) for own in axes]
    if any(len(a) == len(b) > 1 and not a.equals(b) for a, b in pairs):
        warnings.warn(
            f"{call.name} pairs its operands by position, but their labels differ; "
            "align() them first, or pass to_numpy() if that is meant",
            UserWarning,
            stacklevel=4,
        )
