"""xarray's Dataset: the operation runs on each data variable."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from tensorkit._core.declarations import Kind, Operation, Returns
from tensorkit.interop.bound_call import BoundCall, as_tuple, in_form_of
from tensorkit.interop.xarray import hide_extra_arguments


def handle(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The handler for Datasets."""
    call = BoundCall(operation, args, kwargs)
    if call.declared.kind is Kind.CONTRACTION:
        raise TypeError(f"{call.name} takes the variables of a Dataset one at a time")
    if any(isinstance(x, xr.Dataset) for x in (call.out, *call.settings.values())):
        raise TypeError(f"{call.name} takes a Dataset only as one of its operands")
    operands = list(call.operands.values())
    datasets = [x for x in operands if isinstance(x, xr.Dataset)]
    if call.declared.returns is Returns.LIKE_FIRST_LANE:
        hide_extra_arguments(call)
    if not datasets:
        return call(operands)
    if call.out is not None:
        raise TypeError(f"{call.name} of a Dataset has several results, so it cannot write to one")
    first = datasets[0]
    for other in datasets[1:]:
        if set(other) != set(first):
            raise ValueError(f"the Datasets have different variables: {list(first)}, {list(other)}")
    if isinstance(by := call.settings.get("by"), str):
        by = call.settings["by"] = first[by]
    if isinstance(by, xr.DataArray) and by.name in first.data_vars:
        if not call.settings["transform"]:  # The labels become the coordinate of that name.
            first = first.drop_vars([by.name])
    setting, named = _named_dimensions(call)
    if missing := [dim for dim in named if dim not in first.dims]:
        raise ValueError(f"there is no dimension {missing[0]!r}; they are {tuple(first.dims)}")
    results, untouched = {}, {}
    for name in first:
        arrays = [_variable(x, name) for x in operands]
        present = tuple(dim for dim in named if any(dim in x[name].dims for x in datasets))
        if len(present) == len(named):
            changes = _extras_for(call, name)
        elif _takes_fewer(call, present):
            changes = {setting: present}
        else:
            untouched[name] = first[name]
            continue
        try:
            results[name] = call(arrays, **changes)
        except Exception as error:
            is_label = named and not present and first[name].dtype.kind not in "biufc"
            if not (is_label and isinstance(error, TypeError)):
                error.add_note(f"This is for the Dataset's variable {name!r}.")
                raise
            untouched[name] = first[name]  # Such as the stations' names, in a mean over time.
    if call.declared.returns in (Returns.PLAN, Returns.NOTHING):
        return results if call.declared.returns is Returns.PLAN else None
    return _gathered(first, results, untouched)


def _variable(value: Any, name: Hashable) -> Any:
    return value[name] if isinstance(value, xr.Dataset) else value


def _extras_for(call: BoundCall, name: Hashable) -> dict[str, Any]:
    """A Dataset among a lane function's further arguments has a parameter for each variable."""
    args, kwargs = call.extras
    if not (args or kwargs):
        return {}
    return {
        "args": [_variable(x, name) for x in args],
        "kwargs": {key: _variable(x, name) for key, x in kwargs.items()},
    }


def _named_dimensions(call: BoundCall) -> tuple[str, tuple[Hashable, ...]]:
    """The setting that says where the operation works, and the dimensions that it names."""
    setting = "axes" if "axes" in call.settings else "axis"
    by, axis = call.settings.get("by"), call.settings.get(setting)
    if isinstance(by, xr.DataArray):
        return setting, by.dims
    axes = tuple(axis) if isinstance(axis, tuple | list) else (axis,)
    return setting, axes if all(isinstance(dim, str) for dim in axes) else ()


def _takes_fewer(call: BoundCall, present: tuple[Hashable, ...]) -> bool:
    """Whether it goes on for a variable that has only some of the dimensions, as xarray's would."""
    if call.declared.kind is Kind.REDUCTION:
        return not (call.declared.flattens or call.declared.own_axes)
    return bool(present) and call.declared.kind is not Kind.LANE_FUNCTION


def _gathered(
    source: xr.Dataset, results: dict[Hashable, Any], untouched: dict[Hashable, xr.DataArray]
) -> Any:
    """One Dataset, or one for each item where the results are tuples."""
    if not results:
        return source.copy()
    datasets = []
    for items in zip(*map(as_tuple, results.values()), strict=True):
        found = dict(zip(results, items, strict=True)) | untouched
        xr.align(*found.values(), join="exact", copy=False)
        datasets.append(xr.Dataset({name: found[name] for name in source}, attrs=source.attrs))
    return in_form_of(next(iter(results.values())), datasets)
