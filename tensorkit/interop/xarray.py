"""xarray: dimensions go by name, and the result keeps the coordinates that still describe it.

The data is routed again, so it may be NumPy's or Dask's.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from tensorkit._core.arrays import Array
from tensorkit._core.axes import as_axes
from tensorkit._core.declarations import Kind, Operation, Pieces, Returns, declarations
from tensorkit._core.warning_filters import filtering
from tensorkit.interop.bound_call import BoundCall, as_tuple, each_result
from tensorkit.ops import reductions
from tensorkit.ops.vectorizing import of_arguments

_AXIS_SETTINGS = ("axis", "axes", "axisa", "axisb", "axisc")


def handle(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The handler for DataArrays."""
    call = BoundCall(operation, args, kwargs)
    if call.declared.kind is Kind.CONTRACTION:  # By position and without labels, as NumPy's.
        result = operation(*map(_data, args), **{key: _data(x) for key, x in kwargs.items()})
        return result if call.out is None else call.out
    by = _group_labels(call) if call.declared.pieces is Pieces.GROUPS else None
    _name_shared_axis(call)
    if call.declared.returns in (Returns.ARRAYS, Returns.PLAN) and any(call.extras):
        _spread_parameters(call)
    hide_extra_arguments(call)
    call.settings = {name: _data(value) for name, value in call.settings.items()}
    operands = list(call.operands.values())
    if call.out is not None:
        call.settings[call.declared.writes] = each_result(_data, call.out)
    if not any(map(_is_labelled, operands)):
        result = call(operands)
    elif call.declared.kind is Kind.PRODUCT:
        result = _product(call, *operands)
    else:
        result = _by_name(call, operands, by)
    return result if call.out is None else call.out


def _is_labelled(value: object) -> bool:
    return isinstance(value, xr.DataArray)


def _data(value: Any) -> Any:
    return value.data if _is_labelled(value) else value


def hide_extra_arguments(call: BoundCall) -> None:
    """A lane function's further arguments reach it as they are, DataArrays too."""
    func, (args, kwargs) = call.func, call.extras
    if any(isinstance(x, xr.DataArray | xr.Dataset) for x in (*args, *kwargs.values())):
        call.func = lambda *lanes: func(*lanes, *args, **kwargs)
        call.settings.update(args=(), kwargs={})


def _dims_of(operands: Iterable[Any]) -> list[Hashable]:
    widest_first = sorted(filter(_is_labelled, operands), key=lambda array: -array.ndim)
    return list(dict.fromkeys(dim for array in widest_first for dim in array.dims))


def _name_shared_axis(call: BoundCall) -> None:
    """For dimensions ("a", "k") and ("b", "k"), axis -1 is "k", though "b" is broadcast last."""
    labelled = list(filter(_is_labelled, call.operands.values()))
    if len(dims := _dims_of(labelled)) == max((x.ndim for x in labelled), default=0):
        return

    def named(axis: Any) -> Any:
        if isinstance(axis, tuple | list):
            return tuple(map(named, axis))
        if not (hasattr(axis, "__index__") and -len(dims) <= axis < 0):
            return axis
        names = {x.dims[axis] for x in labelled if x.ndim >= -axis}
        return names.pop() if len(names) == 1 else axis

    for name in call.settings.keys() & _AXIS_SETTINGS:
        call.settings[name] = named(call.settings[name])


def _spread_parameters(call: BoundCall) -> None:
    """A further argument that is a DataArray without the lanes' dimension has a number for each."""
    if not (dims := _dims_of(call.operands.values())):
        return
    axes = as_axes(_position(call.settings["axis"], dims), len(dims))
    outer = set(dims) - {dims[i] for i in axes}
    func, (args, kwargs), count = call.func, call.extras, len(call.operands)
    given: dict[Any, Any] = {**dict(enumerate([*[None] * count, *args])), **kwargs}
    keys = [key for key, x in given.items() if _is_labelled(x) and outer.issuperset(x.dims)]
    if not keys:
        return
    call.operands |= {count + n: given[key] for n, key in enumerate(keys)}
    given |= dict.fromkeys(keys)  # Tasks carry the function, and get their own blocks.
    func = of_arguments(func, given, [*range(count), *keys])
    call.func = lambda *lanes: func(*lanes[:count], *[x.reshape(-1)[0] for x in lanes[count:]])
    call.settings.update(args=(), kwargs={})


def _group_labels(call: BoundCall) -> xr.DataArray | None:
    """`by` as a DataArray, if it is one or names a coordinate. Its dimension is then the axis."""
    by, labelled = call.settings["by"], list(filter(_is_labelled, call.operands.values()))
    if labelled and isinstance(by, str):
        by = call.settings["by"] = labelled[0][by]
    if not (labelled and _is_labelled(by)):
        return None
    dims, axis = _dims_of(labelled), call.settings["axis"]
    if by.ndim != 1 or (axis != -1 and dims[_position(axis, dims)] != by.dims[0]):
        raise ValueError(f"by must have the one dimension of axis {axis!r}, but has {by.dims}")
    xr.align(by, *labelled, join="exact", copy=False)
    call.settings["axis"] = by.dims[0]
    return by


