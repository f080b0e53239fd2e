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
register_handler(
    "xarray.Dataset", "tensorkit.interop.datasets:handle", priority=40, simple_forms=False
)
register_handler(
    "xarray.DataArray", "tensorkit.interop.xarray:handle", priority=30, simple_forms=False
)
register_handler("dask.Array", "tensorkit.interop.dask:handle", priority=20, simple_forms=False)
register_handler("cupy.ndarray", "tensorkit.interop.cupy:handle", priority=5)
register_handler(
    "numpy.MaskedArray", "tensorkit.interop.masked:handle", priority=0, simple_forms=False
)
register_handler(
    "pandas.Series", "tensorkit.interop.pandas:handle", priority=-1, simple_forms=False
)
register_handler(
    "pandas.DataFrame", "tensorkit.interop.pandas:handle", priority=-1, simple_forms=False
)
