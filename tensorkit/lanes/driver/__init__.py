"""Run a function over all lanes: trace it, run the trace, and loop over the lanes that are left."""
