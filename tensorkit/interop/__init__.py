"""Handlers for other libraries' arrays, each imported on first use.

bound_call    which arguments of a call are its arrays, and where its result's dimensions go
contractions  dot, tensordot and einsum, as one equation
xarray        xarray's DataArray
datasets      xarray's Dataset
masked        masked arrays
pandas/       frames and series, and the engine for their apply and map
dask/         Dask arrays
cupy/         CuPy arrays
"""

from tensorkit._core.routing import register_handler

# A DataArray may hold a Dask array, and a Tensor (priority 10) a CuPy array.
for _kind, _module, _priority in (
    ("xarray.Dataset", "datasets", 40),
    ("xarray.DataArray", "xarray", 30),
    ("dask.Array", "dask", 20),
    ("cupy.ndarray", "cupy", 5),
    ("numpy.MaskedArray", "masked", 0),
    ("pandas.Series", "pandas", -1),
    ("pandas.DataFrame", "pandas", -1),
):
    _handler = f"tensorkit.interop.{_module}:handle"
    register_handler(_kind, _handler, priority=_priority, simple_forms=_module == "cupy")
