"""Reverse-mode differentiation.

Each module imports only from those before it:

layout     aligned and padded arrays, and the parallel fill
versions   noticing that a value kept for a gradient has been overwritten
tape       the graph, and the backward pass over it
variable   an array with its place in the graph; `record` adds a node
rules/     one gradient rule per operation, on plain arrays
dispatch   running an operation on Tensors: unwrap, call, wrap, record
lane_gradients/
           `apply_along_axis` and `map_lanes`
"""