def _position(axis: Any, dims: Sequence[Hashable]) -> Any:
    if isinstance(axis, tuple | list):
        return tuple(_position(item, dims) for item in axis)
    if axis is None or hasattr(axis, "__index__"):
        return axis
    if axis not in dims:
        raise ValueError(f"there is no dimension {axis!r}; the dimensions are {tuple(dims)}")
    return dims.index(axis)


def _by_name(call: BoundCall, operands: list[Any], by: xr.DataArray | None) -> Any:
    labelled, dims = list(filter(_is_labelled, operands)), _dims_of(operands)
    if call.declared.pieces is Pieces.PATCHES:
        _check_order(call.settings["axes"], dims)
    lane_dim = call.settings.get("axis")
    for name in call.settings.keys() & _AXIS_SETTINGS:
        call.settings[name] = _position(call.settings[name], dims)
    if call.declared.kind is Kind.PERMUTATION:
        return labelled[0].transpose(*(dims[i] for i in call.settings["axes"] or ()))
    if "axisa" in call.settings and call.settings["axis"] is None:
        if len({call.settings[f"axis{x}"] % len(dims) for x in "abc"}) > 1:
            raise ValueError("cross of DataArrays takes one dimension, as axis")
        call.settings["axis"] = call.settings["axisa"]
    if call.declared.kind is Kind.SCAN and call.settings["axis"] is None and dims:
        call.settings["axis"] = tuple(range(len(dims)))
    if call.declared.kind is Kind.SCAN and isinstance(call.settings["axis"], tuple):
        *first, last = call.settings["axis"]  # xarray scans along each, where NumPy would flatten.
        array, dtype = labelled[0], call.settings["dtype"]
        for axis in first:
            array = call.operation(array, axis, dtype)
        return call.operation(array, last, dtype, call.out)
    axes = call.axes(len(dims))

    # Lanes may differ in length. Wherever the sizes agree, the labels must too.
    free = [dims[i] for i in axes if len({x.sizes.get(dims[i]) for x in labelled} - {None}) > 1]
    xr.align(*labelled, join="exact", copy=False, exclude=free)
    _check_out(call.out, dims, labelled, [dims[i] for i in axes])
    arrays = [_arranged(operand, dims, lane_dim) for operand in operands]
    if "q" in call.settings and arrays[1:] and np.ndim(arrays[1]) == len(dims):
        arrays[1] = np.broadcast_to(arrays[1], np.shape(arrays[0]))  # NumPy's weights do not.
    skips_nan = call.declared.nan_form and _is_labelled(operands[0])
    returned = _skipping_nan(call, *arrays) if skips_nan else call(arrays)
    if call.declared.returns in (Returns.NOTHING, Returns.PLAN) or call.out is not None:
        return returned
    if call.declared.pieces is Pieces.GROUPS and not call.settings["transform"]:
        return each_result(lambda x: _by_group(call, x, labelled, dims, axes[0], by), returned)
    if call.declared.pieces is Pieces.WINDOWS:
        kept = {dims[axes[0]]: slice(None, None, call.settings["step"])}
        labelled = [x.isel(kept, missing_dims="ignore") for x in labelled]
    return each_result(lambda result: _labelled(call, result, labelled, dims, axes), returned)


def _check_order(axes: Any, dims: list[Hashable]) -> None:
    """SciPy would lay a footprint along the dimensions in the array's order, not in theirs."""
    if isinstance(axes, tuple | list) and all(axis in dims for axis in axes):
        if list(axes) != sorted(axes, key=dims.index):
            raise ValueError(f"axes {tuple(axes)} must be in the order of the dimensions, {dims}")


def _by_group(
    call: BoundCall,
    result: Array,
    sources: list[xr.DataArray],
    dims: list[Hashable],
    axis: int,
    by: xr.DataArray | None,
) -> xr.DataArray:
    """The groups are a dimension that is named after `by`, with its labels as the coordinate."""
    name = "group" if by is None or by.name is None else by.name
    own = [name, *(f"{name}_{i}" for i in range(result.ndim - len(dims)))]
    others = dims[:axis] + dims[axis + 1 :]
    labelled = _with_coords(result, [*dims[:axis], *own, *dims[axis + 1 :]], sources, others)
    return labelled.assign_coords({name: np.unique(np.asarray(call.settings["by"]))})


def _skipping_nan(call: BoundCall, data: Array, *others: Array) -> Any:
    """What NumPy's function gives for a DataArray, whose method it calls."""
    declared, settings = call.declared, call.settings
    partners = dict(zip(list(call.operands)[1:], others, strict=True))
    kind = data.dtype.kind
    given = {name: x for name, x in settings.items() if x is not None and x is not False}
    if kind in "mMO" and call.out is None and not (others or "initial" in settings):
        return getattr(xr.DataArray(data).variable, call.name)(**given).data
    # Skipping NaN costs more than looking for one.
    if kind not in "fc" or (type(data) is np.ndarray and not _has_nan(data)):
        return call([data, *others])
    if ours := [x.function for x in declarations.values() if x.numpy is declared.nan_form]:
        # To xarray, a lane of NaN is only missing data.
        with filtering("ignore", "Mean of empty|All-NaN|Degrees of freedom"):
            return ours[0](data, **partners, **settings)
    if isinstance(declared.combine, np.ufunc):
        return call([np.where(np.isnan(data), declared.combine.identity, data), *others])
    assert declared.nan_form is not None
    return declared.nan_form(data, **given)


