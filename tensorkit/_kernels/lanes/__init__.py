"""Kernels over lanes: the walker, compiled callbacks, and the machine that runs lane programs."""

# ruff: noqa: F401
from tensorkit._kernels.lanes.c_math import libm
from tensorkit._kernels.lanes.dim_apply import call_on_lanes, open_capsule
from tensorkit._kernels.lanes.loops import LoopRun
from tensorkit._kernels.lanes.machine import Run, report_float_errors
from tensorkit._kernels.lanes.program import Chunking, Program
from tensorkit._kernels.lanes.routine import Routine, borrow_loop, routines
from tensorkit._kernels.lanes.simd import (
    chain_limits,
    link_homes,
    link_kinds,
    longest_network,
    orderings,
)
from tensorkit._kernels.lanes.walker import Walker
