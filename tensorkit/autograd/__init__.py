"""Reverse-mode differentiation.

Each module imports only from those before it:

layout     aligned and padded arrays, and the parallel fill
versions   noticing that a value kept for a gradient has been overwritten
absorbing  products in which zero times infinity or NaN is zero
tape       the backward pass over the graph, which `_kernels/tape.pyx` records
variable   an array with its place in the graph
rules/     the gradient rules that are written out, in NumPy
lane_gradients/
           the gradient of a lane graph, and with it of `apply_along_axis` and `map_lanes`
derived    the gradient of any other function, from the graph of its trace
dispatch   running an operation on Tensors: unwrap, call, wrap, record
"""
