"""The lane walker, and the register machine that runs lane programs on it."""

cimport numpy as cnp

cnp.import_array()
cnp.import_umath()

include "lanes_numpy.pxi"
