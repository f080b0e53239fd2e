/* The width of a register tile, which is also that of every packed panel. */
#ifndef TENSORKIT_GEMM_SHAPE_H
#define TENSORKIT_GEMM_SHAPE_H

#include "vector.h"

/* Six rows of this many sums take three quarters of the registers. */
enum { TILE_VECTORS = VECTOR_REGISTERS / 8, TILE_BYTES = TILE_VECTORS * VECTOR_BYTES };

#define UNROLLED _Pragma("GCC unroll 8")

#endif
