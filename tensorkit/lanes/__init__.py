"""Python function -> graph -> engine.

A lane is the 1-D slice of an array along one axis. `tracer` calls a lane function once, on
stand-ins for its lanes, and `table` says what each NumPy, SciPy or builtin call adds to the graph.
`engines` run a graph over all lanes. `driver` traces, runs, retraces for lanes that took another
branch, and leaves the rest to the Python loop. `reuse` keeps recent traces, and `named` runs
tensorkit's own lane functions.
"""

from tensorkit.lanes import table as table
