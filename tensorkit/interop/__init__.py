"""Handlers for other libraries' arrays, each imported on first use.

signatures  which arguments of an operation are its arrays, and where its result's dimensions go
xarray      xarray's DataArray
masked      masked arrays
dask/       Dask arrays
cupy/       CuPy arrays
"""

from tensorkit._core.front_door import register_handler

# A DataArray may hold a Dask array, and a Tensor (priority 10) a CuPy array.
register_handler("xarray.DataArray", "tensorkit.interop.xarray:handle", priority=30)
register_handler("dask.Array", "tensorkit.interop.dask:handle", priority=20)
register_handler("cupy.ndarray", "tensorkit.interop.cupy:handle", priority=5)
register_handler("numpy.MaskedArray", "tensorkit.interop.masked:handle", priority=0)