def _has_nan(data: Array) -> bool:
    return bool(data.size and np.isnan(reductions.max(data)))


def _check_out(
    out: Any, dims: list[Hashable], sources: list[xr.DataArray], lane_dims: list[Hashable]
) -> None:
    for target in filter(_is_labelled, as_tuple(out)):
        shared = [dim for dim in dims if dim in target.dims]
        if shared != [dim for dim in target.dims if dim in dims]:
            raise ValueError(f"out has dimensions {target.dims}, out of the order {tuple(dims)}")
        xr.align(target, *sources, join="exact", copy=False, exclude=lane_dims)


def _arranged(operand: Any, dims: list[Hashable], lane_dim: object) -> Any:
    """A view of the data with one dimension for each of `dims`."""
    if _is_labelled(operand):
        data = operand.variable.transpose(*dims, missing_dims="ignore").data
        return data[(*(slice(None) if dim in operand.dims else None for dim in dims), ...)]
    if np.ndim(operand) > len(dims):
        raise ValueError(f"an array of shape {np.shape(operand)} has more dimensions than {dims}")
    if np.ndim(operand) == 1 and isinstance(lane_dim, str):
        return np.reshape(operand, [-1 if dim == lane_dim else 1 for dim in dims])
    return operand


def _labelled(
    call: BoundCall,
    result: Array,
    sources: list[xr.DataArray],
    dims: list[Hashable],
    axes: Sequence[int],
) -> xr.DataArray:
    stem = "_".join(str(dims[axis]) for axis in axes)
    others = [dim for axis, dim in enumerate(dims) if axis not in axes]
    if call.declared.kind is Kind.IMAGE:
        names = [*others, *(call.declared.image_dims or dims[len(others) :])]
        return _with_coords(result, names, sources, others)
    origins = call.origins(len(dims), axes, result.ndim)
    if "q" in call.settings:
        stem = call.name.removeprefix("nan")  # "quantile", as in xarray, or "percentile".
    new = iter([stem] if origins.count(None) == 1 else [f"{stem}_{i}" for i in range(result.ndim)])
    names = [next(new) if origin is None else dims[origin] for origin in origins]
    labelled = _with_coords(result, names, sources, dims)
    if "q" in call.settings and np.ndim(call.settings["q"]) <= 1:
        return labelled.assign_coords({stem: call.settings["q"]})
    return labelled


def _with_coords(
    result: Array, names: Sequence[Hashable], sources: list[xr.DataArray], kept: Iterable[Hashable]
) -> xr.DataArray:
    """`result`, with the coordinates over `kept` dimensions whose size it has left alone."""
    if len(set(names)) < len(names):
        raise ValueError(f"the result would have dimensions {tuple(names)}; rename one of them")
    sizes = {dim: size for dim, size in zip(names, result.shape, strict=True) if dim in kept}
    coords = xr.Coordinates()
    for source in reversed(sources):
        stale = [
            name
            for name, coord in source.coords.items()
            if any(sizes.get(dim) != size for dim, size in coord.sizes.items())
        ]
        coords = coords.assign(source.coords.to_dataset().drop_vars(stale).coords)
    disputed = {
        name
        for source in sources[1:]
        for name, coord in source.coords.items()
        if name in coords and name not in coords.xindexes and name not in source.xindexes
        if not coord.variable.equals(coords[name].variable)
    }
    coords = coords.to_dataset().drop_vars(disputed).coords
    return xr.DataArray(result, coords, names, sources[0].name, sources[0].attrs)


def _product(call: BoundCall, a: Any, b: Any) -> Any:
    """By position, as for arrays. The labels of what is summed over, or stacked, must agree."""
    result = call([_data(a), _data(b)])
    if call.out is not None:
        return result
    a, b = (
        x if _is_labelled(x) else xr.DataArray(x, dims=[f"dim_{i}" for i in range(np.ndim(x))])
        for x in (a, b)
    )
    a, b = a.T if call.settings.get("trans_a") else a, b.T if call.settings.get("trans_b") else b
    xr.align(a, b, join="exact", copy=False)
    columns = b.dims[1:][-1:]
    names = [*max(a.dims[:-2], b.dims[:-2], key=len), *a.dims[-2:-1], *columns]
    inner = {a.dims[-1], b.dims[-min(b.ndim, 2)]}
    if not inner.isdisjoint(names):
        raise ValueError(f"the dimensions {a.dims} and {b.dims} are not in a product's order")
    return _with_coords(result, names, [a, b], names)
