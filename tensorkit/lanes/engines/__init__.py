"""Run a graph over all lanes: fused in Cython, or batched through NumPy; or loop in Python."""
