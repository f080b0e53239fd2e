"""Python function -> graph -> engine.

A lane is the 1-D slice of an array along one axis. Each folder imports only from those before it:

graph    the record of a function: nodes, and the primitive steps that they take
tracer   calls a function once, on stand-ins for its lanes
rules    what each NumPy, SciPy or builtin call adds to the graph
flow     interprets a function's source instead, to merge its branches and keep its loops
engines  run a graph over all lanes
driver   traces, runs, retraces for lanes that took another path, and loops over the rest
"""

from tensorkit.lanes import rules as rules
